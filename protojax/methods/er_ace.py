"""Experience replay with asymmetric cross-entropy (Caccia et al., ICLR 2022).

New rows compete only among the classes of their batch, so they do not push old classes away.
"""

import flax.linen as nn
from jax import Array

from protojax import memory, prototypes
from protojax.learner import Batch, Learner, Spec
from protojax.methods import baseline
from protojax.methods.baseline import Loss, Model, ReplaySettings


def make(settings: ReplaySettings, network: nn.Module, spec: Spec) -> Learner:
    def make_loss(model: Model, exemplars: memory.Memory, batch: Batch, key: Array) -> Loss:
        present = prototypes.present(batch.labels, batch.mask, spec.num_classes)
        replay = memory.sample(exemplars, key, settings.replay_rows)
        return lambda forward: (
            forward.cross_entropy(batch, present) + forward.cross_entropy(replay, model.seen)
        )

    baseline.require_memory(spec)
    network = baseline.classifier(network, spec)
    return baseline.replay_learner(settings, network, spec, make_loss)
