"""Methods, and the table that names them."""

from types import ModuleType

from protojax.methods import cope, ppe

# Each has a dataclass `Settings` and `make(settings, network, spec)`, which returns a `Learner`.
METHODS: dict[str, ModuleType] = {"cope": cope, "ppe": ppe}
