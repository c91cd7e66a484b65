import copy
import pickle
import signal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from protojax import OnlineClassifier
from protojax.errors import UserError

X, Y = load_digits(return_X_y=True)
X = X / 16
PIXELS = np.round(255 * X).astype(np.uint8).reshape(-1, 8, 8)
FEW_FILTERS = {"first_filters": 8, "second_filters": 16}
SMALL = {"model.hidden": 32, "model.features": 16}


def make(method):
    if method == "wisp":
        return OnlineClassifier()
    return OnlineClassifier(method, "mlp", settings={**SMALL, "memory_size": 100})


@pytest.fixture
def compilations():
    seen = []

    def listen(event, duration, **_):
        seen.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks():
    assert "failed" not in {each["status"] for each in check_estimator(OnlineClassifier())}


def test_in_a_pipeline_under_cross_validation():
    assert cross_val_score(make_pipeline(StandardScaler(), OnlineClassifier()), X, Y).mean() > 0.89


@pytest.mark.parametrize(
    "names", [[f"é {9 - c}" for c in range(10)], [7 - 1000 * c for c in range(10)]]
)
def test_classes_arrive_undeclared_in_any_order(names):
    model, labels = OnlineClassifier(), np.array(names)[Y]
    for digit in range(10):
        model.partial_fit(X[digit == Y], labels[digit == Y].tolist())
    assert model.classes_.tolist() == sorted(names)
    assert model.score(X, labels) > 0.95
    assert_array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], model.predict(X))


def test_a_declared_class_has_no_probability_until_it_is_seen():
    model = OnlineClassifier().partial_fit(X[:2], [0, 2], classes=[0, 1, 2])
    assert (model.predict_proba(X[:1]) > 0).tolist() == [[True, False, True]]


@pytest.mark.parametrize("method", ["wisp", "cope", "derpp"])
def test_growing_past_the_first_capacity_keeps_what_was_learned(method):
    model = make(method).partial_fit(X, Y)
    before = model.score(X, Y)
    model.partial_fit(X[:10], Y[:10], classes=range(40))
    assert model.score(X, Y) > before - 0.15 > 0.3
    assert model.predict_proba(X[:1]).shape == (1, 40)


def test_the_limit_on_classes():
    x = np.random.default_rng(0).normal(size=(10_001, 8))
    model = OnlineClassifier().fit(x[:-1], np.arange(10_000))
    assert model.score(x[:500], np.arange(500)) > 0.99
    with pytest.raises(UserError, match="limit is 10,000"):
        model.partial_fit(x[-1:], [-1])


def test_calls_of_any_size_share_their_compilations(compilations):
    def use(sizes):
        for size in sizes:
            model.partial_fit(X[:size], Y[:size]).predict(X[:size])

    model = OnlineClassifier()
    use([100, 2, 1, 5, 12, 73, 129])
    compilations.clear()
    use([1, 3, 7, 10, 11, 63, 66, 999])
    assert compilations == []


def test_testing_before_each_row_gives_what_a_fresh_fit_gives():
    model = OnlineClassifier().partial_fit(X[:1], Y[:1])
    for row in range(1, 450):
        model.predict(X[[row]])
        model.partial_fit(X[[row]], Y[[row]])
    fresh = OnlineClassifier().fit(X[:450], Y[:450])
    assert_allclose(model.predict_proba(X), fresh.predict_proba(X), atol=2e-3)


class Tensor:
    """The part of PyTorch's interface that a batch is read through."""

    def __init__(self, array):
        self.detach = self.cpu = lambda: self
        self.numpy = lambda: array


def test_every_form_of_images_gives_the_same_model(tmp_path):
    colour = np.stack([PIXELS, 255 - PIXELS, PIXELS // 2], axis=-1)[:120]
    for row, image in enumerate(colour):
        Image.fromarray(image).save(tmp_path / f"{row}.png")
    forms = [
        colour / 255,
        colour.astype(int),
        colour.astype(np.uint16) * 257,
        jnp.asarray(colour),
        Tensor(colour.transpose(0, 3, 1, 2).astype("f") / 255),
        list(colour),
        list(map(Image.fromarray, colour)),
        pd.Series([str(tmp_path / f"{row}.png") for row in range(120)]),
    ]
    expected = OnlineClassifier(settings=FEW_FILTERS).fit(colour, Y[:120]).predict_proba(colour)
    for form in forms:
        model = OnlineClassifier(settings=FEW_FILTERS).fit(form, Tensor(Y[:120]))
        assert_array_equal(model.predict_proba(form), expected)
    large = Image.fromarray(colour[0]).resize((50, 40))
    assert model.predict(large).tolist() == [Y[0]]


def test_batches_from_tf_data():
    import tensorflow as tf

    model = OnlineClassifier()
    for x, y in tf.data.Dataset.from_tensor_slices((X, [f"é{c}" for c in Y])).batch(500):
        model.partial_fit(x, y)
    assert model.predict(X[:3]).tolist() == ["é0", "é1", "é2"]


def test_a_data_frames_columns_are_remembered(tmp_path):
    frame = pd.DataFrame(X).add_prefix("pixel")
    OnlineClassifier().fit(frame, pd.Series(Y.astype(str), dtype="category")).save(tmp_path / "m")
    model = OnlineClassifier.load(tmp_path / "m")
    assert model.predict(frame[:2]).tolist() == ["0", "1"]
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[frame.columns[::-1]])


@pytest.mark.parametrize("method", ["wisp", "cope", "ppe", "icarl"])
def test_saving_and_loading_is_as_if_it_had_never_stopped(method, tmp_path):
    first, path = Y < 5, tmp_path / "model"
    unbroken = make(method).partial_fit(X[first][:333], Y[first][:333])
    unbroken.save(path)
    models = [unbroken, OnlineClassifier.load(path), pickle.loads(pickle.dumps(unbroken))]
    for model in models:
        model.end_task().partial_fit(X[~first], Y[~first])
    for model in models[1:]:
        assert_allclose(model.predict_proba(X), unbroken.predict_proba(X), atol=1e-3)
    assert models[1].get_params()["method"] == method
    for stored in (path.read_bytes(), pickle.dumps(make(method).partial_fit(X[:9], Y[:9]))):
        leaks = any(row.tobytes() in stored for row in X.astype("f"))
        assert leaks == (method in ("cope", "icarl"))


def test_load_opens_a_runs_folder(cli, digits):
    cli("--config=cope_digits", "--config.seeds=(4,2)", "--workdir=out")
    scores = [OnlineClassifier.load("out", seed).score(*digits.test) for seed in (None, 2)]
    assert scores == pytest.approx(pd.read_json("out/results.json", typ="series").final_accuracy)
    with pytest.raises(UserError, match=r"only: \[4, 2\]"):
        OnlineClassifier.load("out", seed=0)


@pytest.mark.parametrize("method", ["wisp", "cope", "ppe", "icarl"])
def test_removing_and_renaming_classes(method, tmp_path):
    model = make(method).fit(X, Y).remove_class(3).rename_class(4, 40)
    model.save(tmp_path / "model")
    model = OnlineClassifier.load(tmp_path / "model")
    assert model.classes_.tolist() == [0, 1, 2, 5, 6, 7, 8, 9, 40]
    assert np.mean(model.predict(X[Y == 4]) == 40) > 0.5
    stored = (tmp_path / "model").read_bytes()
    assert not any(row.tobytes() in stored for row in X[Y == 3].astype("f"))
    assert np.mean(model.partial_fit(X[Y == 3], Y[Y == 3] + 30).predict(X[Y == 3]) == 33) > 0.5


@pytest.mark.parametrize(("method", "least"), [("wisp", 0.93), ("cope", 0.85)])
def test_novelty_finds_classes_that_were_left_out(method, least):
    known = Y < 6
    model = OnlineClassifier(method).fit(X[::2][known[::2]], Y[::2][known[::2]])
    assert roc_auc_score(~known[1::2], model.novelty_score(X[1::2])) > least


def test_an_input_far_beyond_a_class_is_novel():
    model = OnlineClassifier().fit(X, Y)
    assert model.novelty_score(20 * X[:10]).min() > model.novelty_score(X[:500]).max()


@pytest.mark.parametrize("counts", [(300,), (3000, 30), (100, 100, 100)])
def test_novelty_with_one_class_a_dominant_one_or_one_in_the_middle(counts):
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(len(counts)), counts)
    x = rng.normal(size=(len(labels), 2)) + 20 * labels[:, None]
    model = OnlineClassifier().fit(x, labels)
    assert model.novelty_score(x).max() < model.novelty_score([[30, -10]])[0]


def nan_at(row):
    x = X[:200].copy()
    x[row, 5] = np.nan
    return x


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda m: m.partial_fit(nan_at(150), Y[:200] + 50), "Row 150 has NaN in column 5"),
        (lambda m: m.fit(nan_at(0)[:, :9], Y[:200]), "Row 0 has NaN"),
        (lambda m: m.partial_fit(X[:3] * 1e30, Y[:3]), "within"),
        (lambda m: m.partial_fit(X[:3], [50, 51]), "3 inputs but 2 labels"),
        (lambda m: m.partial_fit(X[:2], ["a", "b"]), "all strings or all numbers"),
        (lambda m: m.partial_fit(X[:2], ["a", np.nan]), "row 1 has nan"),
        (lambda m: m.partial_fit(X[:2], [1, None]), "row 1 has None"),
        (lambda m: m.partial_fit(X[:2], np.eye(2)), "one-hot"),
        (lambda m: m.partial_fit(X[:2, :5], [50, 51]), "expecting 64 features"),
        (lambda m: m.partial_fit(PIXELS[:2], [50, 51]), "takes vectors"),
        (lambda m: m.fit(PIXELS[:2] - 99.0, [0, 1]), "row 0 has values from -99"),
        (lambda m: m.fit(np.zeros((8, 8, 3)), range(8)), "one image"),
        (lambda m: m.rename_class(1, 2), "already is a class 2"),
        (lambda m: m.remove_class(77), "Unknown class 77"),
        (lambda m: m.set_params(settings={"shrinkge": 1}).fit(X, Y), "method.shrinkage"),
        (lambda m: m.set_params(method="wsip").fit(X, Y), "Did you mean 'wisp'"),
        (lambda m: m.fit(np.zeros((2, 10**6)), [0, 1]), "GB is free"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(mistake, message):
    model = OnlineClassifier().fit(X[:150], Y[:150])
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match=message):
        mistake(model)
    assert_array_equal(model.classes_, before.classes_)
    assert_allclose(model.predict_proba(X), before.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("rows", [10, 1000])
def test_a_call_that_diverges_is_undone(rows):
    model = make("derpp").fit(X, Y)
    before = model.predict_proba(X)
    with pytest.raises(UserError, match="diverged"):
        model.partial_fit(1e11 * X[:rows], Y[:rows] + 1)
    assert_array_equal(model.predict_proba(X), before)


def test_the_only_class_cannot_be_removed():
    with pytest.raises(UserError, match="only class"):
        OnlineClassifier().fit(X[:1], ["a"]).remove_class("a")


def test_it_does_not_load_tensorflow(python):
    code = (
        "import sys, protojax; protojax.OnlineClassifier().fit([[0], [1]], [0, 1]).predict([[1]]);"
        "assert 'tensorflow' not in sys.modules"
    )
    assert python("-c", code).returncode == 0


@pytest.mark.parametrize(
    ("method", "rows", "learned"), [("wisp", 5, 5), ("wisp", 1500, 0), ("derpp", 5, 0)]
)
def test_ctrl_c_leaves_a_call_done_or_undone(method, rows, learned, monkeypatch):
    model = make(method).fit(X[:150], Y[:150])
    expected, functions = copy.deepcopy(model), model._live._compiled
    if learned:
        expected.partial_fit(X[:learned], Y[:learned] + 1)

    def interrupted(*arguments, train=functions._train):
        result = train(*arguments)
        signal.raise_signal(signal.SIGINT)
        return result

    monkeypatch.setattr(functions, "_train", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(X[:rows], Y[:rows] + 1)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=2e-3)


def test_a_removed_class_leaves_no_mean_behind(tmp_path):
    secret = np.full((100, 64), 7.0)
    OnlineClassifier().fit(secret, [99] * 100).partial_fit(X, Y).remove_class(99).save(
        tmp_path / "m"
    )
    assert_allclose(np.load(tmp_path / "m")["state/moments/origin"], X.mean(axis=0), atol=1e-5)


def test_a_new_class_does_not_inherit_the_weights_of_a_removed_one():
    model = make("derpp").fit(np.tile(X, (3, 1)), np.tile(Y, 3))
    assert np.mean(model.predict(X[Y == 3]) == 3) > 0.5
    model.remove_class(3).partial_fit(np.zeros((1, 64)), [30])
    assert np.mean(model.predict(X[Y == 3]) == 30) < 0.05


def test_a_list_of_large_arrays_is_sized_like_photos_and_a_lone_one_is_refused():
    model = OnlineClassifier(settings=FEW_FILTERS).fit(list(np.zeros((2, 3, 99, 120))), [0, 1])
    assert model.image_shape_ == (64, 64, 3)
    with pytest.raises(UserError, match="one colour image or three"):
        model.predict(np.zeros((3, 99, 120)))
