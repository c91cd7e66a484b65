"""What every method owes the rest of the library, on each kind of input and network."""

import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from protojax import config
from protojax.learner import Spec
from protojax.methods import METHODS, ppe
from protojax.models import BatchNorm, Conv
from protojax.testing import check_learner
from protojax.training import placement, programs

MLP = {"model.hidden": 16, "model.features": 8, "method.learning_rate": 0.001}
RESNET = {"model.name": "resnet", "model.width": 2, "method.learning_rate": 0.001}
IMAGE, VECTOR = (12, 12, 3), (7,)
AUGMENTING = ("dvc", "pass", "pcr", "rar", "scr")
CASES = {
    **{name: (IMAGE if name in AUGMENTING else VECTOR, MLP) for name in METHODS},
    "ppe": (VECTOR, {**MLP, "method.warmup_steps": 1}),
    "wisp": (VECTOR, {}),
    "cope-resnet": (IMAGE, {**RESNET, "method.iterations": 1}),
    "ppe-resnet": (IMAGE, {**RESNET, "method.warmup_steps": 1}),
    "wisp-images": (IMAGE, {"method.first_filters": 8, "method.second_filters": 16}),
}


def build(case):
    shape, overrides = CASES[case]
    fields = {"method.name": case.split("-")[0], "memory_size": 20, **overrides}
    checked = config.check(config.load("cope_digits", fields))
    spec = checked.spec(shape, np.uint8, 5)
    return checked.learner(spec), spec


class OneConvolution(nn.Module):
    @nn.compact
    def __call__(self, inputs, mask):
        return nn.relu(BatchNorm()(Conv(4, stride=2)(inputs), mask)).mean(axis=(1, 2))


@pytest.mark.parametrize("case", [case for case in CASES if case != "ppe-resnet"])
def test_the_contract(case):
    check_learner(*build(case), rows=60 if "wisp" in case else 10)


def test_the_contract_of_ppe_with_convolutions():
    spec = Spec(IMAGE, np.uint8, 5)
    check_learner(ppe.make(ppe.Settings(0.001, warmup_steps=1), OneConvolution(), spec), spec)


def test_the_contract_catches_a_learner_that_reads_padding():
    learner, spec = build("finetune")
    careless = learner._replace(step=lambda s, b: learner.step(s, b._replace(mask=b.mask | True)))
    with pytest.raises(AssertionError, match="Padded rows"):
        check_learner(careless, spec)


@pytest.mark.parametrize(
    ("case", "seeds"), [(case, 4) for case in CASES] + [("cope-resnet", 1), ("wisp-images", 1)]
)
def test_it_lowers_for_accelerators(case, seeds):
    learner, spec = build(case)
    group = placement.Placement(tuple(jax.devices()[:seeds]), width=seeds)

    def everything(key, chunk, steps):
        state, _ = programs.train_chunk(learner.step, learner.init(key), chunk, steps)
        if learner.end_task:
            state, _ = learner.end_task(state, jax.tree.map(lambda x: x[0], chunk))
        model = learner.prepare(learner.settle(state) if learner.settle else state)
        labels = programs.classify_chunk(learner.predict, model, chunk.inputs, steps)
        return learner.embed(model, chunk.inputs[0]), labels

    chunk = jax.tree.map(lambda x: jnp.broadcast_to(x, (seeds, 2, *x.shape)), spec.blank_batch(4))
    mapped = jax.jit(group.map(everything), in_shardings=group.sharding)
    exported = jax.export.export(mapped, platforms=["cuda", "tpu"])(
        jax.random.split(jax.random.key(0), seeds), chunk, jnp.ones(seeds, int)
    )
    text = exported.mlir_module()
    assert "lapack" not in text
    if "resnet" in case:
        # Only XLA's own gradient of a strided convolution dilates its input.
        assert re.search(r"stablehlo.convolution.*lhs_dilate = \[2, 2\]", text)
        assert "optimization_barrier" not in text
