"""Methods, and the table that names them."""

from types import ModuleType

from protojax.methods import cope, ppe, wisp

# Each has a dataclass `Settings` and `make(settings, network, spec)`, which returns a `Learner`.
# One that sets `TRAINS_NETWORK = False` is given None for the network.
METHODS: dict[str, ModuleType] = {"cope": cope, "ppe": ppe, "wisp": wisp}
