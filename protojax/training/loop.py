"""The loop: takes a group of seeds through their streams."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from protojax.data import pipeline
from protojax.data.dataset import Split
from protojax.data.scenario import Task, batched, consumed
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
    calibration_error: float | None = None
    diverged_at: int | None = None  # The first step, from 1, whose results were not finite.


class Position(NamedTuple):
    """Where a group of seeds stands."""

    states: Tree  # Stacked, and padded to the placement's width.
    records: list[Record]


def start(programs: Programs, seeds: Sequence[int]) -> Position:
    states = programs.init(np.resize(np.array(seeds, np.int32), programs.placement.width))
    return Position(states, [Record(seed) for seed in seeds])


def train(
    programs: Programs,
    data: Data,
    plans: Mapping[int, list[Task]],
    position: Position,
    *,
    evaluate_every: int | None,
    log: Callable[[Event], None],
    pause: Callable[[Position, bool], None],
    stopwatch: Stopwatch,
    keep: Callable[[Record, Tree], None] | None = None,
) -> tuple[Tree, list[Evaluation]]:
    """Takes a group of seeds from `position` to the end of their streams, updating its records.

    Between chunks it calls `pause`, with the position and whether a task has just ended.
    After a seed's evaluation it calls `keep`, with that seed's own state.

    Returns:
        The final states, stacked, and each seed's last evaluation.
    """
    (state, records), evaluations = position, []
    width, rows = programs.placement.width, programs.shapes.train[1]
    streams, taken = [plans[each.seed] for each in records], [each.steps for each in records]
    chunks = schedule.chunks(streams, (width, *programs.shapes.train), evaluate_every, taken)
    reached = np.zeros((width, data.num_classes), bool)
    for i, stream in enumerate(streams):
        reached[i, data.train.labels[consumed(stream, rows, taken[i])]] = True
        for task in stream[: chunks[0].task]:
            reached[i, task.classes] = True

    def report(record: Record, chunk: schedule.Chunk, event: str, values: dict[str, Any]) -> None:
        position = {"seed": record.seed, "task": chunk.task, "step": record.steps}
        log({"event": event, **position, **values})

    with stopwatch("load"):
        batches = data.feed(data.train, np.stack([chunk.indices for chunk in chunks]))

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
            for i, (record, evaluation) in enumerate(zip(records, evaluations, strict=True)):
                if not np.isfinite(evaluation.probabilities).all():
                    record.diverged_at = record.diverged_at or record.steps
                if len(evaluation.labels) and not record.diverged_at:
                    _remember(record, evaluation, chunk)
                    values = {k: getattr(evaluation, k) for k in ("accuracy", "task_accuracy")}
                    report(record, chunk, "evaluate", values)
                    if keep:
                        keep(record, of_seed(state, i))
        if chunk is not chunks[-1]:
            pause(Position(state, records), chunk.ends_task)
    return state, evaluations


def of_seed(states: Tree, place: int) -> Tree:
    return jax.tree.map(lambda x: x[place], jax.device_get(states))


def _advance(record: Record, steps: int, metrics: Iterable[np.ndarray]) -> None:
    broken = [np.argmin(np.isfinite(each)) for each in metrics if not np.isfinite(each).all()]
    if broken and not record.diverged_at:
        record.diverged_at = record.steps + int(min(broken)) + 1
    record.steps += steps


def _remember(record: Record, evaluation: Evaluation, chunk: schedule.Chunk) -> None:
    record.calibration_error = evaluation.calibration_error
    record.accuracies.append(evaluation.accuracy)
    if chunk.ends_task:
        row = evaluation.task_accuracy
        record.accuracy_matrix.append([a if j <= chunk.task else None for j, a in enumerate(row)])
