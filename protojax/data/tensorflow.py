"""TensorFlow, imported late because that takes seconds."""

import functools
import os
from types import ModuleType


@functools.cache
def load() -> ModuleType:
    # Importing JAX has set this to 1, at which tf.data warns whenever a chunk takes ten seconds.
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # Unused here, and it prints a notice.
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")  # Or it takes the memory that JAX needs.
    return tf
