"""Images or vectors in an `.npz` file, with or without a test split."""

import contextlib
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from protojax import paths
from protojax.data import arrays, cache, images, labels
from protojax.data.dataset import Dataset, Label, Split, hold_out
from protojax.errors import UserError, naming

_LAYOUTS = (("_train", "_test"), ("_train", "_val"), ("_train",), ("",))


def load(path: Path, sizing: images.Sizing) -> Dataset:
    path = path.resolve()
    with contextlib.ExitStack() as stack:

        def decode() -> cache.Decoding:
            # Unpacked, even a compressed array can be mapped and need not fit in memory.
            scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=paths.cache() / "data"))
            return _decode(path, _unpack(path, Path(scratch)), sizing)

        return cache.load([str(path), sizing], lambda: cache.file_stamp(path), decode)


def _unpack(path: Path, folder: Path) -> dict[str, np.ndarray]:
    """The arrays of the first layout that the file has."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.lower().removesuffix(".npy"): name for name in archive.namelist()}
            suffixes = {name[1:] for name in members if name[0] in "xy"}
            layout = next((each for each in _LAYOUTS if each[-1] in suffixes), ("",))
            keys = [f"{part}{suffix}" for suffix in layout for part in "xy"]
            if missing := [key for key in keys if key not in members]:
                raise UserError(
                    f"{path} has no array {missing[0]}, only: {', '.join(members)}. "
                    "It needs x_train, y_train, x_test and y_test, or else x and y."
                )
            keys += ["class_names"] * ("class_names" in members)
            files = {key: archive.extract(members[key], folder) for key in keys}
    except (zipfile.BadZipFile, zlib.error, EOFError, PermissionError) as error:
        raise UserError(f"Cannot read {path} as an .npz file: {error}.") from None

    def mapped(key: str) -> np.ndarray:
        try:
            return np.load(files[key], mmap_mode="r")
        except ValueError as error:
            hint = "Save it as numbers or with .astype(str): pickled objects are not opened."
            raise UserError(f"Cannot read {key} in {path}: {error} {hint}") from None

    return {key: mapped(key) for key in files}


def _decode(path: Path, file: dict[str, np.ndarray], sizing: images.Sizing) -> cache.Decoding:
    suffixes, ys = [key[1:] for key in file if key.startswith("x")], []
    for suffix in suffixes:
        with naming(f"{path}, x{suffix}"):
            arrays.input_shape(file[f"x{suffix}"], sizing)
        with naming(f"{path}, y{suffix}"):
            ys.append(labels.checked(file[f"y{suffix}"], len(file[f"x{suffix}"])))
    shape = arrays.input_shape(file[f"x{suffixes[0]}"], sizing)
    classes, train_labels = np.unique(ys[0], return_inverse=True)
    with naming(f"{path}, class_names"):
        names = _class_names(classes, file.get("class_names"))

    def split(suffix: str, rows: np.ndarray, positions: np.ndarray) -> Iterator[Split]:
        with naming(f"{path}, x{suffix}"):
            for block in arrays.blocks(file[f"x{suffix}"], rows, shape):
                yield Split(block, positions[rows[: len(block)]])
                rows = rows[len(block) :]

    if len(suffixes) == 1:
        kept, held = hold_out(train_labels, cache.HELD_OUT_SHARE)
        test = split(suffixes[0], held, train_labels) if len(held) else None
        return cache.Decoding(split(suffixes[0], kept, train_labels), test, names, held_out=True)

    if not (known := np.isin(ys[1], classes)).all():
        row = np.argmin(known)
        raise UserError(
            f"{path}, y{suffixes[1]}: Row {row} has the class {ys[1][row].item()!r}, "
            "which y_train lacks."
        )
    train = split(suffixes[0], np.arange(len(ys[0])), train_labels)
    test = split(suffixes[1], np.arange(len(ys[1])), np.searchsorted(classes, ys[1]))
    return cache.Decoding(train, test, names)


def _class_names(classes: np.ndarray, names: np.ndarray | None) -> list[Label]:
    if names is None or classes.dtype.kind == "U":
        return classes.tolist()
    if names.ndim != 1 or classes[0] < 0 or classes[-1] >= len(names):
        raise UserError(f"It needs one name for each label from 0 to {classes[-1]}.")
    chosen = labels.checked(names, len(names))[classes.astype(int)].tolist()
    if len(set(chosen)) < len(chosen):
        raise UserError("Two classes have the same name.")
    return chosen
