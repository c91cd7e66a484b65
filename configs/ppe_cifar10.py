"""PPE on CIFAR-10 in five stages."""

from ml_collections import ConfigDict

from protojax.config import default


def get_config() -> ConfigDict:
    config = default(method="ppe", model="resnet", source="cifar10")
    config.model.grid = 2
    config.model.features = None
    config.method.prototype_learning_rate = 10.0
    config.method.prototype_rate_halvings = (399, 449)
    config.method.contrastive_weight = 0.03
    config.method.projection_head = False
    config.method.similarity_weight = 4.0
    config.method.warmup_steps = 700
    return config
