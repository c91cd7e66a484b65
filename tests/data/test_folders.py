import os
import shutil
import unicodedata
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from protojax import paths
from protojax.data import images, sources
from protojax.errors import UserError

RAMP = np.linspace(0, 255, 48).astype(np.uint8)
GRAY = Image.fromarray(RAMP[:, None] // 2 + RAMP // 4)
COLOUR = Image.merge("RGB", [GRAY, GRAY.rotate(90), GRAY.rotate(180)])


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return COLOUR.rotate(90), {"exif": exif, "quality": 98}


def half_transparent():
    hidden, clean = COLOUR.convert("RGBA"), COLOUR.copy()
    hidden.paste((9, 9, 9, 0), (0, 0, 20, 48))
    clean.paste("white", (0, 0, 20, 48))
    return hidden, {}, clean


def framed():
    wide = COLOUR.resize((100, 48))
    wide.paste(COLOUR, (26, 0))
    return wide, {}


PHOTOS = {
    "turned.JPG": (*turned(), COLOUR),
    "turned.png": (*turned(), COLOUR),
    "large.jpeg": (COLOUR.resize((960, 960)), {"quality": 98}, COLOUR),
    "wide.png": (*framed(), COLOUR),
    "lossless.WebP": (COLOUR, {"lossless": True}, COLOUR),
    "print.jpg": (COLOUR.convert("CMYK"), {"quality": 98}, COLOUR),
    "palette.png": (GRAY.convert("P"), {}, GRAY),
    "gray_alpha.png": (GRAY.convert("LA"), {}, GRAY),
    "deep.png": (Image.fromarray(np.asarray(GRAY).astype(np.uint16) * 257), {}, GRAY),
    "float.tiff": (Image.fromarray(np.asarray(GRAY).astype("f") / 255), {}, GRAY),
    "cut_out.png": half_transparent(),
}


@pytest.mark.parametrize("name", PHOTOS)
def test_a_photo_as_people_have_it_equals_a_clean_one(name, tmp_path):
    image, options, clean = PHOTOS[name]
    image.save(tmp_path / name, **options)
    ((got, expected),) = images.decode([tmp_path / name, clean.convert("RGB")], (16, 16, 3))
    assert np.abs(got.astype(int) - expected).mean() < 1.5


@pytest.mark.parametrize(
    ("sizes", "shape"),
    [
        ([(20, 30)] * 2, (30, 20, 3)),
        ([(32, 32), (90, 32), (70, 70)], (32, 32, 3)),
        ([(640, 480)], (64, 64, 3)),
    ],
)
def test_the_size_that_pictures_get(sizes, shape):
    assert images.Sizing().of_pictures([Image.new("L", size) for size in sizes]) == shape


@pytest.mark.parametrize("test", ["test", "Val"])
def test_splits_names_and_stray_files(test, tmp_path, photos, digits):
    composed = {"crème brûlée": 0, "train": 1}
    photos(tmp_path / "train", {unicodedata.normalize("NFD", k): v for k, v in composed.items()})
    photos(tmp_path / test, composed, digits.test, 5)
    for stray in (".DS_Store", "train/Thumbs.db", "train/train/._1.png", "train/train/notes.TXT"):
        (tmp_path / stray).write_text("junk")
    (tmp_path / "__MACOSX").mkdir()
    data = sources.load(str(tmp_path))
    assert (data.class_names, data.held_out) == (tuple(composed), False)
    assert np.bincount(data.train.labels).tolist() == [25, 25]
    assert_allclose(data.test.inputs[5:, ..., :1], digits.test.inputs[digits.test.labels == 1][:5])


def test_with_no_split_a_fifth_of_each_class_is_held_out_and_the_run_says_so(tmp_path, photos, cli):
    root = photos(tmp_path / "2024", {"car": 0, "train": 1, "test": 2})
    status, printed = cli(
        "--config=cope_digits", "--config.data.source=2024", "--config.data.tasks=1"
    )
    assert (status, "held out" in printed.out) == (0, True)
    train, test, *_ = sources.load(str(root))
    assert np.bincount(test.labels).tolist() == [5, 5, 5]
    assert len({row.tobytes() for row in (*train.inputs, *test.inputs)}) == 75


def test_the_cache_serves_until_a_file_changes(tmp_path, photos):
    root = photos(tmp_path / "set", {"a": 0, "b": 1})
    first = sources.load(str(root)).fingerprint
    with mock.patch.object(images, "decode", side_effect=AssertionError):
        assert sources.load(str(root)).fingerprint == first
    before = (root / "a/0.png").stat()
    shutil.copy(root / "b/0.png", root / "a/0.png")
    os.utime(root / "a/0.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert sources.load(str(root)).fingerprint != first
    (root / "b").rename(root / "c")
    assert sources.load(str(root)).class_names == ("a", "c")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda r: (r / "train/a/9.png").write_bytes((r / "train/a/8.png").read_bytes()[:60]),
            "9.png",
        ),
        (lambda r: (r / "test/b/new.HEIC").write_text("?"), "new.HEIC: it is damaged, or none of"),
        (lambda r: (r / "train/c").mkdir(), "train/c is an empty class"),
        (lambda r: (r / "train/a/0.png").rename(r / "train/0.png"), "0.png"),
        (lambda r: (r / "test/a").rename(r / "test/A"), "test/A holds a class that has no"),
        (lambda r: (r / "train/a").rename(r / "a"), "is no split"),
        (lambda r: (r / "train/a/x.png").symlink_to(r / "gone"), "x.png"),
        (lambda r: [(r / s).rename(r / f"seg_{s}") for s in ("train", "test")], "look like splits"),
        (shutil.rmtree, "There is no file or folder"),
    ],
)
def test_a_broken_set_is_named(damage, message, tmp_path, photos):
    for split in ("train", "test"):
        photos(tmp_path / "set" / split, {"a": 0, "b": 1}, count=10)
    damage(tmp_path / "set")
    with pytest.raises(UserError, match=message):
        sources.load(str(tmp_path / "set"))


def test_a_class_may_have_the_name_of_a_stray_file(tmp_path, photos):
    (photos(tmp_path, {"license": 0, "passport": 1}) / "passport/README").write_text("junk")
    assert sources.load(str(tmp_path)).class_names == ("license", "passport")


def test_a_folder_named_like_a_benchmark_is_not_mistaken_for_it(tmp_path, photos, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "digits").mkdir()
    assert len(sources.load("digits").class_names) == 10
    photos(tmp_path / "digits", {"a": 0, "b": 1})
    with pytest.raises(UserError, match="names both"):
        sources.load("digits")
    assert sources.load("./digits").class_names == ("a", "b")


@pytest.mark.parametrize("name", ["train_inputs", "test_labels.npy", "index.json"])
def test_a_cache_that_is_cut_short_is_made_again(name, tmp_path, photos, monkeypatch):
    monkeypatch.setenv("PROTOJAX_CACHE_DIR", str(tmp_path / "cache"))
    root = str(photos(tmp_path / "set", {"a": 0, "b": 1}))
    expected = [np.array(part) for split in sources.load(root)[:2] for part in split]
    os.truncate(next(paths.cache().rglob(name)), 20)
    np.testing.assert_equal([part for split in sources.load(root)[:2] for part in split], expected)
