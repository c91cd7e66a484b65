"""WISP's presets."""

from protojax import config

CELLS = ("mnist", "cifar100_small", "cifar10", "cifar100", "cifar100_large", "cifar100_dinov2")


def get_sweep():
    return {
        name: config.load(f"wisp_{name}", {"seeds": (0,) if "large" in name else (0, 1, 2)})
        for name in CELLS
    }
