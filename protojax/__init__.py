"""Online continual learning with prototypes, in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from protojax import (
        augment,
        config,
        errors,
        gpm,
        losses,
        main,
        memory,
        methods,
        models,
        prototypes,
        sweep,
        testing,
    )
    from protojax.estimator import OnlineClassifier
    from protojax.experiment import run

__version__ = "0.2.1"
__all__ = [
    "OnlineClassifier",
    "augment",
    "config",
    "errors",
    "gpm",
    "losses",
    "main",
    "memory",
    "methods",
    "models",
    "prototypes",
    "run",
    "sweep",
    "testing",
]

_DEFINED_IN = {"OnlineClassifier": "estimator", "run": "experiment"}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `protojax --help` does not wait for JAX."""
    if name in _DEFINED_IN:
        return getattr(importlib.import_module(f"protojax.{_DEFINED_IN[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"protojax.{name}")
    raise AttributeError(f"module 'protojax' has no attribute {name!r}")
