"""Networks, and the table that names them.

A network is a Flax module called as `network(inputs, mask)`. Given a row mask it is training, and
normalises by the statistics of the real rows; given None it uses stored statistics. If it has a
field `features`, setting that to None removes its last linear layer.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn

from protojax.models import dinov2, mlp, resnet
from protojax.models.backbone import Backbone
from protojax.models.convolution import convolve
from protojax.models.layers import BatchNorm, Conv

__all__ = ["MODELS", "BatchNorm", "Conv", "Model", "convolve", "register"]


class Model(NamedTuple):
    settings: type
    make: Callable[[Any], nn.Module] | None
    load_backbone: Callable[[Any], Backbone] | None = None


@dataclasses.dataclass(frozen=True)
class _NoSettings:
    pass


MODELS = {
    "dinov2": Model(dinov2.Settings, mlp.make, dinov2.load),
    "mlp": Model(mlp.Settings, mlp.make),
    "none": Model(_NoSettings, None),
    "resnet": Model(resnet.Settings, resnet.make),
}


def register(name: str, settings: type, make: Callable[[Any], nn.Module]) -> None:
    """Makes a network available as `model.name`.

    Args:
        name: Its name in configs.
        settings: A frozen dataclass, whose fields become those of `config.model`.
        make: Builds the module from the settings.
    """
    MODELS[name] = Model(settings, make)
