import copy
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from protojax.data import pipeline, scenario
from protojax.data.dataset import Dataset, Split
from protojax.errors import UserError
from protojax.learner import Learner, Spec
from protojax.training import loop, placement, programs
from protojax.training.stopwatch import Stopwatch

LABELS = np.repeat(np.arange(4, dtype=np.int32), [250, 31, 7, 120])
SPLIT = Split(np.stack([LABELS, np.arange(len(LABELS))], axis=1).astype("f"), LABELS)
SPEC = Spec((2,), np.float32, 4)


def checksum_step(state, batch):
    """A learner whose state is an exact record of what it was given, and in what order."""
    total = jnp.sum(batch.inputs[:, 1].astype(jnp.uint32), where=batch.mask)
    return state.at[0].set(31 * state[0] + total).at[1].add(1), {"rows": batch.mask.sum()}


CHECKSUM = Learner(
    init=lambda key: jnp.zeros(1000, jnp.uint32).at[0].set(jax.random.key_data(key)[1]),
    step=checksum_step,
    end_task=checksum_step,
    prepare=lambda state: state,
    embed=lambda model, x: x,
    predict=lambda model, x: jax.nn.one_hot(jnp.minimum(x[:, 0], 2).astype(int), 4),
)


def expected_state(seed, plan):
    checksum, calls = seed, 0
    for task in plan:
        batches = scenario.batched(task.train, 2)
        for batch in (*batches, task.train[-2:]):
            checksum, calls = (31 * checksum + int(batch[batch >= 0].sum())) % 2**32, calls + 1
    return [checksum, calls]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("every", [None, 37])
@pytest.mark.parametrize(("devices", "width", "seeds"), [(1, 1, 1), (2, 2, 2), (2, 4, 3)])
def test_each_seed_gets_its_own_stream_in_any_company_and_from_any_pause(
    shuffle, every, devices, width, seeds
):
    settings = scenario.Settings("toy", tasks=2, shuffle_classes=shuffle)
    dataset = Dataset(SPLIT, SPLIT, tuple("abcd"))
    plans = {seed: scenario.plan(dataset, settings, seed) for seed in range(3, 3 + seeds)}
    where = placement.Placement(tuple(jax.devices()[:devices]), width)
    compiled = programs.build(CHECKSUM, SPEC, (100, 2), where, lockstep=not shuffle)
    data = loop.Data(SPLIT, SPLIT, 4, lambda split, cs: (pipeline.gather(split, c) for c in cs))
    events, pauses, start = [], [], loop.start(compiled, list(plans))

    def pause(position, ends_task):
        pauses.append((np.array(position.states), copy.deepcopy(position.records), len(events)))

    def train(position, log, pause):
        options = {"evaluate_every": every, "stopwatch": Stopwatch()}
        return loop.train(compiled, data, plans, position, log=log, pause=pause, **options)[0]

    states, records = train(start, events.append, pause), start.records
    for saved, resumed, logged in pauses:
        rest, position = [], loop.Position(jax.device_put(saved, where.sharding), resumed)
        assert np.array_equal(train(position, rest.append, lambda *_: None), states)
        assert (resumed, rest) == (records, events[logged:])
    for state, record, (seed, plan) in zip(
        np.asarray(states), records, plans.items(), strict=False
    ):
        assert state[:2].tolist() == expected_state(seed, plan)
        assert record.accuracies[-1] == pytest.approx(288 / 408)
        assert record.accuracy_matrix[0][1] is None
        assert record.accuracy_matrix[1] == [np.mean(LABELS[task.test] < 3) for task in plan]
        ends = np.cumsum([-(-len(task.train) // 2) for task in plan])
        due = {*ends, *(range(every, ends[-1], every) if every else ())}
        steps = [e["step"] for e in events if e["seed"] == seed and e["event"] == "evaluate"]
        assert steps == sorted(due)


@pytest.mark.parametrize(
    ("platform", "devices", "seeds", "used", "width"),
    [
        ("cpu", 2, 5, 2, 2),
        ("cpu", 16, 3, 3, 3),
        ("cpu", 16, 1, 2, 1),
        ("gpu", 1, 15, 1, 15),
        ("gpu", 4, 15, 4, 16),
        ("tpu", 8, 1, 1, 1),
    ],
)
def test_seeds_are_vmapped_on_accelerators_only(platform, devices, seeds, used, width):
    chosen = placement.choose(
        seeds, splits_rows=True, devices=[mock.Mock(platform=platform)] * devices
    )
    assert (len(chosen.devices), chosen.width) == (used, width)


def test_seeds_that_do_not_fit_together_run_in_smaller_groups():
    def build(free):
        with mock.patch.object(placement.Placement, "free_bytes", return_value=free):
            widest = placement.Placement(tuple(jax.devices()), 64)
            return programs.build(CHECKSUM, SPEC, (100, 2), widest, lockstep=True).placement.width

    assert build(10**9) == 64
    assert 2 < build(200_000) < 64
    with pytest.raises(UserError, match="memory_size"):
        build(1000)


def test_a_group_that_the_compiler_refuses_is_halved():
    compile_for = programs._compile

    def refusing(learner, spec, rows, where, lockstep):
        if where.width > 20:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: out of memory")
        return compile_for(learner, spec, rows, where, lockstep)

    with mock.patch.object(programs, "_compile", refusing):
        widest = placement.Placement(tuple(jax.devices()), 64)
        assert programs.build(CHECKSUM, SPEC, (100, 2), widest, lockstep=True).placement.width == 16


def test_the_training_core_imports_without_tensorflow(python):
    code = "import sys, protojax.experiment; assert 'tensorflow' not in sys.modules"
    assert python("-c", code).returncode == 0
