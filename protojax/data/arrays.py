"""Arrays as users have them, made into what learners take: uint8 images or float32 vectors."""

from collections.abc import Iterator, Sequence

import numpy as np

from protojax.data import images
from protojax.data.dataset import read_rows
from protojax.errors import UserError

_BLOCK_VALUES = 2**22
_LARGEST_VALUE = 1e12  # Sums of squares stay finite in float32.


def input_shape(array: np.ndarray, sizing: images.Sizing) -> images.Shape:
    """The shape that a learner is to see the rows of `array` in."""
    if array.ndim < 2 or not array.size:
        raise UserError(f"Inputs must be rows of vectors or images, not of shape {array.shape}.")
    if array.ndim == 2:
        return array.shape[1:]
    return sizing.of_array(images.channels_last(array).shape[1:])


def blocks(array: np.ndarray, rows: np.ndarray, shape: images.Shape) -> Iterator[np.ndarray]:
    """Those `rows` of `array`, checked and in `shape`, a few megabytes at a time."""
    if (array.ndim == 2) != (len(shape) == 1) or (array.ndim == 2 and array.shape[1:] != shape):
        expected = "images" if len(shape) == 3 else f"vectors of width {shape[0]}"
        raise UserError(f"Expected {expected}, but a row has the shape {array.shape[1:]}.")
    step = max(_BLOCK_VALUES // int(max(np.prod(array.shape[1:]), np.prod(shape))), 1)
    for start in range(0, len(rows), step):
        some = rows[start : start + step]
        block = read_rows(array, some)
        if len(shape) == 1:
            yield as_vectors(block, some)
        else:
            yield images.conform(images.as_pixels(block, some), shape)  # type: ignore[arg-type]


def as_vectors(vectors: np.ndarray, rows: Sequence[int] | np.ndarray) -> np.ndarray:
    """float32 `[vectors, width]`. `rows` number the vectors in messages."""
    if vectors.dtype.kind not in "fiub":
        raise UserError(f"Vectors must be numbers, not {vectors.dtype}.")
    usable = np.abs(vectors) <= np.float64(_LARGEST_VALUE)
    if not usable.all():
        row, column = np.argwhere(~usable)[0]
        value = "NaN" if np.isnan(vectors[row, column]) else vectors[row, column]
        raise UserError(
            f"Row {rows[row]} has {value} in column {column}. "
            f"Values must be finite and within ±{_LARGEST_VALUE:g}."
        )
    return vectors.astype(np.float32, copy=False)
