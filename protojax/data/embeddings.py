"""A frozen backbone's features of a data set, computed once for all seeds and runs."""

import os

import numpy as np

from protojax.data import cache
from protojax.data.dataset import Split, read_rows
from protojax.models.backbone import Backbone
from protojax.reporting.progress import counter

_BLOCK = 64


def embedded(split: Split, name: list[str], backbone: Backbone, rows: np.ndarray) -> Split:
    """`split` with features for images. Only `rows` are filled in, and a kill loses one block.

    Args:
        split: Images.
        name: Tells these images from all others.
        backbone: Makes the features.
        rows: The rows that will be read.
    """
    shape = (len(split.labels), backbone.width)
    with cache.entry("embeddings", [name, backbone.identity]) as folder:
        folder.mkdir(exist_ok=True)
        for file in ("features", "done"):
            (folder / file).touch()
        done = np.memmap(folder / "done", bool, "r+", shape=shape[:1])
        done[(folder / "features").stat().st_size // (4 * shape[1]) :] = False
        missing = np.unique(rows[~done[rows]])
        with (
            (folder / "features").open("r+b", 0) as features,
            counter(len(missing), "image") as add,
        ):
            features.truncate(4 * shape[0] * shape[1])
            for start in range(0, len(missing), _BLOCK):
                block = missing[start : start + _BLOCK]
                vectors = backbone.embed(read_rows(split.inputs, block))
                for row, vector in zip(block, vectors, strict=True):
                    features.seek(row * vector.nbytes)
                    features.write(vector)
                os.fsync(features.fileno())
                done[block] = True
                add(len(block))
        return Split(np.memmap(folder / "features", np.float32, "r", shape=shape), split.labels)
