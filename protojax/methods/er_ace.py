"""Experience replay with asymmetric cross-entropy (Caccia et al., ICLR 2022).

New rows compete only among the classes of their batch, so they do not push old classes away.
"""

import flax.linen as nn
from jax import Array

from protojax import memory, prototypes
from protojax.learner import Batch, Learner, Spec
from protojax.methods import baseline
from protojax.methods.baseline import Loss, Model, Settings


def make(settings: Settings, network: nn.Module, spec: Spec) -> Learner:
    def make_loss(model: Model, exemplars: memory.Memory, batch: Batch, key: Array) -> Loss:
        present = prototypes.present(batch.labels, batch.mask, spec.num_classes)
        replay = memory.sample_like(exemplars, key, batch)
        return lambda forward: (
            forward.cross_entropy(batch, present) + forward.cross_entropy(replay, model.seen)
        )

    baseline.require_memory(spec)
    network, rate = baseline.classifier(network, spec), settings.learning_rate
    return baseline.replay_learner(network, spec, rate, settings.iterations, make_loss)
