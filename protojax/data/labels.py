"""Labels as users have them: strings, or whole numbers with gaps."""

from typing import Any

import numpy as np

from protojax.errors import UserError

MOST_CLASSES = 10_000


def checked(values: Any, rows: int) -> np.ndarray:
    """One label for each of `rows` inputs, all strings or all whole numbers."""
    # NumPy would make strings of a list's numbers and NaNs.
    labels = np.asarray(values, object if isinstance(values, list | tuple) else None)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise UserError(
            f"y should be a 1d array of one label a row, not of shape {labels.shape}. "
            "Turn one-hot rows into labels with argmax."
        )
    if len(labels) != rows:
        raise UserError(f"There are {rows} inputs but {len(labels)} labels.")
    if labels.dtype == object:
        labels = _of_one_kind([np.asarray(label).item() for label in labels])
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, "utf-8")
    if (
        labels.dtype.kind == "f"
        and not (whole := np.isfinite(labels) & (labels == labels.round())).all()
    ):
        row = np.argmin(whole)
        value = "NaN" if np.isnan(labels[row]) else labels[row]
        raise UserError(f"Unknown label type: continuous. Row {row} has the label {value}.")
    if labels.dtype.kind not in "Ufiub":
        raise UserError(f"Unknown label type: {labels.dtype}. Use strings or integers.")
    return labels


def check_count(classes: int) -> None:
    if classes > MOST_CLASSES:
        raise UserError(f"That makes {classes:,} classes, and the limit is {MOST_CLASSES:,}.")


def _of_one_kind(labels: list[Any]) -> np.ndarray:
    textual = any(isinstance(label, str | bytes) for label in labels)
    for row, label in enumerate(labels):
        if not isinstance(label, str | bytes if textual else int | float):
            kind = "strings" if textual else "numbers"
            raise UserError(f"Unknown label type: row {row} has {label!r} among {kind}.")
    return np.array([label.decode() if isinstance(label, bytes) else label for label in labels])
