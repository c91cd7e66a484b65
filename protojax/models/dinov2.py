"""DINOv2 as a frozen backbone. A method that trains a network gets an MLP on top of it."""

import dataclasses
import functools
import hashlib
import json
from pathlib import Path
from typing import Annotated

import jax
import msgspec
import numpy as np
from jax import Array

from protojax.data import images
from protojax.errors import UserError, first_line
from protojax.learner import Tree, as_float
from protojax.models import mlp, vit
from protojax.models.backbone import Backbone

_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
_ROWS = 8
_FILES = ("config.json", "model.safetensors")


@dataclasses.dataclass(frozen=True)
class Settings(mlp.Settings):
    checkpoint: str = "facebook/dinov2-small"
    revision: str | None = None
    sha256: str | None = None
    resolution: Annotated[int, msgspec.Meta(ge=1, le=images.LARGEST_SIDE)] = 224


@functools.lru_cache(maxsize=8)  # Every call of an estimator asks for its backbone again.
def load(settings: Settings) -> Backbone:
    """Opens a local folder of that name or else downloads the checkpoint from the hub."""
    folder, settings = _locate(settings)
    architecture, weights, sha256 = _read(folder)
    if settings.sha256 not in (None, sha256):
        raise UserError(f"The weights in {settings.checkpoint} differ from those of model.sha256.")
    side, patch = settings.resolution, architecture.patch_size
    if side % patch:
        raise UserError(f"model.resolution={side} must be a multiple of the patch size, {patch}.")
    params = jax.device_put(vit.convert(weights, side // patch))

    def embed(pixels: np.ndarray) -> np.ndarray:
        def some(start: int) -> np.ndarray:
            block = images.conform(pixels[start : start + _ROWS], (side, side, 3))
            padded = np.resize(block, (1 if len(block) == 1 else _ROWS, side, side, 3))
            return np.asarray(_features(architecture, params, padded))[: len(block)]

        return np.concatenate([some(start) for start in range(0, len(pixels), _ROWS)])

    pinned = dataclasses.replace(settings, sha256=sha256)
    return Backbone(embed, architecture.hidden_size, side, [sha256, side], pinned)


@functools.partial(jax.jit, static_argnums=0)
def _features(architecture: vit.Architecture, params: Tree, pixels: Array) -> Array:
    standardized = (as_float(pixels) - _MEAN) / _DEVIATION
    return vit.ViT(architecture).apply({"params": params}, standardized)  # type: ignore[return-value]


def _locate(settings: Settings) -> tuple[Path, Settings]:
    """The checkpoint's folder, and settings that find the same one from anywhere."""
    if (folder := Path(settings.checkpoint).expanduser()).is_dir():
        return folder, dataclasses.replace(settings, checkpoint=str(folder.resolve()))
    import huggingface_hub

    try:
        revision = settings.revision
        for name in _FILES:
            file = huggingface_hub.hf_hub_download(settings.checkpoint, name, revision=revision)
            folder = Path(file).parent
            revision = folder.name  # The hub's cache has a folder for each commit.
    except Exception as error:  # The hub's client raises many kinds.
        raise UserError(
            f"{settings.checkpoint} is no folder, and could not be downloaded: {first_line(error)}"
            f"\nSet model.checkpoint to a folder with its {' and '.join(_FILES)}."
        ) from None
    return folder, dataclasses.replace(settings, revision=revision)


def _read(folder: Path) -> tuple[vit.Architecture, dict[str, np.ndarray], str]:
    import safetensors.numpy

    try:
        description = json.loads((folder / _FILES[0]).read_text())
        if (kind := description.get("model_type")) != "dinov2":
            raise ValueError(f"its model_type is {kind!r}")
        with (folder / _FILES[1]).open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        weights = safetensors.numpy.load_file(folder / _FILES[1])
        return msgspec.convert(description, vit.Architecture), weights, sha256
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise UserError(f"Cannot read {folder} as a DINOv2 checkpoint: {error}") from None
