"""PPE on CIFAR-100 in ten stages."""

from ml_collections import ConfigDict

from protojax.config import default


def get_config() -> ConfigDict:
    config = default(method="ppe", model="resnet", source="cifar100")
    config.data.tasks = 10
    config.model.grid = 2
    config.model.features = None
    return config
