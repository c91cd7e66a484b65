"""PPE's CIFAR-100 stream and network, with the network frozen early."""

from ml_collections import ConfigDict

from protojax.config import load


def get_config() -> ConfigDict:
    return load("ppe_cifar100", {"method.name": "ppe_frozen"})
