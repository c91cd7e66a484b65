"""A whole run, from a config to its results and files."""

import contextlib
import json
import shlex
import sys
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from protojax import provenance, setting, storage
from protojax.config import check
from protojax.data import scenario
from protojax.data.dataset import read_rows
from protojax.errors import UserError
from protojax.learner import Tree, tree_bytes
from protojax.methods import METHODS
from protojax.reporting import results
from protojax.reporting.progress import Progress
from protojax.reporting.workdir import Workdir, claim
from protojax.setting import Setting
from protojax.training import checkpoints, loop, placement, programs
from protojax.training.pacing import Pacer
from protojax.training.stopwatch import Stopwatch

# A signal waits for the end of a chunk, so slow steps go in short ones.
_CHUNK_STEPS, _CONVOLUTIONAL_CHUNK_STEPS = 100, 20


def run(config: ConfigDict, workdir: str | Path | None = None) -> dict[str, Any]:
    """Trains and evaluates every seed, prints a table, and returns what results.json holds.

    Args:
        config: From `protojax.config.load`, or a config file's `get_config()`.
        workdir: Where the files go; by default, a new folder under `runs/`. If it holds a part of
            the same run, only the rest is done.

    Raises:
        UserError: If the config, the data or the workdir will not do.
    """
    stopwatch, checked = Stopwatch(), check(config)
    with claim(workdir, f"{checked.method.name}_{Path(checked.data.source).stem}") as path:
        with stopwatch("load"):
            loaded = setting.load(checked)
        folder = Workdir(path, provenance.describe(loaded.config, loaded.dataset.fingerprint))
        if pending := folder.enrol(checked.run.seeds):
            _train(loaded, pending, folder, stopwatch)
        manifest = folder.manifest
        summary = results.summarize(
            sorted(manifest.finished, key=lambda record: manifest.seeds.index(record.seed)),
            config=json.loads(json.dumps({**loaded.config.to_dict(), "seeds": manifest.seeds})),
            tested_on=loaded.tested_on,
            class_names=loaded.dataset.class_names,
            versions=manifest.versions,
            device=manifest.device,
            state_bytes=manifest.state_bytes,
            seconds=manifest.seconds,
        )
        folder.save_results(summary)
    print(f"{results.table(summary)}\nThe run's files are in {path}")
    return summary


def _train(loaded: Setting, seeds: list[int], folder: Workdir, stopwatch: Stopwatch) -> None:
    """Takes the seeds to their end in groups, beginning with any that has a checkpoint."""
    config, spec, manifest = loaded.config, loaded.spec, folder.manifest
    pacer = Pacer(f"To go on, run the same command with --workdir={shlex.quote(str(folder.path))}")
    with stopwatch("load"):
        plans = {seed: loaded.plan(seed) for seed in seeds}
        checkpoint = folder.checkpoint()
        checkpoints.checkpointer()  # Its import is part of start-up, not of the first checkpoint.
    taken = {each.seed: each.steps for each in checkpoint.header.records} if checkpoint else {}
    task_steps = [loaded.task_steps(plan) for plan in plans.values()]
    with stopwatch("compile"):
        # Chosen for all of the run's seeds, since another placement would round differently.
        slow = config.is_convolutional(spec)
        widest = placement.choose(len(manifest.seeds), splits_rows=slow).holding(len(taken))
        chunk = _CONVOLUTIONAL_CHUNK_STEPS if slow else _CHUNK_STEPS, config.data.batch_size
        lockstep = len(set(task_steps)) == 1
        compiled = programs.build(loaded.learner, spec, chunk, widest, lockstep=lockstep)
    width, devices = compiled.placement.width, compiled.placement.devices
    if len(taken) > width:
        raise UserError(
            f"The {len(taken)} seeds of the checkpoint no longer fit in memory together."
        )
    with stopwatch("load"):
        data = loaded.data([task for plan in plans.values() for task in plan])

    stopwatch.add(checkpoint.header.seconds if checkpoint else manifest.seconds)
    folder.note_platform(f"{len(devices)} x {devices[0].device_kind}", results.versions())
    manifest.state_bytes = tree_bytes(compiled.init.out_info) // width
    folder.begin(checkpoint)
    if METHODS[config.method.name].exemplars and not spec.memory_size:
        print(f"memory_size is 0, so {config.method.name} replays nothing.", file=sys.stderr)

    def latest_inputs(record: loop.Record, count: int) -> np.ndarray:
        rows = scenario.consumed(plans[record.seed], config.data.batch_size, record.steps)
        return read_rows(data.train.inputs, rows[len(rows) - count :])

    def log(event: loop.Event) -> None:
        folder.log(event)
        progress.update(event)

    def pause(position: loop.Position, ends_task: bool) -> None:
        pacer.pause(
            lambda: folder.save_checkpoint(position, stopwatch.seconds()), ends_task=ends_task
        )

    def model(state: Tree) -> storage.Stored:
        return storage.Stored(config, spec, loaded.dataset.class_names, state, loaded.image_shape)

    def keep(record: loop.Record, state: Tree) -> None:
        folder.keep_model(record.seed, record.steps, model(state))

    def finish(position: loop.Position) -> None:
        states, evaluations = loop.train(
            compiled,
            data,
            plans,
            position,
            evaluate_every=config.run.evaluate_every,
            log=log,
            pause=pause,
            stopwatch=stopwatch,
            keep=keep if config.run.keep_models else None,
        )
        for i, record in enumerate(position.records):
            if not record.diverged_at:
                folder.save_seed(record.seed, model(loop.of_seed(states, i)), evaluations[i])
        folder.finish_group(position.records, stopwatch.seconds())

    progress = Progress(sum(map(sum, task_steps)) - sum(taken.values()), taken)
    with contextlib.closing(progress), pacer.deferring_signals():
        if checkpoint:
            where = ", ".join(f"seed {seed} at step {steps}" for seed, steps in taken.items())
            print(f"Resuming {where}.", file=sys.stderr)
            finish(checkpoint.position(compiled.init.out_info, compiled.placement, latest_inputs))
        fresh = [seed for seed in seeds if seed not in taken]
        for start in range(0, len(fresh), width):
            finish(loop.start(compiled, fresh[start : start + width]))
