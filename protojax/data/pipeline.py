"""Feeds the loop: from arrays of indices to the batches that they name."""

from collections.abc import Iterator

import numpy as np

from protojax.data import tensorflow
from protojax.data.dataset import Split, read_rows
from protojax.data.scenario import PADDING
from protojax.learner import Batch


def gather(split: Split, indices: np.ndarray) -> Batch:
    """The rows at `indices`, of any shape. Padding repeats the first sample, masked out."""
    rows = np.maximum(indices, 0)
    inputs, labels = (read_rows(part, rows) for part in split)
    return Batch(inputs, labels, indices != PADDING)  # type: ignore[arg-type]


def prefetched(split: Split, chunks: np.ndarray) -> Iterator[Batch]:
    """Gathers each of `chunks` through tf.data, while the one before is being learned."""
    tf = tensorflow.load()
    dtypes = [split.inputs.dtype, split.labels.dtype, bool]

    def read(indices: np.ndarray) -> Batch:
        # Through NumPy, so that a memory-mapped split is never read whole.
        return Batch(*tf.numpy_function(lambda i: tuple(gather(split, i)), [indices], dtypes))

    read = tf.autograph.experimental.do_not_convert(read)
    dataset = tf.data.Dataset.from_tensor_slices(chunks).map(read).prefetch(1)
    # The autotuner's thread sleeps for up to a minute, and closing the iterator can wait for it.
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options).as_numpy_iterator()
