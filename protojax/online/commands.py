"""`protojax learn` and `protojax predict`."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from protojax import paths
from protojax.data import cache, folders, images
from protojax.errors import UserError, writing
from protojax.estimator import OnlineClassifier
from protojax.online import inputs, settings
from protojax.reporting.progress import counter
from protojax.reporting.text import aligned, printable

_ROWS_A_CALL = 200


def learn(
    path: Path,
    folder: Path,
    test_folder: Path | None,
    choices: dict[str, Any],
    checkpoint: str | None,
) -> None:
    """Teaches the model at `path`, which is made with `choices` if it does not exist yet."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name the model's file first, and then the images.")
    train, test = folders.scan(folder)
    if test_folder:
        test = next(each for each in reversed(folders.scan(test_folder)) if each)
    with writing(path), _lock(path):
        model, shape = _open(path, choices, train.paths, checkpoint)
        is_new = not path.exists()
        if not is_new and model.classes_.dtype.kind != "U":
            train, test = _numbered(train), test and _numbered(test)
        order = np.random.default_rng(0).permutation(len(train.paths))
        pixels = _decoded([train.paths[row] for row in order], shape)
        labels = np.array(train.classes)[order]
        test_pixels = test and _decoded(test.paths, shape)
        before = None if is_new or not test else _hits(model, test_pixels, test.classes)

        with counter(len(labels), "image") as add:
            for start in range(0, len(labels), _ROWS_A_CALL):
                some = slice(start, start + _ROWS_A_CALL)
                model.partial_fit(pixels[some], labels[some])
                add(len(labels[some]))
        model.end_task().save(path)

    taught, known = len(set(train.classes)), len(model.classes_)
    print(f"Learned {len(labels):,} images of {taught} classes. {path} now knows {known}.")
    if test:
        print(_comparison(test.classes, before, _hits(model, test_pixels, test.classes)))


def predict(path: Path, sources: Sequence[Path], checkpoint: str | None) -> None:
    model, files = OnlineClassifier.load(path, checkpoint=checkpoint), folders.find_images(sources)
    if not files:
        raise UserError(f"There are no images in {', '.join(map(str, sources))}.")
    for start in range(0, len(files), _ROWS_A_CALL):
        some = files[start : start + _ROWS_A_CALL]
        for file, row in zip(some, model.predict_proba(some), strict=True):
            print(f"{printable(file)}\t{printable(model.classes_[row.argmax()])}\t{row.max():.4f}")


def _lock(path: Path) -> filelock.BaseFileLock:
    """A second `learn` waits, so that neither's classes are lost."""
    if not (path := path.resolve()).parent.is_dir():
        raise UserError(f"There is no folder {path.parent}.")
    return filelock.FileLock(path.with_name(f".{path.name}.lock"))


def _open(
    path: Path, choices: dict[str, Any], files: list[Path], checkpoint: str | None
) -> tuple[OnlineClassifier, images.Shape]:
    if not path.exists():
        if checkpoint:
            raise UserError("For a new model, write --config.model.checkpoint=FOLDER.")
        model = OnlineClassifier(**choices)
        config = settings.to_config(
            model.method, model.model, model.image_size, model.settings or {}, 0
        )
        return model, inputs.image_shape(list(files), model.image_size, config.backbone())
    model = OnlineClassifier.load(path, checkpoint=checkpoint)
    if not model.image_shape_:
        raise UserError(f"{path} is a model of vectors, and cannot learn from images.")
    if conflicts := settings.conflicts(model.get_params(), choices):
        raise UserError(f"{path} was made with {conflicts[0]}. That cannot change.")
    return model, model.image_shape_


def _numbered(files: folders.Files) -> Any:
    """For a model whose labels are numbers."""
    if named := [name for name in files.classes if not name.removeprefix("-").isdecimal()]:
        raise UserError(f"This model's classes are numbers, so it cannot take {named[0]!r}.")
    return files._replace(classes=[int(name) for name in files.classes])  # type: ignore[misc]


def _decoded(files: list[Path], shape: images.Shape) -> np.ndarray:
    """On disk, in a file with no name: no copy of the images outlives the process."""
    with writing(folder := paths.cache()):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            return cache.spill(images.decode(files, shape), file)


def _hits(model: OnlineClassifier, pixels: Any, classes: list[str]) -> np.ndarray:
    """Whether each image is classified rightly; NaN if the model does not know its class."""
    return np.where(np.isin(classes, model.classes_), model.predict(pixels) == classes, np.nan)


def _comparison(classes: list[str], before: np.ndarray | None, after: np.ndarray) -> str:
    def cells(rows: np.ndarray) -> Iterator[str]:
        yield str(rows.sum())
        for hits in (before, after):
            unknown = hits is None or np.isnan(hits[rows]).all()
            yield "-" if unknown else f"{np.nan_to_num(hits[rows]).mean():.1%}"  # type: ignore[index]

    labels = np.array(classes)
    rows = [[printable(name), *cells(labels == name)] for name in np.unique(labels)]
    return aligned(
        [["class", "images", "before", "after"], *rows, ["all", *cells(labels == labels)]]
    )
