import shutil

import pytest

from protojax import OnlineClassifier

FEW_FILTERS = "--config.method.first_filters=8", "--config.method.second_filters=16"


@pytest.fixture
def model(cli, photos, tmp_path):
    status, printed = cli(
        "learn", "m", photos(tmp_path / "old", {"nil": 0, "one": 1}), *FEW_FILTERS
    )
    assert (status, printed.out) == (0, "Learned 50 images of 2 classes. m now knows 2.\n")
    shutil.rmtree(tmp_path / "old")
    return tmp_path / "m"


def test_a_class_is_added_without_the_old_photos(model, cli, photos, tmp_path, digits):
    photos(tmp_path / "new", {"a\tseven": 7})
    photos(tmp_path / "test", {"nil": 0, "one": 1, "a\tseven": 7}, digits.test, 5)
    status, printed = cli("learn", "m", "new", "--test", "test")
    assert status == 0
    assert [line.split() for line in printed.out.splitlines()[1:]] == [
        ["class", "images", "before", "after"],
        ["a\\tseven", "5", "-", "80.0%"],
        ["nil", "5", "100.0%", "100.0%"],
        ["one", "5", "100.0%", "100.0%"],
        ["all", "15", "66.7%", "93.3%"],
    ]
    status, printed = cli("predict", "m", "test/one/3.png", "test/a\tseven")
    lines = [line.split("\t") for line in printed.out.splitlines()]
    assert [line[:2] for line in lines[:2]] == [
        ["test/one/3.png", "one"],
        ["test/a\\tseven/0.png", "a\\tseven"],
    ]
    assert all(0.5 < float(line[2]) <= 1 for line in lines)
    assert len(lines) == 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["learn", "m", "broken"], "broken/two/bad.png"),
        (["learn", "m", "new", "--test=broken"], "bad.png"),
        (["learn", "m", "new", "--method=cope"], "made with method=wisp"),
        (["learn", "m", "new", "--config.method.first_filters=9"], "first_filters=8"),
        (["learn", "new", "m"], "new is a folder"),
        (["learn", "new/two/0.png", "new"], "as a protojax model"),
        (["learn", "m", "absent"], "absent"),
        (["predict", "m", "broken"], "bad.png"),
        (["predict", "absent", "new"], "absent"),
    ],
)
def test_a_mistake_leaves_every_file_as_it_was(model, cli, photos, tmp_path, arguments, message):
    photos(tmp_path / "new", {"two": 2})
    (photos(tmp_path / "broken", {"two": 2}) / "two/bad.png").write_text("?")
    before = {path: path.read_bytes() for path in (model, tmp_path / "new/two/0.png")}
    status, printed = cli(*arguments)
    assert (status, message in printed.err) == (2, True), printed.err
    assert before == {path: path.read_bytes() for path in before}


def test_learning_leaves_no_copy_of_the_photos(cli, photos, tmp_path, monkeypatch):
    monkeypatch.setenv("PROTOJAX_CACHE_DIR", str(tmp_path / "cache"))
    assert cli("learn", "m", photos(tmp_path / "set", {"a": 0, "b": 1}), *FEW_FILTERS)[0] == 0
    assert list((tmp_path / "cache").iterdir()) == []
    assert OnlineClassifier.load("m").image_shape_ == (8, 8, 3)
