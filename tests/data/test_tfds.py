import os
import socket
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow_datasets as tfds

from protojax.data import sources
from protojax.data.images import Sizing
from protojax.errors import UserError


@pytest.fixture
def store(tmp_path, monkeypatch):
    """An empty TFDS folder, and a function that writes a set of flat gray images into it."""
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)

    def write(version="1.0.0", gray=9, **splits):
        features = {
            "image": tfds.features.Image(shape=(None, None, 3)),
            "label": tfds.features.ClassLabel(names=["cat", "dog"]),
        }
        examples = {
            split: [
                (i, {"image": np.full((5 + i, 9, 3), gray, np.uint8), "label": label})
                for i, label in enumerate(labels)
            ]
            for split, labels in splits.items()
        }
        tfds.dataset_builders.store_as_tfds_dataset(
            "pets", version, tfds.features.FeaturesDict(features), examples, data_dir=tmp_path
        )

    return write


def test_mixed_sizes_and_withheld_test_labels(store):
    store(train=[0, 1, 1], test=[-1, -1], validation=[1])
    with pytest.raises(UserError, match=r"data\.image_size"):
        sources.load("pets")
    data = sources.load("pets", Sizing(4))
    assert data.class_names == ("cat", "dog")
    assert data.train.inputs.tolist() == np.full((3, 4, 4, 3), 9).tolist()
    assert sorted(data.train.labels) == [0, 1, 1]
    assert data.test.labels.tolist() == [1]


def test_the_cache_serves_until_the_set_changes(store):
    store(train=[0, 1])
    sources.load("pets", Sizing(4))
    with mock.patch.object(tfds, "builder", side_effect=AssertionError):
        assert sources.load("pets", Sizing(4)).test is None
    store("2.0.0", gray=50, train=[0, 1])
    assert sources.load("pets", Sizing(4)).train.inputs.max() == 50


def test_an_unusable_cache_names_the_way_out(store, tmp_path, monkeypatch):
    store(train=[0, 1])
    (tmp_path / "file").touch()
    monkeypatch.setenv("PROTOJAX_CACHE_DIR", str(tmp_path / "file"))
    with pytest.raises(UserError, match="PROTOJAX_CACHE_DIR"):
        sources.load("pets", Sizing(4))


def test_a_failed_download_is_one_message_that_names_the_way_out(python, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        offline = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "", "NO_PROXY": ""}
        flags = "-m", "protojax.main", "--config=cope_cifar10"
        done = python(*flags, TFDS_DATA_DIR=str(tmp_path), **offline)
    assert done.returncode == 2
    cause, way_out = done.stderr.splitlines()
    assert cause.startswith("protojax: Could not download 'cifar10'")
    assert "TFDS_DATA_DIR" in way_out


@pytest.mark.parametrize(
    ("name", "message"),
    [("cifar1000", "Did you mean 'cifar100'"), ("iris", "not a set of 8-bit images")],
)
def test_other_sets_are_refused(store, name, message):
    with pytest.raises(UserError, match=message):
        sources.load(name)


@pytest.mark.parametrize(
    ("name", "shape", "classes"),
    [("mnist", (60000, 28, 28, 1), 10), ("cifar100", (50000, 32, 32, 3), 100)],
)
def test_real_sets(name, shape, classes):
    if not Path(os.environ.get("TFDS_DATA_DIR", "unset"), name).is_dir():
        pytest.skip(f"TFDS_DATA_DIR has no {name}")
    data = sources.load(name)
    assert data.train.inputs.shape == shape
    assert len(data.test.labels) == 10000
    assert len(data.class_names) == len(np.unique(data.train.labels)) == classes
