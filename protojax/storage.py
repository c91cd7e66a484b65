"""The file that holds a learner: an `.npz` of its state's arrays and a JSON header."""

import functools
import json
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from protojax import config, paths
from protojax.data.dataset import Label
from protojax.errors import UserError, writing
from protojax.learner import Learner, Spec, Tree

FORMAT_VERSION = 1


class Stored(NamedTuple):
    config: config.Checked
    spec: Spec
    class_names: tuple[Label | None, ...]  # By place in the state. None: the class was removed.
    state: Tree
    image_shape: tuple[int, ...] | None = None  # What images are resized to. None for vectors.
    column_names: tuple[str, ...] | None = None
    closed: Tree = None  # In the middle of a task: the state that ending it now would give.

    def learner(self) -> Learner:
        return self.config.learner(self.spec)


def settled(model: Stored) -> Stored:
    """After the learner has learned from, and erased, any samples that only wait."""
    return model._replace(state=_settler(model.config, model.spec)(model.state))


def save(path: str | Path, model: Stored) -> None:
    model = settled(model)
    header = {
        "format_version": FORMAT_VERSION,
        "config": model.config.to_dict(),
        "spec": {**model.spec._asdict(), "dtype": np.dtype(model.spec.dtype).name},
        "class_names": model.class_names,
        "image_shape": model.image_shape,
        "column_names": model.column_names,
        "task_is_open": model.closed is not None,
    }
    arrays = to_arrays({"state": model.state, "closed": model.closed})
    with writing(path), paths.replacing(Path(path)) as file:
        np.savez(file, allow_pickle=False, header=json.dumps(header), **arrays)


def load(path: str | Path) -> Stored:
    """Opens what `save` wrote. Nothing in the file is executed."""
    try:
        with Path(path).open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise ValueError("it is cut short, or another kind of file.")
            file.seek(0)
            return _read(np.load(file, allow_pickle=False))
    except (OSError, EOFError, ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
        raise UserError(f"Cannot open {path} as a protojax model: {error}") from None


def check_version(header: Mapping[str, Any], newest: int, name: object = "It") -> None:
    if (version := header["format_version"]) > newest:
        raise UserError(f"{name} has the format {version}, which needs a newer protojax.")


def to_arrays(tree: Tree) -> dict[str, np.ndarray]:
    """A pytree's leaves by name."""
    return {
        _name(where): np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
        for where, leaf in jax.tree.leaves_with_path(tree)
    }


def from_arrays(arrays: Mapping[str, np.ndarray], shapes: Tree) -> Tree:
    def restore(where: Any, like: jax.ShapeDtypeStruct) -> jax.Array:
        stored = jnp.array(arrays[_name(where)]) if like.size else jnp.zeros_like(like)
        array = jax.random.wrap_key_data(stored) if _is_key(like) else stored
        if array.shape != like.shape:
            raise ValueError(f"{_name(where)} has the shape {array.shape}, not {like.shape}.")
        return array

    return jax.tree.map_with_path(restore, shapes)


def _read(file: Mapping[str, np.ndarray]) -> Stored:
    header = json.loads(str(file["header"]))
    check_version(header, FORMAT_VERSION)
    dotted, spec = config.as_stored(config.flatten(header["config"])), Spec(**header["spec"])
    checked = config.check(traverse_util.unflatten_dict(dotted, sep="."))
    spec = spec._replace(input_shape=tuple(spec.input_shape), dtype=np.dtype(spec.dtype))
    shapes = jax.eval_shape(checked.learner(spec).init, jax.random.key(0))
    states = {"state": shapes, "closed": shapes if header["task_is_open"] else None}
    names = ("class_names", "image_shape", "column_names")
    fields: dict[str, Any] = {name: header[name] and tuple(header[name]) for name in names}
    return Stored(checked, spec, **fields, **from_arrays(file, states))


@functools.lru_cache(maxsize=4)  # The seeds of a run share one compilation.
def _settler(checked: config.Checked, spec: Spec) -> Callable[[Tree], Tree]:
    settle = checked.learner(spec).settle
    return jax.jit(settle) if settle else lambda state: state


def _name(where: Any) -> str:
    return jax.tree_util.keystr(where, simple=True, separator="/")


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
