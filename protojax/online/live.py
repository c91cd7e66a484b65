"""A learner in use: its state, the classes that it has met, and its latest predictor."""

import contextlib
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from protojax import signals, storage
from protojax.config import Checked
from protojax.data import labels as label_rules
from protojax.data.dataset import Label
from protojax.errors import UserError, unknown
from protojax.learner import Tree
from protojax.methods import METHODS
from protojax.online.compiled import Compiled, compiled, copy
from protojax.storage import Stored

_FIRST_CAPACITY = 16
_MOST_ROWS_REFRESHED = 20


class Live:
    """Takes inputs that are ready for the learner. A call that fails changes nothing."""

    model: Stored
    classes: np.ndarray  # Sorted.
    columns: np.ndarray  # The slot of each of `classes`.
    _slots: dict[Label, int]

    def __init__(self, model: Stored) -> None:
        self._lock = threading.RLock()  # Predicting updates the predictor.
        self._predictor: Tree = None
        self._refreshed = False  # Whether the predictor came from `refresh`.
        self._rows_since = 0  # Learned since the predictor was made.
        self._tail: tuple[np.ndarray, np.ndarray] | None = None  # The open task's last rows.
        self._set(model)

    @classmethod
    def new(cls, config: Checked, inputs: np.ndarray, classes: int, **fields: Any) -> Live:
        spec = config.spec(inputs.shape[1:], inputs.dtype, _capacity(classes))
        state = compiled(config, spec).init(config.run.seeds[0])
        return cls(Stored(config, spec, (), state, **fields))

    def stored(self) -> Stored:
        """Holds no sample but the exemplars: an open task is kept as the state it would end in."""
        return self.model._replace(closed=self._closed())

    def __getstate__(self) -> Stored:
        return storage.settled(self.stored())

    def __setstate__(self, model: Stored) -> None:
        Live.__init__(self, model._replace(state=copy(model.state)))

    @property
    def _compiled(self) -> Compiled:
        return compiled(self.model.config, self.model.spec)

    def learn(self, inputs: np.ndarray, labels: np.ndarray, declared: Iterable[Label] = ()) -> None:
        # Copying WISP's state costs far more than learning a few rows, and it cannot diverge.
        trains_network = METHODS[self.model.config.method.name].trains_network
        in_place = not trains_network and len(inputs) <= self._compiled.chunk_rows
        with self._lock, signals.postponed() if in_place else contextlib.nullcontext():
            before, names = self.model, labels.tolist()
            try:
                self._admit([*names, *declared])
                slots = np.array([self._slots[name] for name in names], np.int32)
                state, functions = self.model.state, self._compiled
                state = functions.train(state if in_place else copy(state), inputs, slots)
            except BaseException:
                self._set(before)
                raise
            self._rows_since += len(names)
            self.model = self.model._replace(state=state, closed=None)
            if functions.learner.end_task:
                old_inputs, old_slots = self._tail or (inputs[:0], slots[:0])
                last = slice(-functions.batch_size, None)
                self._tail = np.r_[old_inputs, inputs[last]][last], np.r_[old_slots, slots][last]

    def end_task(self) -> None:
        with self._lock:
            if (closed := self._closed()) is not None:
                self.model = self.model._replace(state=closed, closed=None)
                self._tail = self._predictor = None

    def apply(self, function: str, inputs: np.ndarray) -> np.ndarray:
        """Calls the learner's `embed`, `predict` or `novelty`."""
        with self._lock:
            functions, state = self._compiled, self.model.state
            streaming = functions.refresh and self._rows_since <= _MOST_ROWS_REFRESHED
            if self._predictor is None or (self._rows_since and not streaming):
                self._predictor = None  # Frees its memory first.
                self._predictor, self._refreshed, self._rows_since = (
                    functions.prepare(state),
                    False,
                    0,
                )
            if functions.refresh and (
                self._rows_since or (function == "novelty" and not self._refreshed)
            ):
                earlier, self._predictor = self._predictor, None  # The call consumes it.
                self._predictor, self._refreshed, self._rows_since = (
                    functions.refresh(state, earlier),
                    True,
                    0,
                )
            return functions.apply(function, self._predictor, inputs)

    def remove(self, label: Label) -> None:
        with self._lock:
            slot, forget, model = self._slot(label), self._compiled.forget, self.model
            if not forget:
                raise UserError(f"{model.config.method.name} cannot remove a class.")
            state, closed = (each and forget(each, slot) for each in (model.state, model.closed))
            after = Live(self._renamed(slot, None)._replace(state=state))
            blank = np.zeros((1, *model.spec.input_shape), model.spec.dtype)
            if np.isneginf(after.apply("predict", blank)).all():
                raise UserError(f"{label!r} is the only class that has been learned.")
            self._set(after.model._replace(closed=closed))
            self._predictor, self._refreshed, self._rows_since = after._predictor, False, 0

    def rename(self, old: Label, new: Label) -> None:
        with self._lock:
            slot, new = self._slot(old), label_rules.checked([new], 1).item()
            if self._slots.get(new, slot) != slot:
                raise UserError(f"There already is a class {new!r}.")
            _check_one_kind([new, *(name for name in self._slots if name != old)])
            self._set(self._renamed(slot, new))

    def _admit(self, labels: list[Label]) -> None:
        """Gives each new class a slot, and the state more room if that takes it."""
        if not (new := [name for name in dict.fromkeys(labels) if name not in self._slots]):
            return
        model, count = self.model, len(self._slots) + len(new)
        _check_one_kind([*self._slots, *new])
        label_rules.check_count(count)
        model.config.check_memory_size(count)
        names = [new.pop(0) if name is None and new else name for name in model.class_names] + new
        if count > model.spec.num_classes:
            spec = model.spec._replace(num_classes=_capacity(count))
            state = compiled(model.config, spec).grow(model.config.run.seeds[0], model.state)
            model, self._predictor = model._replace(spec=spec, state=state), None
        self._set(model._replace(class_names=tuple(names)))

    def _set(self, model: Stored) -> None:
        self.model = model
        slots = {name: slot for slot, name in enumerate(model.class_names) if name is not None}
        self._slots = slots
        self.classes = np.array(sorted(slots))  # type: ignore[type-var]
        self.columns = np.array([slots[name] for name in sorted(slots)], int)  # type: ignore[type-var]

    def _closed(self) -> Tree:
        if self._tail is None:
            return self.model.closed
        return self._compiled.end_task(self.model.state, *self._tail)

    def _slot(self, label: Label) -> int:
        if label not in self._slots:
            raise unknown("class", label, map(str, self._slots))
        return self._slots[label]

    def _renamed(self, slot: int, name: Label | None) -> Stored:
        names = self.model.class_names
        return self.model._replace(class_names=(*names[:slot], name, *names[slot + 1 :]))


def _capacity(classes: int) -> int:
    return min(max(1 << (classes - 1).bit_length(), _FIRST_CAPACITY), label_rules.MOST_CLASSES)


def _check_one_kind(names: list[Label]) -> None:
    if len(kinds := {isinstance(name, str): name for name in names}) > 1:
        raise UserError(
            f"Labels must be all strings or all numbers, not {kinds[True]!r} and {kinds[False]!r}."
        )
