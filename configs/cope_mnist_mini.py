"""CoPE on Split-MNIST-mini: 1,000 samples a task, a small network and memory."""

from ml_collections import ConfigDict

from protojax.config import default


def get_config() -> ConfigDict:
    config = default(method="cope", model="mlp", source="mnist")
    config.data.samples_per_task = 1000
    config.memory_size = 300
    config.model.hidden = 100
    config.model.features = 32
    config.method.learning_rate = 0.05
    config.method.iterations = 5
    return config
