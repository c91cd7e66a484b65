"""Turns `data.source` into decoded arrays."""

from pathlib import Path

import numpy as np

from protojax.data import folders, images, labels, npz, tfds
from protojax.data.dataset import Dataset, Split
from protojax.errors import UserError

_BENCHMARKS = ("digits", "mnist", "cifar10", "cifar100")  # Those that presets name.
_DIGITS_WHITE = 16


def load(source: str, sizing: images.Sizing = images.Sizing()) -> Dataset:  # noqa: B008
    """Loads `digits`, a folder of images, an `.npz` file or a TFDS set."""
    path = Path(source).expanduser()
    is_benchmark = source in _BENCHMARKS
    if is_benchmark and any(map(folders.is_image, path.rglob("*"))):
        raise UserError(
            f"{source} names both a public data set and a folder here. Write "
            f"--config.data.source=./{source} for the folder, or run from elsewhere."
        )
    if source == "digits":
        dataset = _digits(sizing)
    elif is_benchmark:
        dataset = tfds.load(source, sizing)
    elif path.is_dir():
        dataset = folders.load(path, sizing)
    elif path.is_file():
        dataset = npz.load(path, sizing)
    elif not tfds.could_name_a_set(source):
        raise UserError(f"There is no file or folder {source}.")
    else:
        dataset = tfds.load(source, sizing)
    labels.check_count(len(dataset.class_names))
    return dataset


def _digits(sizing: images.Sizing) -> Dataset:
    """scikit-learn's 8×8 digits. Every fifth is for testing."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = np.round(digits.images[..., None] * 255 / _DIGITS_WHITE).astype(np.uint8)
    pixels = images.conform(pixels, sizing.of_array(pixels.shape[1:]))
    targets = digits.target.astype(np.int32)
    test = np.arange(len(targets)) % 5 == 0
    train, names = Split(pixels[~test], targets[~test]), tuple(digits.target_names.tolist())
    return Dataset(train, Split(pixels[test], targets[test]), names, f"digits {pixels.shape}")
