"""The command line. Heavy imports wait until the flags have been read."""

import argparse
import ast
import os
import sys
from collections.abc import Sequence
from typing import Any

from protojax import paths
from protojax.errors import UserError

_OVERRIDE = "--config."
_DIVERGED, _MISTAKE, _INTERRUPTED = 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    try:
        flags, rest = _parser().parse_known_args(argv)
        overrides = _overrides(rest)
        configure_jax()
        from protojax import config, experiment

        results = experiment.run(config.load(flags.config, overrides), flags.workdir)
    except UserError as error:
        print(f"protojax: {error}", file=sys.stderr)
        return _MISTAKE
    except KeyboardInterrupt:
        return _INTERRUPTED
    return _DIVERGED if any(results["diverged_at"]) else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="protojax",
        usage="%(prog)s --config=PRESET_OR_FILE [--workdir=DIR] [--config.FIELD=VALUE ...]",
        description="Trains a classifier in one pass over a stream of ever new classes.",
        epilog='Any field can be overridden, as in --config.seeds="(0,1,2)" or '
        "--config.method.learning_rate=0.05. docs/configuration.md lists them.",
        allow_abbrev=False,
    )
    presets = ", ".join(paths.presets())
    parser.add_argument("--config", required=True, help=f"a Python file, or one of: {presets}")
    parser.add_argument("--workdir", help="where the results go (default: a new folder in runs/)")
    return parser


def _overrides(arguments: Sequence[str]) -> dict[str, Any]:
    overrides = {}
    for argument in arguments:
        field, equals, text = argument.removeprefix(_OVERRIDE).partition("=")
        if not (argument.startswith(_OVERRIDE) and equals):
            raise UserError(f"Cannot read {argument!r}. Write overrides as --config.FIELD=VALUE.")
        try:
            overrides[field] = ast.literal_eval(text)
        except (ValueError, SyntaxError):
            overrides[field] = text
    return overrides


def configure_jax() -> None:
    """Process-wide choices, which a library call must leave to its caller."""
    import jax

    # An affinity mask, as a cluster scheduler sets, counts where the system has them.
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    defaults = {
        "jax_num_cpu_devices": cores,
        "jax_compilation_cache_dir": str(paths.cache() / "compiled"),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    for option, value in defaults.items():
        if option.upper() not in os.environ:
            jax.config.update(option, value)


if __name__ == "__main__":
    sys.exit(main())
