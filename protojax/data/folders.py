"""Image files in one folder a class, with or without `train/` and `test/` above those."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from protojax.data import cache, images
from protojax.data.dataset import Dataset, Split, hold_out
from protojax.errors import UserError

_TRAIN = ("train", "training")
_TEST = ("test", "testing", "val", "valid", "validation")

# Any other file must be an image, so that no photo is left out unnoticed.
_SYSTEM_FOLDERS = ("__macosx", "@eadir", "$recycle.bin")
_NOT_IMAGES = (
    *("icon\r", "license", "readme"),
    *(".aae", ".csv", ".db", ".html", ".ini", ".json", ".lnk", ".log", ".md", ".mov"),
    *(".mp4", ".pdf", ".txt", ".url", ".xml", ".xmp", ".yaml", ".zip"),
)


class Files(NamedTuple):
    paths: list[Path]
    classes: list[str]  # Of each file.


def load(root: Path, sizing: images.Sizing) -> Dataset:
    root = root.resolve()
    train, test = scan(root)
    names = sorted(set(train.classes))
    if test and (strangers := sorted(set(test.classes) - set(names))):
        folder = test.paths[test.classes.index(strangers[0])].parent
        raise UserError(f"{folder} holds a class that has no training folder.")
    paths = train.paths + (test.paths if test else [])
    labels = np.searchsorted(names, train.classes + (test.classes if test else []))

    def decode() -> cache.Decoding:
        shape = sizing.of_pictures(train.paths)

        def split(rows: np.ndarray) -> Iterator[Split]:
            for block in images.decode([paths[row] for row in rows], shape):
                yield Split(block, labels[rows[: len(block)]])
                rows = rows[len(block) :]

        if test:
            kept, held = np.split(np.arange(len(paths)), [len(train.paths)])
        else:
            kept, held = hold_out(labels, cache.HELD_OUT_SHARE)
        return cache.Decoding(split(kept), split(held) if len(held) else None, names, not test)

    stamps = [cache.file_stamp(path) for path in paths]
    return cache.load([str(root), sizing], lambda: stamps, decode)


def scan(root: Path) -> tuple[Files, Files | None]:
    """The training files, and the test files if there is a folder for them."""
    folders = {path.name.lower(): path for path in _entries(root) if path.is_dir()}
    train, test = (
        next((folders[name] for name in names if name in folders), None)
        for names in (_TRAIN, _TEST)
    )
    others = [path for name, path in folders.items() if name not in _TRAIN + _TEST]
    # A class may be called "train" too, but then its folder holds images.
    if not train or not any(map(Path.is_dir, _entries(train))) or (others and _loose_images(train)):
        _refuse_splits_by_other_names(list(folders.values()))
        return scan_classes(root), None
    if others:
        raise UserError(
            f"{others[0]} is beside the split {train.name}/, but is no split itself. "
            f"If it is a class, move it into {train.name}/."
        )
    return scan_classes(train), scan_classes(test) if test else None


def scan_classes(folder: str | Path) -> Files:
    """The images in a folder of class folders, and their classes: an estimator's `x` and `y`."""
    root = Path(folder)
    files, layout = Files([], []), "Put the images of each class in a folder with its name."
    if loose := _loose_images(root):
        raise UserError(f"{loose[0]} has no class. {layout}")
    for each in filter(Path.is_dir, _entries(root)):
        if not (paths := find_images([each])):
            raise UserError(f"{each} is an empty class. Add images to it, or remove it.")
        files.paths.extend(paths)
        # macOS stores an accent apart from its letter.
        files.classes.extend([unicodedata.normalize("NFC", each.name)] * len(paths))
    if not files.paths:
        raise UserError(f"{root} has no class folders. {layout}")
    return files


def find_images(paths: Sequence[Path], above: tuple[Path, ...] = ()) -> list[Path]:
    """Those files, and the images at any depth in those folders."""
    found = []
    for path in paths:
        if not path.exists():
            raise UserError(f"There is no file or folder {path}.")
        if not path.is_dir():
            found.append(path)
        elif (real := path.resolve()) not in above:  # A link may lead back up.
            found += find_images(_entries(path), (*above, real))
    return found


def is_image(path: Path) -> bool:
    named_so = Image.registered_extensions().get(path.suffix.lower()) in images.FORMATS
    return named_so and path.is_file()


def _refuse_splits_by_other_names(folders: list[Path]) -> None:
    """Such as `seg_train/` and `seg_test/`, which would pass for two classes."""

    def named(words: tuple[str, ...]) -> list[Path]:
        found = [each for each in folders if {*re.split("[^a-z]", each.name.lower())} & {*words}]
        return [each for each in found if _entries(each) and not _loose_images(each)]

    if (trains := named(_TRAIN)) and (tests := named(_TEST)):
        raise UserError(
            f"{trains[0]} and {tests[0]} look like splits. If they are, name them train and test. "
            "If they are classes, put their images directly in them."
        )


def _entries(folder: Path) -> list[Path]:
    def wanted(path: Path) -> bool:
        name = path.name.lower()
        stray = name.startswith(".") or name in _SYSTEM_FOLDERS
        return not stray and (not name.endswith(_NOT_IMAGES) or path.is_dir())

    try:
        return sorted(filter(wanted, folder.iterdir()), key=lambda path: path.name)
    except OSError as error:
        raise UserError(f"Cannot read the folder {folder}: {error.strerror}.") from None


def _loose_images(folder: Path) -> list[Path]:
    return list(filter(is_image, _entries(folder)))
