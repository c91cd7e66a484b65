"""What the library needs of a frozen, pretrained network."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Backbone(NamedTuple):
    """It runs ahead of a learner, which sees only its features."""

    embed: Callable[[np.ndarray], np.ndarray]  # uint8 images of any one shape -> [images, width]
    width: int
    side: int  # Of the images that it works on.
    identity: list[Any]  # Equal only for backbones with equal features.
    settings: Any  # With the exact weights pinned.
