"""Image-classification sets from TensorFlow Datasets."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from protojax.data import cache, images, tensorflow
from protojax.data.dataset import Dataset, Split
from protojax.errors import UserError, first_line, unknown


def could_name_a_set(name: str) -> bool:
    return bool(re.fullmatch(r"[a-zA-Z]\w*(/[\w+.-]+)?(:[\d.*]+)?", name)) and ".npz" not in name


def load(name: str, sizing: images.Sizing) -> Dataset:
    data_dir = Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser().resolve()

    def stamp() -> list[Any]:
        return sorted(map(cache.file_stamp, (data_dir / _family(name)).rglob("dataset_info.json")))

    def decode() -> cache.Decoding:
        return _decode(_prepared_builder(name, data_dir), sizing)

    return cache.load([str(data_dir), name, sizing.side], stamp, decode)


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
            raise unknown("folder or data set", name, known) from None
        raise UserError(f"TFDS cannot open {name!r}: {first_line(error)}") from None

    _feature_names(builder)  # Refuse the wrong kind of set before downloading it.
    try:
        builder.download_and_prepare()
    except Exception as error:
        raise UserError(
            f"Could not download {name!r}: {first_line(error)}\nCheck the connection, or prepare "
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


def _decode(builder: Any, sizing: images.Sizing) -> cache.Decoding:
    image_key, label_key = _feature_names(builder)
    stored, splits = builder.info.features[image_key].shape, builder.info.splits
    if sizing.side is None and None in stored:
        raise UserError(f"The images of {builder.name!r} differ in size. Set data.image_size.")
    if "train" not in splits:
        raise UserError(f"{builder.name!r} has no train split, only: {', '.join(splits)}.")
    shape = sizing.of_array(stored)

    def blocks(split: str) -> Iterator[Split]:
        # Batches decode much faster, but only images of one size can share one.
        examples = builder.as_dataset(split=split, batch_size=1 if None in stored else 256)
        for batch in examples.as_numpy_iterator():
            if batch[label_key].min() < 0:
                raise UserError(f"Some {split} images of {builder.name!r} have no label.")
            yield Split(images.conform(batch[image_key], shape), batch[label_key])

    def has_labels(split: str) -> bool:
        return split in splits and next(iter(builder.as_dataset(split=split)))[label_key] >= 0

    test = next(map(blocks, filter(has_labels, ("test", "validation"))), None)
    return cache.Decoding(blocks("train"), test, builder.info.features[label_key].names)


def _family(name: str) -> str:
    """A set's name without its config and version."""
    return name.partition("/")[0].partition(":")[0]
