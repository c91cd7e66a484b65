"""CoPE on Split-CIFAR100."""

from ml_collections import ConfigDict

from protojax.config import default


def get_config() -> ConfigDict:
    config = default(method="cope", model="resnet", source="cifar100")
    config.data.tasks = 20
    config.memory_size = 5000
    config.method.learning_rate = 0.005
    config.method.iterations = 5
    config.method.temperature = 0.05
    config.method.momentum = 0.9
    return config
