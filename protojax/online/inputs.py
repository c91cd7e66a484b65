"""Inputs in whatever form a program has them, made ready for a learner."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from protojax.data import arrays, images
from protojax.errors import UserError
from protojax.models.backbone import Backbone

type Images = np.ndarray | list[images.Picture]


def plain(x: Any) -> Any:
    """A PyTorch tensor as a NumPy array, wherever it lives. Anything else stays as it is."""
    return x.detach().cpu().numpy() if hasattr(x, "detach") else x


def as_images(x: Any) -> Images | None:
    """One array of images, or a list of pictures. None if `x` holds vectors."""
    if _is_file_or_pillow(x):
        return [x]
    shape: tuple[int, ...] = getattr(x, "shape", ())
    if len(shape) > 2:
        if len(shape) == 3 and shape[2] in (3, 4):
            raise UserError(f"The shape {tuple(shape)} is that of one image. Put it in a list.")
        return np.asarray(x)
    if len(shape) == 2 or not (shape or isinstance(x, list | tuple)):
        return None
    rows = [plain(row) for row in x]
    if not rows or not (_is_file_or_pillow(rows[0]) or np.ndim(rows[0]) > 1):
        return None
    return rows


def image_shape(x: Images, side: int | None, backbone: Backbone | None) -> images.Shape:
    """The shape that a new model gives all its images."""
    if backbone:
        return side or backbone.side, side or backbone.side, 3
    sizing = images.Sizing(side)
    return sizing.of_pictures(x) if isinstance(x, list) else arrays.input_shape(x, sizing)


def image_blocks(x: Images, shape: images.Shape, backbone: Backbone | None) -> Iterator[np.ndarray]:
    if not len(x):
        raise UserError("There are no images.")
    listed = isinstance(x, list)
    if not listed and np.ndim(x) == 3 and len(x) == shape[2] == 3:
        raise UserError(
            f"The shape {np.shape(x)} may be one colour image or three gray ones. Give a list."
        )
    blocks = images.decode(x, shape) if listed else arrays.blocks(x, np.arange(len(x)), shape)  # type: ignore[arg-type]
    return map(backbone.embed, blocks) if backbone else blocks


def _is_file_or_pillow(x: Any) -> bool:
    return isinstance(x, str | os.PathLike | Image.Image)
