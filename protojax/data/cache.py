"""Decoded data sets on disk. A source is decoded once, and then mapped into memory."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import filelock
import numpy as np

from protojax import paths
from protojax.data.dataset import Dataset, Label, Split
from protojax.errors import UserError

HELD_OUT_SHARE = 0.2

_LAYOUT_VERSION = 2


class Decoding(NamedTuple):
    """A source's splits, as blocks of rows that are read only when asked for."""

    train: Iterable[Split]
    test: Iterable[Split] | None
    class_names: Sequence[Label]
    held_out: bool = False


def load(name: Any, stamp: Callable[[], Any], decode: Callable[[], Decoding]) -> Dataset:
    """Maps the cached copy of a source, and first decodes it if that is missing, cut or stale.

    Args:
        name: Tells this source and its preprocessing from all others.
        stamp: Returns something that changes when the source's files do.
        decode: Opens the source.
    """
    with entry("data", name) as folder:
        with contextlib.suppress(FileNotFoundError, EOFError, ValueError):
            return _read(folder / digest(stamp()))
        decoding = decode()
        shutil.rmtree(folder, ignore_errors=True)
        _write(decoding, fresh := folder / digest(stamp()))  # Opening a source may download it.
        return _read(fresh)


@contextlib.contextmanager
def entry(kind: str, name: Any) -> Iterator[Path]:
    """A path in the cache, which no other process uses meanwhile."""
    path = paths.cache() / kind / digest([_LAYOUT_VERSION, name])
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # The data may be private.
        with filelock.FileLock(path.with_suffix(".lock")):
            yield path
    except OSError as error:
        raise UserError(f"Cannot cache data: {error}. Set PROTOJAX_CACHE_DIR elsewhere.") from None


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]


def file_stamp(path: Path) -> list[Any]:
    """The change time notices a copy that keeps the size and the modification time."""
    status = path.stat()
    return [str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def spill(blocks: Iterable[np.ndarray], file: IO[bytes]) -> np.ndarray:
    """Writes the blocks one after another, and maps them as one array."""
    rows = 0
    for block in blocks:
        file.write(block.tobytes())
        rows += len(block)
    file.flush()
    return np.memmap(file, block.dtype, "r", shape=(rows, *block.shape[1:]))


def _write(decoding: Decoding, folder: Path) -> None:
    contents = hashlib.sha256(json.dumps(decoding.class_names).encode())

    def write(role: str, blocks: Iterable[Split]) -> dict[str, Any]:
        labels = []

        def inputs() -> Iterator[np.ndarray]:
            for block in blocks:
                labels.append(block.labels.astype(np.int32))
                contents.update(block.inputs.tobytes())
                yield block.inputs

        with (folder / f"{role}_inputs").open("w+b") as raw:
            array = spill(inputs(), raw)
            os.fsync(raw.fileno())
        with paths.replacing(folder / f"{role}_labels.npy") as file:
            np.save(file, all_labels := np.concatenate(labels))
        contents.update(all_labels.tobytes())
        return {"shape": array.shape, "dtype": array.dtype.name}

    folder.mkdir(parents=True)
    try:
        splits = {"train": decoding.train, "test": decoding.test}
        index = {
            "splits": {role: write(role, each) for role, each in splits.items() if each},
            "class_names": decoding.class_names,
            "fingerprint": contents.hexdigest()[:24],
            "held_out": decoding.held_out,
        }
        with paths.replacing(folder / "index.json") as file:
            file.write(json.dumps(index).encode())
    except BaseException:
        shutil.rmtree(folder)
        raise


def _read(folder: Path) -> Dataset:
    index = json.loads((folder / "index.json").read_text())
    splits = {
        role: Split(
            np.memmap(folder / f"{role}_inputs", each["dtype"], "r", shape=tuple(each["shape"])),
            np.load(folder / f"{role}_labels.npy"),
        )
        for role, each in index["splits"].items()
    }
    names = tuple(index["class_names"])
    return Dataset(
        splits["train"], splits.get("test"), names, index["fingerprint"], index["held_out"]
    )
