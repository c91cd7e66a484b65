"""CoPE on scikit-learn's 8×8 digits: a first run, with nothing to download."""

from ml_collections import ConfigDict

from protojax.config import default


def get_config() -> ConfigDict:
    config = default(method="cope", model="mlp", source="digits")
    config.memory_size = 200
    config.model.hidden = 100
    config.model.features = 32
    config.method.iterations = 5
    config.method.momentum = 0.9
    return config
