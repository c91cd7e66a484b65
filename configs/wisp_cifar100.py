"""WISP on CIFAR-100 in ten tasks, with under 80 MB of state."""

from ml_collections import ConfigDict

from protojax.config import default


def get_config() -> ConfigDict:
    config = default(method="wisp", model="none", source="cifar100")
    config.data.tasks = 10
    return config
