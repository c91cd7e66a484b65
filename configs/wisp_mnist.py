"""WISP on Split-MNIST."""

from ml_collections import ConfigDict

from protojax.config import default


def get_config() -> ConfigDict:
    config = default(method="wisp", model="none", source="mnist")
    config.method.mirror = False
    return config
