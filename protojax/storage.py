"""The file that holds a learner: an `.npz` of its state's arrays and a JSON header."""

import contextlib
import functools
import json
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from protojax import config
from protojax.errors import UserError
from protojax.learner import Learner, Spec, Tree

FORMAT_VERSION = 1


class Stored(NamedTuple):
    config: config.Checked
    spec: Spec
    class_names: tuple[str, ...]
    state: Tree

    def learner(self) -> Learner:
        return self.config.learner(self.spec)


def save(path: str | Path, model: Stored) -> None:
    """Writes the learner, after it has learned from and erased any samples that only wait."""
    settle = _settler(model.config, model.spec)
    header = {
        "format_version": FORMAT_VERSION,
        "config": model.config.to_dict(),
        "spec": {**model.spec._asdict(), "dtype": np.dtype(model.spec.dtype).name},
        "class_names": model.class_names,
    }
    arrays: dict[str, Any] = {
        _name(where): jax.random.key_data(leaf) if _is_key(leaf) else leaf
        for where, leaf in jax.tree.leaves_with_path(settle(model.state))
    }
    with replacing(Path(path)) as file:
        np.savez(file, header=json.dumps(header), **arrays)


def load(path: str | Path) -> Stored:
    """Opens what `save` wrote. Nothing in the file is executed."""
    try:
        with np.load(path, allow_pickle=False) as file:
            return _read(file)
    except (OSError, EOFError, ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
        raise UserError(f"Cannot open {path} as a protojax model: {error}") from None


def _read(file: Mapping[str, np.ndarray]) -> Stored:
    header = json.loads(str(file["header"]))
    if header["format_version"] > FORMAT_VERSION:
        raise ValueError(f"its format, {header['format_version']}, needs a newer protojax.")

    def restore(where: Any, like: jax.ShapeDtypeStruct) -> jax.Array:
        stored = jnp.asarray(file[_name(where)])
        array = jax.random.wrap_key_data(stored) if _is_key(like) else stored
        if array.shape != like.shape:
            raise ValueError(f"{_name(where)} has the shape {array.shape}, not {like.shape}.")
        return array

    spec = Spec(**{**header["spec"], "input_shape": tuple(header["spec"]["input_shape"])})
    model = Stored(config.check(header["config"]), spec, tuple(header["class_names"]), None)
    shapes = jax.eval_shape(model.learner().init, jax.random.key(0))
    return model._replace(state=jax.tree.map_with_path(restore, shapes))


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@functools.lru_cache(maxsize=1)  # The seeds of a run share one compilation.
def _settler(checked: config.Checked, spec: Spec) -> Callable[[Tree], Tree]:
    settle = checked.learner(spec).settle
    return jax.jit(settle) if settle else lambda state: state


def _name(where: Any) -> str:
    return "state/" + jax.tree_util.keystr(where, simple=True, separator="/")


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
