"""DINOv2's vision transformer (Oquab et al., 2023), with parameters named as in its checkpoints."""

import dataclasses
import math
from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array, lax

from protojax.learner import Tree

# An accelerator's default would put the features further than 1e-3 from the original's.
_PRECISION = lax.Precision.HIGHEST


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The fields of a checkpoint's config.json that matter."""

    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    patch_size: int
    layer_norm_eps: float = 1e-6
    mlp_ratio: int = 4
    use_swiglu_ffn: bool = False


class Block(nn.Module):
    architecture: Architecture
    class_token_only: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        def norm(name: str, x: Array) -> Array:
            return nn.LayerNorm(self.architecture.layer_norm_eps, name=name)(x)

        def scale(name: str) -> Array:
            return self.param(name, nn.initializers.ones, x.shape[-1])

        outputs = slice(1 if self.class_token_only else None)
        x = x[:, outputs] + scale("layer_scale1") * self.attend(norm("norm1", x), outputs)
        return x + scale("layer_scale2") * self.feed_forward(norm("norm2", x))

    def attend(self, x: Array, outputs: slice) -> Array:
        width, count = x.shape[-1], self.architecture.num_attention_heads

        def heads(name: str, x: Array) -> Array:
            return _dense(name, width, x).reshape(*x.shape[:2], count, -1).swapaxes(1, 2)

        queries = heads("query", x[:, outputs]) / math.sqrt(width // count)
        weights = nn.softmax(jnp.matmul(queries, heads("key", x).mT, precision=_PRECISION))
        mixed = jnp.matmul(weights, heads("value", x), precision=_PRECISION)
        return _dense("dense", width, mixed.swapaxes(1, 2).reshape(len(x), -1, width))

    def feed_forward(self, x: Array) -> Array:
        width, hidden = x.shape[-1], x.shape[-1] * self.architecture.mlp_ratio
        if self.architecture.use_swiglu_ffn:
            hidden = 8 * math.ceil(2 * hidden // 3 / 8)
            gate, values = jnp.split(_dense("weights_in", 2 * hidden, x), 2, axis=-1)
            return _dense("weights_out", width, nn.silu(gate) * values)
        x = _dense("fc1", hidden, x)
        # `nn.gelu` goes through erfc, which is several times slower on a CPU.
        return _dense("fc2", width, x * (0.5 + 0.5 * lax.erf(x * math.sqrt(0.5))))


class ViT(nn.Module):
    """Maps standardised square images to the class token."""

    architecture: Architecture

    @nn.compact
    def __call__(self, images: Array) -> Array:
        patch, width = self.architecture.patch_size, self.architecture.hidden_size
        rows, grid = len(images), images.shape[1] // patch
        patches = images.reshape(rows, grid, patch, grid, -1).swapaxes(2, 3)
        x = _dense("projection", width, patches.reshape(rows, grid**2, -1))
        token = self.param("cls_token", nn.initializers.zeros, (1, 1, width))
        x = jnp.concatenate([jnp.tile(token, (rows, 1, 1)), x], axis=1)
        x += self.param("position_embeddings", nn.initializers.zeros, (1, *x.shape[1:]))
        for left in reversed(range(self.architecture.num_hidden_layers)):
            x = Block(self.architecture, class_token_only=not left)(x)
        return nn.LayerNorm(self.architecture.layer_norm_eps, name="layernorm")(x[:, 0])


def convert(weights: Mapping[str, np.ndarray], grid: int) -> Tree:
    """A `transformers` checkpoint as `ViT`'s parameters, for `grid` × `grid` patches."""
    params = {}
    for name, value in weights.items():
        *path, leaf = name.removeprefix("dinov2.").split(".")
        block = (f"Block_{path[2]}",) if path[0] == "encoder" else ()
        value = value.astype(np.float32)
        if leaf == "lambda1":
            params[*block, path[-1]] = value
        elif leaf == "position_embeddings":
            params[leaf,] = _resized_positions(value, grid)
        elif leaf == "cls_token":
            params[leaf,] = value
        elif leaf == "weight" and value.ndim > 1:
            kernel = value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T
            params[*block, path[-1], "kernel"] = kernel.reshape(-1, len(value))
        elif leaf in ("weight", "bias"):
            params[*block, path[-1], "scale" if leaf == "weight" else leaf] = value
    return traverse_util.unflatten_dict(params)


def _resized_positions(positions: np.ndarray, grid: int) -> np.ndarray:
    _, count, width = positions.shape
    square = positions[0, 1:].reshape(math.isqrt(count - 1), -1, width)
    resized = jax.image.resize(square, (grid, grid, width), "cubic-pytorch", antialias=False)
    return np.concatenate([positions[:, :1], np.reshape(resized, (1, -1, width))], axis=1)


def _dense(name: str, features: int, x: Array) -> Array:
    layer = nn.Dense(features, name=name, precision=_PRECISION)
    return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], features)
