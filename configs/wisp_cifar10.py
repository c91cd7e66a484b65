"""WISP on Split-CIFAR10."""

from ml_collections import ConfigDict

from protojax.config import default


def get_config() -> ConfigDict:
    return default(method="wisp", model="none", source="cifar10")
