"""Turns `data.source` into decoded arrays."""

import numpy as np

from protojax.data import tfds
from protojax.data.dataset import Dataset, Split
from protojax.data.images import to_square

_DIGITS_WHITE = 16


def load(source: str, image_size: int | None = None) -> Dataset:
    """Loads `digits` or a TFDS set, with its images made square if `image_size` is set."""
    return _digits(image_size) if source == "digits" else tfds.load(source, image_size)


def _digits(image_size: int | None) -> Dataset:
    """scikit-learn's 8×8 digits. Every fifth is for testing."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = np.round(digits.images[..., None] * 255 / _DIGITS_WHITE).astype(np.uint8)
    images = np.stack([to_square(image, image_size) for image in images])
    labels = digits.target.astype(np.int32)
    test = np.arange(len(labels)) % 5 == 0
    names = tuple(str(name) for name in digits.target_names)
    return Dataset(Split(images[~test], labels[~test]), Split(images[test], labels[test]), names)
