"""A whole run, from a config to its results and files."""

import contextlib
import json
import math
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from protojax import storage
from protojax.config import check
from protojax.data import scenario, sources
from protojax.errors import UserError
from protojax.learner import Spec, Tree, tree_bytes
from protojax.reporting import results
from protojax.reporting.progress import Progress
from protojax.reporting.workdir import Workdir
from protojax.training import loop, placement, programs
from protojax.training.stopwatch import Stopwatch


def run(config: ConfigDict, workdir: str | Path | None = None) -> dict[str, Any]:
    """Trains and evaluates every seed, prints a table, and returns what results.json holds.

    Args:
        config: From `protojax.config.load`, or a config file's `get_config()`.
        workdir: Where the files go. By default, a new folder under `runs/`.

    Raises:
        UserError: If the config, the data or the workdir will not do.
    """
    stopwatch, checked = Stopwatch(), check(config)
    seeds, stream = checked.run.seeds, checked.data
    Workdir.check_unused(workdir)

    with stopwatch("load"):
        dataset = sources.load(stream.source, stream.image_size)
        plans = {seed: scenario.plan(dataset, stream, seed) for seed in seeds}
    inputs, num_classes = dataset.train.inputs, len(dataset.class_names)
    data = loop.Data(dataset.train, scenario.test_split(dataset, stream), num_classes)
    spec = Spec(inputs.shape[1:], inputs.dtype, num_classes, checked.run.memory_size)
    learner = checked.learner(spec)
    if learner.end_task is not None and not stream.has_task_ends:
        raise UserError(
            f"{checked.method.name} must be told where tasks end, and this stream has no such "
            "points. Unset data.blend and data.iid, or choose a task-free method such as cope."
        )

    task_steps = [
        tuple(math.ceil(len(task.train) / stream.batch_size) for task in plan)
        for plan in plans.values()
    ]
    with stopwatch("compile"):
        widest = placement.choose(len(seeds), splits_rows=checked.splits_rows(spec))
        lockstep = len(set(task_steps)) == 1
        compiled = programs.build(learner, spec, stream.batch_size, widest, lockstep=lockstep)
    folder = Workdir.create(workdir, f"{checked.method.name}_{stream.source}")

    def log(event: loop.Event) -> None:
        folder.log(event)
        progress.update(event)

    def run_group(group: tuple[int, ...]) -> list[loop.Record]:
        states, records = loop.train(
            compiled,
            data,
            {seed: plans[seed] for seed in group},
            evaluate_every=checked.run.evaluate_every,
            log=log,
            stopwatch=stopwatch,
        )
        states = jax.device_get(states)
        for i, record in enumerate(records):
            if record.latest and not record.diverged_at:
                model = storage.Stored(checked, spec, dataset.class_names, _one_seed(states, i))
                folder.save_seed(record.seed, model, record.latest)
        return records

    width, devices = compiled.placement.width, compiled.placement.devices
    with contextlib.closing(Progress(sum(map(sum, task_steps)))) as progress:
        groups = [run_group(seeds[start : start + width]) for start in range(0, len(seeds), width)]

    summary = results.summarize(
        [record for group in groups for record in group],
        config=json.loads(json.dumps(checked.to_dict())),  # Lists for tuples, as in the file.
        device=f"{len(devices)} x {devices[0].device_kind}",
        state_bytes=tree_bytes(compiled.init.out_info) // width,
        seconds=stopwatch.seconds(),
    )
    folder.save_results(summary)
    print(f"{results.table(summary)}\nThe run's files are in {folder.path}")
    return summary


def _one_seed(states: Tree, position: int) -> Tree:
    return jax.tree.map(lambda x: x[position], states)
