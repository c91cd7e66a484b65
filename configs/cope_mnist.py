"""CoPE on Split-MNIST."""

from ml_collections import ConfigDict

from protojax.config import default


def get_config() -> ConfigDict:
    config = default(method="cope", model="mlp", source="mnist")
    config.memory_size = 2000
    return config
