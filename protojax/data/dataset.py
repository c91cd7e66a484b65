"""Decoded data, as arrays in memory or mapped from disk."""

import mmap
import sys
from typing import NamedTuple

import numpy as np

type Label = str | int | float | bool

_MOST_RESIDENT_BYTES = 200 * 2**20


class Split(NamedTuple):
    inputs: np.ndarray  # [samples, height, width, channels] or [samples, width].
    labels: np.ndarray  # [samples]: positions in `Dataset.class_names`.


class Dataset(NamedTuple):
    train: Split
    test: Split | None  # None if the source has no labelled test data.
    class_names: tuple[Label, ...]
    fingerprint: str = ""  # Changes when the contents do.
    held_out: bool = False  # Whether the test split was taken from data that came as one.


def read_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`. What is read of a large file does not stay in the process's memory."""
    result = np.asarray(array)[rows]
    large = isinstance(array, np.memmap) and array.nbytes > _MOST_RESIDENT_BYTES
    if large and isinstance(array.base, mmap.mmap) and sys.platform != "win32":
        array.base.madvise(mmap.MADV_DONTNEED)
    return result


def hold_out(labels: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows kept, and a fixed random `share` of each class that has more than one row."""
    rows = np.random.default_rng(0).permutation(len(labels))
    shuffled, counts = labels[rows], np.bincount(labels)
    places = np.empty_like(rows)
    starts = np.repeat(counts.cumsum() - counts, counts)
    places[np.argsort(shuffled, kind="stable")] = np.arange(len(labels)) - starts
    held = places < np.clip(np.round(counts * share), 1, counts - 1)[shuffled]
    return np.sort(rows[~held]), rows[held]
