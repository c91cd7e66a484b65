"""Experience replay (Chaudhry et al., 2019): cross-entropy on the batch and a few exemplars.

With no memory it is plain fine-tuning, and with CoPE's class-balanced memory it is CoPE-CE.
"""

import flax.linen as nn
from jax import Array

from protojax import memory
from protojax.learner import Batch, Learner, Spec, concatenate
from protojax.methods import baseline
from protojax.methods.baseline import Loss, Model, ReplaySettings


def make(
    settings: ReplaySettings, network: nn.Module, spec: Spec, *, balanced: bool = False
) -> Learner:
    def make_loss(model: Model, exemplars: memory.Memory, batch: Batch, key: Array) -> Loss:
        both = concatenate(batch, memory.sample(exemplars, key, settings.replay_rows))
        return lambda forward: forward.cross_entropy(both)

    network = baseline.classifier(network, spec)
    return baseline.replay_learner(settings, network, spec, make_loss, balanced=balanced)


def make_balanced(settings: ReplaySettings, network: nn.Module, spec: Spec) -> Learner:
    return make(settings, network, spec, balanced=True)


def make_finetune(settings: baseline.Settings, network: nn.Module, spec: Spec) -> Learner:
    return make(ReplaySettings(**vars(settings)), network, spec._replace(memory_size=0))
