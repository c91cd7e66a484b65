"""The command line. Heavy imports wait until the flags have been read."""

import argparse
import ast
import atexit
import gc
import os
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

from protojax import paths
from protojax.errors import Interrupted, UserError

_OVERRIDE = "--config."
_DIVERGED, _MISTAKE, _SIGNALLED = 1, 2, 128
_CHECKPOINT_HELP = "for a model whose backbone has moved: a folder with its weights"

_Parser = partial(argparse.ArgumentParser, allow_abbrev=False)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    command = _COMMANDS[arguments.pop(0)] if arguments and arguments[0] in _COMMANDS else _run
    before = signal.signal(signal.SIGTERM, _interrupt)
    try:
        return command(arguments) or 0
    except UserError as error:
        print(f"protojax: {error}", file=sys.stderr)
        return _MISTAKE
    except KeyboardInterrupt as stop:
        print(f"protojax: {str(stop) or _RUN_AGAIN}", file=sys.stderr)
        return _SIGNALLED + getattr(stop, "signal", signal.SIGINT)
    except BrokenPipeError:  # As in `protojax predict ... | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0 if command is _predict else _SIGNALLED + signal.SIGPIPE
    finally:
        signal.signal(signal.SIGTERM, before)


def _run(arguments: list[str]) -> int:
    parser = _Parser(
        prog="protojax",
        usage="%(prog)s --config=PRESET_OR_FILE [--workdir=DIR] [--config.FIELD=VALUE ...]\n"
        f"       %(prog)s {{{','.join(_COMMANDS)}}} --help",
        description="Trains a classifier in one pass over a stream of ever new classes.",
        epilog='Any field can be overridden, as in --config.seeds="(0,1,2)" or '
        "--config.method.learning_rate=0.05. docs/configuration.md lists them.",
    )
    presets = ", ".join(paths.presets())
    parser.add_argument("--config", required=True, help=f"a Python file, or one of: {presets}")
    parser.add_argument(
        "--workdir", help="where the run goes, or goes on (default: a new folder in runs/)"
    )
    flags, rest = parser.parse_known_args(arguments)
    overrides = _overrides(rest)
    configure_jax()
    from protojax import config, experiment

    results = experiment.run(config.load(flags.config, overrides), flags.workdir)
    return _DIVERGED if any(results["diverged_at"]) else 0


def _learn(arguments: list[str]) -> None:
    parser = _Parser(
        prog="protojax learn",
        description="Makes a model from folders of images, one a class, or adds them to a model.",
        epilog="For a new model, --config.FIELD=VALUE sets memory_size or a field of its method or "
        "model.",
    )
    parser.add_argument("path", metavar="MODEL", type=Path, help="the model's file")
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="class folders, or train/")
    parser.add_argument("--test", type=Path, help="class folders to measure accuracy on")
    parser.add_argument("--method", help="for a new model (default: wisp)")
    parser.add_argument("--model", help="for a new model: a network, or the backbone dinov2")
    parser.add_argument("--image-size", type=int, help="for a new model: the side to resize to")
    parser.add_argument("--checkpoint", help=_CHECKPOINT_HELP)
    flags, rest = parser.parse_known_args(arguments)
    settings = _overrides(rest)
    choices = {
        "method": settings.pop("method.name", flags.method),
        "model": settings.pop("model.name", flags.model),
        "image_size": settings.pop("data.image_size", flags.image_size),
        "settings": settings or None,
    }
    configure_jax(devices=1)
    from protojax.online import commands

    given = {name: value for name, value in choices.items() if value is not None}
    commands.learn(flags.path, flags.folder, flags.test, given, flags.checkpoint)


def _predict(arguments: list[str]) -> None:
    parser = _Parser(
        prog="protojax predict", description="Prints each image's file, class and probability."
    )
    parser.add_argument(
        "path", metavar="MODEL", type=Path, help="a model's file, or a run's folder"
    )
    parser.add_argument("sources", metavar="FILE_OR_FOLDER", type=Path, nargs="+")
    parser.add_argument("--checkpoint", help=_CHECKPOINT_HELP)
    flags = parser.parse_args(arguments)
    configure_jax(devices=1)
    from protojax.online import commands

    commands.predict(flags.path, flags.sources, flags.checkpoint)


def _sweep(arguments: list[str]) -> int:
    parser = _Parser(
        prog="protojax sweep", description="Runs the configs that a file's get_sweep() lists."
    )
    parser.add_argument("path", metavar="FILE", type=Path)
    parser.add_argument("--workdir", type=Path, help="has a folder a cell (default: runs/FILE)")
    parser.add_argument(
        "--only", metavar="PATTERN", nargs="+", default=(), help="cells to run, as in 'mnist_*'"
    )
    parser.add_argument("--seeds", type=int, help="run at most so many of each cell's seeds")
    parser.add_argument("--list", action="store_true", help="print the cells' names, and stop")
    parser.add_argument(
        "--slurm",
        metavar="KEY=VALUE",
        nargs="*",
        help="send each cell to Slurm, with submitit's parameters, as in gpus_per_node=1",
    )
    flags = parser.parse_args(arguments)
    if malformed := [each for each in flags.slurm or () if "=" not in each]:
        parser.error(f"--slurm takes KEY=VALUE, not {malformed[0]}")
    configure_jax()
    from protojax import cluster, sweep

    cells, folder = (
        sweep.load(flags.path, flags.only, flags.seeds),
        flags.workdir or "runs" / Path(flags.path.stem),
    )
    if flags.list:
        print(*cells, sep="\n")
        return 0
    if flags.slurm is None:
        outcomes = dict(sweep.run(cells, folder))
    else:
        parameters = _overrides([_OVERRIDE + each for each in flags.slurm])
        outcomes = dict(cluster.run(flags.path, cells, flags.seeds, folder, parameters))
    print(sweep.table((name, outcomes[name]) for name in cells))
    print(f"The sweep's files are in {folder}")
    finished = [each for each in outcomes.values() if not isinstance(each, UserError)]
    if len(finished) < len(outcomes):
        return _MISTAKE
    return _DIVERGED if any(any(each["diverged_at"]) for each in finished) else 0


def _report(arguments: list[str]) -> None:
    parser = _Parser(
        prog="protojax report", description="Makes a page, figures and a table of finished runs."
    )
    parser.add_argument(
        "folders", metavar="DIR", type=Path, nargs="+", help="a run's folder, or a sweep's"
    )
    parser.add_argument(
        "--out", type=Path, help="where they go (default: a new folder in reports/)"
    )
    parser.add_argument(
        "--no-features", action="store_true", help="skip the figures that read the data again"
    )
    parser.add_argument(
        "--code", metavar="FILE", type=Path, help="a config or sweep that imports your own methods"
    )
    flags = parser.parse_args(arguments)
    configure_jax(devices=1)
    from protojax import config
    from protojax.reporting import report

    if flags.code:
        config.call_file(flags.code)
    report.write(flags.folders, flags.out, with_features=not flags.no_features)


_COMMANDS: dict[str, Callable[[list[str]], int | None]] = {
    "learn": _learn,
    "predict": _predict,
    "sweep": _sweep,
    "report": _report,
}
_RUN_AGAIN = "Stopped. Run the same command to go on."


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise Interrupted(number, _RUN_AGAIN)


def _overrides(arguments: Sequence[str]) -> dict[str, Any]:
    overrides = {}
    for argument in arguments:
        field, equals, text = argument.removeprefix(_OVERRIDE).partition("=")
        if not (argument.startswith(_OVERRIDE) and equals):
            raise UserError(f"Cannot read {argument!r}. Write overrides as --config.FIELD=VALUE.")
        try:
            is_path = field in ("data.source", "model.checkpoint")  # A folder may be called 2024.
            overrides[field] = text.strip("'\"") if is_path else ast.literal_eval(text)
        except ValueError, SyntaxError:
            overrides[field] = text
    return overrides


def configure_jax(devices: int | None = None) -> None:
    """Process-wide choices, which a library call must leave to its caller.

    Args:
        devices: How many devices the CPU counts as. By default, one a core.
    """
    # Imports and tracing make millions of objects that live on. Scanning them takes seconds.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    import jax

    # An affinity mask, as a cluster scheduler sets, counts where the system has them.
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    defaults = {
        "jax_num_cpu_devices": devices or cores,
        "jax_compilation_cache_dir": str(paths.cache() / "compiled"),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    for option, value in defaults.items():
        if option.upper() not in os.environ:
            jax.config.update(option, value)


if __name__ == "__main__":
    sys.exit(main())
