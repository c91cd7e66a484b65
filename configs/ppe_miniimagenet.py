"""PPE on MiniImageNet in ten stages. Set data.source to your copy, as folders of images."""

from ml_collections import ConfigDict

from protojax.config import default


def get_config() -> ConfigDict:
    config = default(method="ppe", model="resnet", source="./miniimagenet")
    config.data.image_size = 84
    config.data.tasks = 10
    config.model.grid = 2
    config.model.features = None
    config.method.learning_rate = 0.03
    config.method.prototype_ce_weight = 1.0
    config.method.pixel_mean = (0.485, 0.456, 0.406)
    config.method.pixel_deviation = (0.229, 0.224, 0.225)
    return config
