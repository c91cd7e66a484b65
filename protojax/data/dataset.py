"""Decoded data, as arrays in memory or mapped from disk."""

from typing import NamedTuple

import numpy as np


class Split(NamedTuple):
    inputs: np.ndarray  # [samples, height, width, channels] or [samples, width].
    labels: np.ndarray  # [samples]: positions in `Dataset.class_names`.


class Dataset(NamedTuple):
    train: Split
    test: Split | None  # None if the source has no labelled test data.
    class_names: tuple[str, ...]
