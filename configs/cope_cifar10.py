"""CoPE on Split-CIFAR10."""

from ml_collections import ConfigDict

from protojax.config import default


def get_config() -> ConfigDict:
    config = default(method="cope", model="resnet", source="cifar10")
    config.memory_size = 1000
    config.method.learning_rate = 0.005
    return config
