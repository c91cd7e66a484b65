"""Networks, and the table that names them.

A network is a Flax module called as `network(inputs, mask)`. Given a row mask it is training, and
normalises by the statistics of the real rows; given None it uses stored statistics.
"""

from types import ModuleType

from protojax.models import mlp, none, resnet

# Each has a dataclass `Settings` and `make(settings)`.
MODELS: dict[str, ModuleType] = {"mlp": mlp, "none": none, "resnet": resnet}
