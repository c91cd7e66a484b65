"""Image-classification sets from TensorFlow Datasets, decoded once and then mapped from a cache."""

import hashlib
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from protojax import paths
from protojax.data import tensorflow
from protojax.data.dataset import Dataset, Split
from protojax.data.images import to_square
from protojax.errors import UserError, unknown

_LAYOUT_VERSION = 1


def load(name: str, image_size: int | None) -> Dataset:
    data_dir = Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()
    folder = _cache_folder(data_dir, name, image_size)
    if not folder.is_dir():
        builder = _prepared_builder(name, data_dir)
        folder = _cache_folder(data_dir, name, image_size)  # A download changes it.
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                decoded = Path(scratch, "decoded")
                _decode(builder, image_size, decoded)
                decoded.rename(folder)
        except OSError as error:
            if not folder.is_dir():  # Or another run got there first.
                message = f"Cannot cache {name!r}: {error}. Set PROTOJAX_CACHE_DIR elsewhere."
                raise UserError(message) from None

    def split(role: str) -> Split:
        inputs = np.load(folder / f"{role}_inputs.npy", mmap_mode="r")
        return Split(inputs, np.load(folder / f"{role}_labels.npy"))

    names = tuple(json.loads((folder / "classes.json").read_text()))
    test = split("test") if (folder / "test_labels.npy").exists() else None
    return Dataset(split("train"), test, names)


def _cache_folder(data_dir: Path, name: str, image_size: int | None) -> Path:
    """A folder whose name changes when TFDS's files for this set do."""
    infos = (data_dir / _family(name)).rglob("dataset_info.json")
    stamps = sorted((str(path), path.stat().st_mtime_ns) for path in infos)
    identity = json.dumps([_LAYOUT_VERSION, name, image_size, stamps])
    return paths.cache() / "data" / hashlib.sha256(identity.encode()).hexdigest()[:24]


def _prepared_builder(name: str, data_dir: Path) -> Any:
    tensorflow.load()
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.download import downloader

    # Offline, TFDS would retry for minutes: first its bucket of metadata, then the download.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    downloader.MAX_RETRIES = 0
    tfds.display_progress_bar(sys.stderr.isatty())
    try:
        builder = tfds.builder(name, data_dir=data_dir)
    except Exception as error:  # TFDS raises many kinds, each with pages of text.
        known = ["digits", *tfds.list_builders(with_community_datasets=False)]
        if _family(name) not in known:
            raise unknown("data set", name, known) from None
        raise UserError(f"TFDS cannot open {name!r}: {_first_line(error)}") from None

    _feature_names(builder)  # Refuse the wrong kind of set before downloading it.
    try:
        builder.download_and_prepare()
    except Exception as error:
        raise UserError(
            f"Could not download {name!r}: {_first_line(error)}\nCheck the connection, or prepare "
            "the set on another machine and set TFDS_DATA_DIR to a copy of its data folder."
        ) from None
    return builder


def _feature_names(builder: Any) -> tuple[str, str]:
    import tensorflow_datasets as tfds

    info = builder.info
    for keys in (info.supervised_keys, ("image", "label")):
        kinds = [info.features[k] for k in keys or () if isinstance(k, str) and k in info.features]
        match kinds:
            case [tfds.features.Image(np_dtype=np.uint8), tfds.features.ClassLabel()]:
                return keys
    raise UserError(f"{builder.name!r} is not a set of 8-bit images with one class label each.")


def _decode(builder: Any, image_size: int | None, folder: Path) -> None:
    image_key, label_key = _feature_names(builder)
    shape, splits = builder.info.features[image_key].shape, builder.info.splits
    if image_size is None and None in shape:
        raise UserError(f"The images of {builder.name!r} differ in size. Set data.image_size.")
    if "train" not in splits:
        raise UserError(f"{builder.name!r} has no train split, only: {', '.join(splits)}.")
    shape = shape if image_size is None else (image_size, image_size, shape[-1] or 3)

    def write(split: str, role: str) -> bool:
        """Returns False for a split whose labels are withheld."""
        count = splits[split].num_examples
        path = folder / f"{role}_inputs.npy"
        inputs = np.lib.format.open_memmap(path, "w+", np.uint8, (count, *shape))
        labels = np.empty(count, np.int32)
        # Batches decode much faster, but only images of one size can share one.
        examples = builder.as_dataset(split=split, batch_size=1 if image_size else 1000)
        row = 0
        for batch in examples.as_numpy_iterator():
            for image, label in zip(batch[image_key], batch[label_key], strict=True):
                if label < 0:
                    path.unlink()
                    return False
                inputs[row], labels[row] = to_square(image, image_size), label
                row += 1
        inputs.flush()
        np.save(folder / f"{role}_labels.npy", labels)
        return True

    folder.mkdir()
    if not write("train", "train"):
        raise UserError(f"Some training images of {builder.name!r} have no label.")
    for split in ("test", "validation"):
        if split in splits and write(split, "test"):
            break
    (folder / "classes.json").write_text(json.dumps(builder.info.features[label_key].names))


def _family(name: str) -> str:
    """A set's name without its config and version."""
    return name.partition("/")[0].partition(":")[0]


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
