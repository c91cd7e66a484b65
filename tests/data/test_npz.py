import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from protojax.data import sources
from protojax.errors import UserError

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 6, 6, 3), np.uint8)
VECTORS, LABELS = PIXELS[:, 0, :, 0] / 7, np.arange(20) % 2 * 5


@pytest.fixture
def load(tmp_path):
    def save_and_load(**arrays):
        np.savez_compressed(tmp_path / "set.npz", **arrays)
        return sources.load(str(tmp_path / "set.npz"))

    return save_and_load


@pytest.mark.parametrize(
    "x",
    [PIXELS / 255, np.asfortranarray(PIXELS), PIXELS.transpose(0, 3, 1, 2), PIXELS.astype(">i4")],
)
def test_images_in_any_layout(load, x):
    data = load(x_train=x, y_train=LABELS[:, None], x_test=x[:3], y_test=LABELS[:3].astype("f"))
    assert_array_equal(data.train.inputs, PIXELS)
    assert (data.class_names, data.test.labels.tolist()) == ((0, 5), [0, 1, 0])


def test_vectors_with_no_split_and_names_for_their_labels(load):
    data = load(X=VECTORS, y=LABELS, class_names=np.array(list("abcdef")))
    assert (data.class_names, data.held_out) == (("a", "f"), True)
    assert (data.train.inputs.shape, data.train.inputs.dtype) == ((16, 6), np.float32)
    assert load(x=VECTORS, y=np.array([b"p", b"q"] * 10)).class_names == ("p", "q")


def test_a_set_is_never_in_memory_whole(load, tmp_path):
    rows = 60_000
    np.savez_compressed(
        tmp_path / "big.npz", x=np.zeros((rows, 32, 32, 3), "u1"), y=np.arange(rows) % 2
    )
    tracemalloc.start()
    data = sources.load(str(tmp_path / "big.npz"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.train.inputs.nbytes / 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"x_test": np.where(np.arange(20)[:, None] == 7, np.nan, VECTORS)},
            "x_test: Row 7 has NaN",
        ),
        ({"y_train": LABELS[1:]}, "y_train: There are 20 inputs but 19 labels"),
        ({"x_test": VECTORS[:, 1:]}, "x_test: Expected vectors of width 6"),
        ({"y_test": LABELS + 1}, "Row 0 has the class 1, which y_train lacks"),
        ({"y_train": LABELS / 3}, "Row 1 has the label 1.66"),
        ({"y_train": LABELS.astype(object)}, "pickled objects are not opened"),
        ({"x_train": PIXELS * 1.0}, "row 0 has values from"),
        ({"x_train": VECTORS[:0], "y_train": LABELS[:0]}, "x_train: Inputs must be rows"),
        ({"y_test": None}, "no array y_test"),
        ({"x_test": None}, "no array x_test"),
        ({"class_names": np.array(["a"])}, "one name for each label"),
    ],
)
def test_a_broken_file_is_named(load, change, message):
    arrays = {"x_train": VECTORS, "y_train": LABELS, "x_test": VECTORS, "y_test": LABELS} | change
    with pytest.raises(UserError, match=message):
        load(**{name: array for name, array in arrays.items() if array is not None})


def test_another_kind_of_file(tmp_path):
    (tmp_path / "set.csv").write_text("1,2")
    with pytest.raises(UserError, match=r"set\.csv as an \.npz"):
        sources.load(str(tmp_path / "set.csv"))
