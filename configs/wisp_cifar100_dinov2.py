"""WISP on the features of a pretrained DINOv2, on CIFAR-100 in ten tasks."""

from ml_collections import ConfigDict

from protojax.config import default


def get_config() -> ConfigDict:
    config = default(method="wisp", model="dinov2", source="cifar100")
    config.data.tasks = 10
    config.model.resolution = 168  # Half the work of the native 224.
    return config
