import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from protojax.data import pipeline, scenario
from protojax.data.dataset import Dataset, Split
from protojax.errors import UserError

TRAIN = Split(np.arange(210.0)[:, None], np.arange(210, dtype=np.int32) % 7)
DATA = Dataset(TRAIN, Split(TRAIN.inputs[:70], TRAIN.labels[:70]), tuple("abcdefg"))


def plan(seed=0, data=DATA, **settings):
    return scenario.plan(data, scenario.Settings("toy", **{"tasks": 3, **settings}), seed)


def joined(tasks, part):
    return np.concatenate([getattr(task, part) for task in tasks]).tolist()


@given(
    seed=st.integers(0, 99),
    tasks=st.integers(1, 7),
    shuffle_classes=st.booleans(),
    iid=st.booleans(),
    blend=st.sampled_from([0, 0.5, 1]),
)
def test_every_sample_comes_exactly_once(**settings):
    tasks = plan(**settings)
    assert sorted(joined(tasks, "train")) == list(range(210))
    assert sorted(joined(tasks, "test")) == list(range(70))
    assert joined(plan(**settings), "train") == joined(tasks, "train")


def test_classes_come_in_label_order_unless_shuffled():
    tasks = plan()
    assert [task.classes.tolist() for task in tasks] == [[0, 1, 2], [3, 4], [5, 6]]
    assert [set(TRAIN.labels[task.train]) for task in tasks] == [{0, 1, 2}, {3, 4}, {5, 6}]
    assert joined(plan(seed=1), "train") != joined(tasks, "train")
    assert len({tuple(joined(plan(seed, shuffle_classes=True), "classes")) for seed in (0, 1)}) == 2


def test_caps():
    tasks = plan(samples_per_task=(50, 5, 1000), test_samples_per_task=4)
    assert [(len(task.train), len(task.test)) for task in tasks] == [(50, 4), (5, 4), (60, 4)]
    (whole,) = plan(samples_per_task=20, iid=True)
    assert len(whole.train) == 60
    assert len(set(TRAIN.labels[whole.train[:20]])) > 3


def test_blending_mixes_neighbouring_tasks_only():
    first, second, _ = (set(TRAIN.labels[task.train]) for task in plan(blend=1.0))
    assert {0, 1, 2} < first <= {0, 1, 2, 3, 4}
    assert second == set(range(7))


def test_validation_is_stratified_disjoint_and_the_same_for_all_seeds():
    tasks = plan(data=DATA._replace(test=None), validation=0.2)
    train, held_out = joined(tasks, "train"), joined(tasks, "test")
    assert sorted(train + held_out) == list(range(210))
    assert np.bincount(TRAIN.labels[held_out]).tolist() == [6] * 7
    assert joined(plan(seed=5, validation=0.2), "test") == held_out


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tasks": 8}, "more than the 7 classes"),
        ({"samples_per_task": (1, 2)}, "2 caps for 3 tasks"),
        ({"data": DATA._replace(test=Split(*(x[:1] for x in DATA.test)))}, "no test samples"),
        ({"data": DATA._replace(test=None)}, "data.validation"),
    ],
)
def test_impossible_streams_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        plan(**settings)


def test_the_pipeline_keeps_the_order_and_a_short_last_batch():
    indices = plan()[0].train
    batches = list(pipeline.prefetched(TRAIN, scenario.batched(indices, 8)))
    assert [batch.mask.sum() for batch in batches] == [8] * 11 + [2]
    assert np.concatenate([b.inputs[b.mask, 0] for b in batches]).tolist() == indices.tolist()


def test_tensorflow_is_told_to_be_quiet_although_jax_came_first(python):
    code = "import os, jax, protojax.data.tensorflow as t; t.load(); print(os.getenv(%r))"
    done = python("-c", code % "TF_CPP_MIN_LOG_LEVEL", TF_CPP_MIN_LOG_LEVEL="1")
    assert done.stdout == "3\n"
    assert not done.stderr
