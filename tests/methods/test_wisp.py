import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from protojax import discriminant, patches
from protojax.learner import Batch, Spec
from protojax.methods import wisp


def make(inputs, classes, **settings):
    spec = Spec(inputs.shape[1:], inputs.dtype, classes)
    learner = wisp.make(wisp.Settings(**settings), None, spec)
    return learner.map(jax.jit)


def fit(learner, inputs, labels, rows=10, state=None):
    state = state or learner.init(jax.random.key(0))
    for start in range(0, len(labels), rows):
        x, y = inputs[start : start + rows], labels[start : start + rows]
        state, _ = learner.step(state, Batch(x, y, np.ones(len(y), bool)))
    return state


def scores(learner, state, inputs):
    return np.asarray(learner.predict(learner.prepare(state), inputs))


def offline(features, labels, queries, shrinkage=0.1):
    """The same discriminant, from all the rows at once in float64."""
    features, (samples, width), counts = features.astype(float), features.shape, np.bincount(labels)
    centre = features.mean(axis=0)
    means = np.stack([features[labels == c].mean(axis=0) for c in range(len(counts))]) - centre
    features -= centre + means[labels]
    covariance = features.T @ features / samples
    variances = np.diag(covariance) + counts @ means**2 / samples**2
    ridge = max(shrinkage * width / samples, 1e-4) * variances + (variances == 0)
    weights = np.linalg.solve(covariance + np.diag(ridge), means.T)
    lengths = np.sum(means.T * weights, axis=0)
    typical = counts @ lengths / samples
    kept = np.sqrt(typical / (typical + width * np.maximum(1 / counts - 1 / counts.mean(), 0)))
    return np.argmax((queries - centre) @ weights * kept - kept**2 * lengths / 2, axis=1)


def blobs(counts, width, spread, seed=0):
    """Gaussian classes, one after another, whose centres do not depend on the seed."""
    centres = np.random.default_rng(99).normal(0, spread, (len(counts), width)).astype("f")
    labels = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    noise = np.random.default_rng(seed).standard_normal((len(labels), width), "f")
    return centres[labels] + noise, labels


@pytest.fixture(scope="module")
def on_digits(digits):
    return make(digits.train.inputs, 10, first_filters=16, second_filters=32, mirror=False)


def test_order_does_not_matter_once_the_filters_are_fixed(on_digits, digits):
    (x, y), queries = digits.train, np.concatenate([digits.train.inputs, digits.test.inputs])
    start = fit(on_digits, x[:100], y[:100])
    features = np.asarray(on_digits.embed(on_digits.prepare(start), queries))
    expected = offline(features[: len(y)], y, features)
    for order in (np.arange(100, len(y)), 100 + np.argsort(y[100:])):
        state = fit(on_digits, x[order], y[order], state=start)
        assert np.mean(scores(on_digits, state, queries).argmax(axis=1) != expected) < 0.001


def test_ten_million_rows_near_1000_match_float64_in_any_order():
    (x, y), (queries, _) = blobs([2_500_000] * 4, 3, 1), blobs([5000] * 4, 3, 1, seed=1)
    x, queries = x + 1000, queries + 1000
    learner, expected = make(x, 4), offline(x, y, queries)
    for order in (slice(None), np.arange(len(y)).reshape(4, -1).T.ravel()):
        state = fit(learner, x[order], y[order], rows=500)
        assert np.mean(scores(learner, state, queries).argmax(axis=1) != expected) < 0.001


def test_the_batch_size_does_not_matter():
    x, y = blobs([150, 183], 130, 0.3)
    learner = make(x, 2)
    first, *others = (fit(learner, x, y, rows) for rows in (1, 7, 333))
    for other in others:
        chex.assert_trees_all_equal(other.moments, first.moments)


def test_rare_classes_are_still_predicted():
    (x, y), (queries, truth) = blobs([500, 500, 5, 5], 400, 0.25), blobs([200] * 4, 400, 0.25, 1)
    learner = make(x, 4)
    correct = scores(learner, fit(learner, x, y), queries).argmax(axis=1) == truth
    assert correct[truth >= 2].mean() > 0.4
    assert correct[truth < 2].mean() > 0.9


@pytest.mark.parametrize(("shots", "least"), [(1, 0.45), (5, 0.75)])
def test_few_samples_a_class(on_digits, digits, shots, least):
    x, y = digits.train
    few = np.concatenate([np.flatnonzero(y == c)[:shots] for c in range(10)])
    predicted = scores(on_digits, fit(on_digits, x[few], y[few]), digits.test.inputs).argmax(axis=1)
    assert np.mean(predicted == digits.test.labels) > least


def test_filters_from_one_class_serve_all(on_digits, digits):
    order = np.argsort(digits.train.labels, kind="stable")
    state = fit(on_digits, *(part[order] for part in digits.train))
    predicted = scores(on_digits, state, digits.test.inputs).argmax(axis=1)
    assert np.mean(predicted == digits.test.labels) > 0.96


def test_constant_images_give_finite_scores(on_digits):
    x = np.full((10, 8, 8, 1), 77, np.uint8)
    assert np.isfinite(scores(on_digits, fit(on_digits, x, np.arange(10)), x)).all()


@pytest.mark.parametrize("samples", [10, 130])
def test_settling_erases_the_samples_and_keeps_the_model(on_digits, digits, samples):
    state = fit(on_digits, *(part[:samples] for part in digits.train))
    settled = on_digits.settle(state)
    assert state.waiting.inputs.any()
    assert not any(part.any() for part in settled.waiting)
    assert settled.moments.counts.sum() == samples
    before, after = (scores(on_digits, s, digits.test.inputs) for s in (state, settled))
    assert_allclose(after, before, atol=0.02)


def test_a_seed_that_pads_a_group_causes_no_second_fit(monkeypatch):
    fits, fit_filters = [], patches.fit

    def counted(*args):
        jax.debug.callback(lambda: fits.append(1))
        return fit_filters(*args)

    monkeypatch.setattr(patches, "fit", counted)
    x, y = np.ones((2, 300, 4, 4, 1), np.uint8), np.zeros((2, 300), np.int32)
    learner = make(x[0], 1, first_filters=2, second_filters=2)
    states = jax.vmap(learner.init)(jax.random.split(jax.random.key(0)))
    states, _ = jax.vmap(learner.step)(states, Batch(x, y, np.repeat([[True], [False]], 300, 1)))
    jax.effects_barrier()
    assert states.moments.counts.tolist() == [[300], [0]]
    assert len(fits) == 1


def test_units_constants_and_copies_of_columns_do_not_matter():
    x, y = blobs([300, 300, 300], 5, 1)
    messy = np.hstack([x * [1e6, 1e-4, 1, 1, 1], x[:, 2:3], np.full((900, 1), 0.1)], dtype="f")

    def predict(inputs):
        moments = discriminant.update(discriminant.empty(3, inputs.shape[1]), inputs, y, y >= 0)
        return discriminant.scores(discriminant.solve(moments, 0.0), inputs).argmax(axis=1)

    assert np.mean(predict(messy) != predict(x)) < 0.005


def test_refreshing_after_every_row_equals_solving_anew():
    x, y = blobs([150, 150, 40], 30, 0.5)
    x = x @ np.random.default_rng(0).normal(size=(30, 30)).astype("f")
    x[:320, 0] = 0  # A feature that comes to life late.
    learner, order = make(x, 3), np.r_[np.random.default_rng(0).permutation(300), 300:340]
    state = fit(learner, x[order[:1]], y[order[:1]])
    model = learner.prepare(state)
    for row in order[1:]:
        state = fit(learner, x[[row]], y[[row]], state=state)
        model = learner.refresh(state, model)
        got, expected = learner.predict(model, x[::20]), scores(learner, state, x[::20])
        assert_allclose(jax.nn.softmax(got), jax.nn.softmax(expected), atol=5e-3)


def test_classes_that_lie_far_apart_do_not_make_a_doubtful_input_certain():
    x, y = blobs([200, 200], 20, 10)
    learner, means = make(x, 2), x.reshape(2, 200, -1).mean(axis=1)
    near_the_border = np.array([[0.51, 0.49]], "f") @ means
    probability = jax.nn.softmax(scores(learner, fit(learner, x, y), near_the_border))[0, 0]
    assert float(probability) == pytest.approx(1 / (1 + np.exp(-2 * 0.02 * 14)), abs=0.01)
