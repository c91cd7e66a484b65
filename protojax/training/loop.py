"""The loop: takes a group of seeds through their streams."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from protojax.data import pipeline
from protojax.data.dataset import Split
from protojax.data.scenario import Task, batched
from protojax.learner import Batch, Tree
from protojax.training import schedule
from protojax.training.evaluation import Evaluation, evaluate
from protojax.training.programs import Programs
from protojax.training.stopwatch import Stopwatch

Event = dict[str, Any]  # A line of metrics.jsonl.


class Data(NamedTuple):
    train: Split
    test: Split
    num_classes: int
    feed: Callable[[Split, np.ndarray], Iterable[Batch]] = pipeline.prefetched


@dataclasses.dataclass
class Record:
    """What has happened to one seed so far."""

    seed: int
    steps: int = 0
    accuracies: list[float] = dataclasses.field(default_factory=list)
    accuracy_matrix: list[list[float | None]] = dataclasses.field(default_factory=list)
    latest: Evaluation | None = None
    diverged_at: int | None = None  # The first step, from 1, whose results were not finite.


def train(
    programs: Programs,
    data: Data,
    plans: dict[int, list[Task]],
    *,
    evaluate_every: int | None,
    log: Callable[[Event], None],
    stopwatch: Stopwatch,
) -> tuple[Tree, list[Record]]:
    """Runs the seeds in `plans`, at most a placement's width of them.

    Returns:
        The final states, stacked, and a record for each seed.
    """
    width, streams = programs.placement.width, list(plans.values())
    rows = programs.shapes.train[1]
    records = [Record(seed) for seed in plans]
    reached = np.zeros((width, data.num_classes), bool)
    chunks = schedule.chunks(streams, (width, *programs.shapes.train), evaluate_every)

    def report(record: Record, chunk: schedule.Chunk, event: str, values: dict[str, Any]) -> None:
        position = {"seed": record.seed, "task": chunk.task, "step": record.steps}
        log({"event": event, **position, **values})

    with stopwatch("load"):
        batches = data.feed(data.train, np.stack([chunk.indices for chunk in chunks]))
    with stopwatch("train"):
        state = programs.init(np.resize(np.array(list(plans), np.int32), width))

    for chunk, batch in zip(chunks, stopwatch.each("train", batches), strict=True):
        with stopwatch("train"):
            steps = chunk.steps
            state, metrics = programs.train(state, batch, steps)
            jax.block_until_ready(state)
            metrics = jax.device_get(metrics)
            for i, record in enumerate(records):
                reached[i, batch.labels[i][batch.mask[i]]] = True
                if steps[i]:
                    own = {name: values[i, : steps[i]] for name, values in metrics.items()}
                    _advance(record, int(steps[i]), own.values())
                    report(record, chunk, "train", {k: float(v.mean()) for k, v in own.items()})

            if chunk.ends_task and programs.end_task is not None:
                # The last whole batch's worth: a short one would say little about the task.
                tails = [batched(each[chunk.task].train[-rows:], rows) for each in streams]
                last = pipeline.gather(data.train, schedule.stack(tails, (width, 1, rows))[:, 0])
                state, metrics = programs.end_task(state, last)
                metrics = jax.device_get(metrics)
                for i, record in enumerate(records):
                    report(record, chunk, "end_task", {k: v[i].item() for k, v in metrics.items()})

        if all(record.diverged_at for record in records):
            break
        if chunk.evaluate.any():
            if chunk.ends_task:  # A class that training never met counts too, as all wrong.
                for i, stream in enumerate(streams):
                    reached[i, stream[chunk.task].classes] = True
            with stopwatch("evaluate"):
                due = reached & chunk.evaluate[:, None]
                evaluations = evaluate(programs, state, data.test, streams, due)
            for record, evaluation in zip(records, evaluations, strict=True):
                if not np.isfinite(evaluation.probabilities).all():
                    record.diverged_at = record.diverged_at or record.steps
                if len(evaluation.labels) and not record.diverged_at:
                    _remember(record, evaluation, chunk)
                    values = {k: getattr(evaluation, k) for k in ("accuracy", "task_accuracy")}
                    report(record, chunk, "evaluate", values)
    return state, records


def _advance(record: Record, steps: int, metrics: Iterable[np.ndarray]) -> None:
    broken = [np.argmin(np.isfinite(each)) for each in metrics if not np.isfinite(each).all()]
    if broken and not record.diverged_at:
        record.diverged_at = record.steps + int(min(broken)) + 1
    record.steps += steps


def _remember(record: Record, evaluation: Evaluation, chunk: schedule.Chunk) -> None:
    record.latest = evaluation
    record.accuracies.append(evaluation.accuracy)
    if chunk.ends_task:
        row = evaluation.task_accuracy
        record.accuracy_matrix.append([a if j <= chunk.task else None for j, a in enumerate(row)])
