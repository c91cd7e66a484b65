"""What sets each baseline apart."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

from protojax import augment, config, losses, memory, randaugment
from protojax.learner import Batch, Spec
from protojax.methods import baseline, dvc, gem, gss, icarl, mir, pass_, rar
from protojax.models import calls, mlp

KEY = jax.random.key(0)
SPEC = Spec((6,), np.float32, 5, 12, 3)


def batch(labels, seed=0):
    labels = np.array(labels, np.int32)
    inputs = np.eye(6, dtype="f")[labels] + np.random.default_rng(seed).normal(
        0, 0.3, (len(labels), 6)
    )
    return Batch(inputs.astype("f"), labels, np.ones(len(labels), bool))


def start(method, **settings):
    fields = {f"method.{name}": value for name, value in {"iterations": 1, **settings}.items()}
    fields |= {"method.name": method, "model.hidden": 8}
    learner = config.check(config.load("cope_digits", fields)).learner(SPEC).map(jax.jit)
    return learner, learner.init(KEY)


def feed(learner, state, *labels):
    for seed, each in enumerate(labels):
        state, _ = learner.step(state, batch(each, seed))
    return state


def test_only_cope_ce_balances_its_memory():
    stream = [[0] * 10] * 20 + [[1] * 10]
    held = {name: feed(*start(name), *stream).memory.labels.sum() for name in ("er", "cope_ce")}
    assert held["er"] < 4
    assert held["cope_ce"] == 6


def test_er_ace_leaves_the_outputs_of_absent_classes_alone():
    learner, state = start("er_ace")
    before, after = (
        each.model.network.params["head"]["Dense_0"]["kernel"]
        for each in (state, feed(learner, state, [0, 1] * 5))
    )
    assert np.any(before != after, axis=0).tolist() == [True, True, False, False, False]


def test_mir_picks_the_exemplars_whose_loss_rises_most():
    network = baseline.classifier(mlp.MLP(8, 1, None), SPEC)
    params, new = calls.init(network, KEY, SPEC).params, batch([0, 0, 0])
    candidates = batch([0, 1, 2, 3] * 4)._replace(mask=np.arange(16) < 12)

    def each_loss(params, rows):
        logits = network.apply({"params": params}, rows.inputs, None).head
        return optax.softmax_cross_entropy_with_integer_labels(logits, rows.labels)

    trial = optax.tree.add_scale(params, -0.5, jax.grad(lambda p: each_loss(p, new).mean())(params))
    rises = (each_loss(trial, candidates) - each_loss(params, candidates))[:12]
    loss, harm = (lambda f: f.cross_entropy(new)), (lambda f: each_loss(f.params, candidates))
    chosen = mir.most_interfered(
        mir.Settings(0.5, replay_rows=3), network, params, loss, harm, candidates
    )
    assert_allclose(chosen.inputs, candidates.inputs[np.argsort(-rises)[:3]])


@pytest.mark.parametrize("seed", range(3))
def test_gems_projection_satisfies_its_constraints_up_to_the_ridge(seed):
    rng = np.random.default_rng(seed)
    constraints = (rng.normal(size=(4, 30)) + rng.normal(size=30)) * [[1], [5], [0.1], [0]]
    gradient = rng.normal(size=30) - 3 * constraints[:3].sum(axis=0)
    gram = constraints @ constraints.T + gem.RIDGE * np.eye(4)
    factor = np.linalg.cholesky(gram)
    target = -np.linalg.solve(factor, constraints @ gradient)
    dual = scipy.optimize.lsq_linear(factor.T, target, (0.5, np.inf), "bvls").x
    projected = gem.project(jnp.array(gradient), jnp.array(constraints), 0.5)
    assert_allclose(projected, gradient + dual @ constraints, atol=0.01)
    assert np.all(constraints @ projected >= -gem.RIDGE * dual - 0.05)


def test_gem_keeps_the_latest_rows_of_each_task():
    learner, state = start("gem")
    state, _ = learner.end_task(feed(learner, state, [0] * 10, [1] * 10), batch([1] * 10))
    rings = feed(learner, state, [2] * 10).memory.exemplars
    assert rings.mask.sum(axis=1).tolist() == [4, 4, 0]
    assert_allclose(np.sort(rings.inputs[0], 0), np.sort(batch([1] * 10, 1).inputs[-4:], 0))


def test_gss_replaces_redundant_exemplars_with_novel_rows():
    empty = memory.empty(Spec((), np.int32, 2, 3), balanced=False)
    held = empty._replace(inputs=(jnp.arange(3), jnp.array([-0.5, 0.9, -0.5])))
    new = Batch((jnp.array([7]), jnp.array([-0.8])), jnp.ones(1, int), jnp.ones(1, bool))
    after = jax.vmap(lambda key: gss.swap(held, new, key))(jax.random.split(KEY, 2000))
    assert_allclose(np.mean(after.inputs[0] == 7, axis=0), [0, 1.9 / 2.1, 0], atol=0.02)


def test_herding_takes_the_row_that_keeps_the_mean_closest():
    features = jnp.array([[0.0], [4.0], [5.5], [10.0], [99.0], [1.0], [2.0]])
    rows = Batch(features, jnp.array([0, 0, 0, 0, 0, 1, 1]), jnp.arange(7) != 4)
    ranks = icarl.herd(rows, 3, jnp.array(3))
    assert np.minimum(ranks, 9).tolist() == [9, 1, 0, 2, 9, 0, 1]


def test_icarl_shrinks_old_classes_to_their_first_exemplars():
    learner, state = start("icarl", task_sample=40)
    first, _ = learner.end_task(feed(learner, state, [0, 1] * 5, [0, 1] * 5), batch([0] * 10))
    second, _ = learner.end_task(feed(learner, first, [2, 3] * 5), batch([0] * 10))
    (old, old_ranks, *_), (new, *_) = first.memory, second.memory
    assert np.bincount(new.labels[new.mask]).tolist() == [3, 3, 3, 3]
    assert_allclose(np.sort(new.inputs[new.labels < 2], 0), np.sort(old.inputs[old_ranks < 3], 0))
    assert not second.memory.candidates.inputs.any()


def test_derpp_stores_the_logits_from_before_the_step():
    learner, state = start("derpp")
    rows = batch([0, 1, 2, 3, 4] * 2)
    after, _ = learner.step(state, rows)
    expected = learner.predict(state.model._replace(seen=after.model.seen), rows.inputs)
    assert_allclose(after.memory.inputs[1][:10], expected, atol=1e-5)


@pytest.mark.parametrize("method", ["scr", "rar"])
def test_the_mean_of_the_exemplars_predicts(method):
    learner, state = start(method)
    rows = batch([0, 1] * 5)
    predictor = learner.prepare(learner.step(state, rows)[0])
    features = learner.embed(predictor, rows.inputs)
    assert_allclose(predictor.means[:2], features.reshape(5, 2, -1).mean(axis=0), atol=1e-5)


def test_pcrs_loss_counts_each_class_once_for_each_of_its_rows():
    logits = jnp.log(jnp.array([[1.0, 2, 50]] * 3))
    loss = losses.proxy_contrastive_loss(logits, jnp.array([0, 0, 1]))
    assert loss == pytest.approx(-np.log([1 / 4, 1 / 4, 2 / 4]).mean())


def test_dvcs_loss_is_least_for_views_that_agree_on_varied_classes():
    varied, mask = 30 * jnp.eye(2), jnp.ones(2, bool)
    assert dvc.agreement_loss(varied, varied, varied, mask, 4) == pytest.approx(-np.log(2))
    assert dvc.agreement_loss(varied, -varied, varied, mask, 4) == pytest.approx(2 - np.log(2))


def test_rar_changes_each_image_three_times(monkeypatch):
    keys = []
    monkeypatch.setattr(randaugment, "change", lambda key, x, strength: keys.append(key) or x)
    spec = SPEC._replace(input_shape=(4, 4, 3))
    learner = rar.make(rar.Settings(), mlp.make(mlp.Settings(hidden=4)), spec)
    jax.eval_shape(lambda: learner.step(learner.init(KEY), spec.blank_batch(2)))
    assert len(keys) == 3


def test_rar_takes_a_step_for_each_repeat():
    repeated, iterated = (
        feed(*start("rar", **settings), [0, 1] * 5).model.network.params["head"]["Dense_0"]["bias"]
        for settings in ({"repeats": 6}, {"repeats": 2, "iterations": 3})
    )
    assert_allclose(repeated, iterated)


@pytest.mark.parametrize("shape", [(8, 8, 3), (6, 9, 1)])
def test_strong_augmentations_vary_and_stay_in_range(shape):
    images = jnp.tile(jax.random.uniform(KEY, shape, maxval=0.9), (300, 1, 1, 1))
    each_row = jax.jit(augment.each_row, static_argnums=2)
    changed = each_row(KEY, images, lambda key, x: randaugment.change(key, x, 0.47))
    for views in (changed, jax.jit(augment.strong_view)(KEY, images)):
        assert 0 <= views.min() < views.max() <= 1 + 1e-6
        assert len(np.unique(views, axis=0)) > 20


def test_pass_makes_a_class_of_each_rotation():
    image = np.arange(4).reshape(1, 2, 2, 1)
    views = pass_.rotations(Batch(image, np.array([3]), np.ones(1, bool)))
    assert views.labels.tolist() == [12, 13, 14, 15]
    assert views.inputs[:, 0, 0, 0].tolist() == [0, 1, 3, 2]


def test_pass_keeps_prototypes_and_their_spread_in_place_of_samples():
    learner, state = start("pass", learning_rate=1e-12)
    rows = batch([0, 1] * 5)
    state, metrics = learner.end_task(learner.step(state, rows)[0], rows)
    features = learner.embed(state.model, rows.inputs).reshape(5, 2, -1)
    assert_allclose(state.memory.prototypes[:2], features.mean(axis=0), atol=1e-5)
    assert float(metrics["radius"]) == pytest.approx(
        np.var(np.array(features), 0).mean() ** 0.5, 1e-3
    )


@pytest.mark.parametrize("method", ["er", "mir"])
def test_a_short_batch_gets_a_full_replay_whatever_its_padding(method):
    learner, state = start(method)
    state, rows = feed(learner, state, [0, 1] * 5), batch([2] * 10)
    short, padded = Batch(*(part[:1] for part in rows)), rows._replace(mask=np.arange(10) < 1)
    first, second = (learner.step(state, each)[0].model for each in (short, padded))
    assert_allclose(
        learner.predict(first, rows.inputs), learner.predict(second, rows.inputs), atol=1e-5
    )
