"""Experience replay (Chaudhry et al., 2019): cross-entropy on the batch and as many exemplars.

With no memory it is plain fine-tuning, and with CoPE's class-balanced memory it is CoPE-CE.
"""

from functools import partial

import flax.linen as nn
from jax import Array

from protojax import memory
from protojax.learner import Batch, Learner, Spec, concatenate
from protojax.methods import baseline
from protojax.methods.baseline import Loss, Model, Settings


def make(settings: Settings, network: nn.Module, spec: Spec, *, balanced: bool = False) -> Learner:
    def make_loss(model: Model, exemplars: memory.Memory, batch: Batch, key: Array) -> Loss:
        both = concatenate(batch, memory.sample_like(exemplars, key, batch))
        return lambda forward: forward.cross_entropy(both)

    network, rate = baseline.classifier(network, spec), settings.learning_rate
    return baseline.replay_learner(
        network, spec, rate, settings.iterations, make_loss, balanced=balanced
    )


make_balanced = partial(make, balanced=True)
