"""Methods, and the table that names them."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from protojax.learner import Learner, Spec
from protojax.methods import (
    baseline,
    cope,
    derpp,
    dvc,
    er,
    er_ace,
    gem,
    gss,
    icarl,
    mir,
    pass_,
    pcr,
    ppe,
    ppe_frozen,
    rar,
    scr,
    wisp,
)

type Make = Callable[[Any, Any, Spec], Learner]
type Exemplars = Literal["shared", "per_class"] | None


class Method(NamedTuple):
    settings: type
    make: Make
    exemplars: Exemplars = None
    trains_network: bool = True


METHODS = {
    "cope": Method(cope.Settings, cope.make, "per_class"),
    "cope_ce": Method(baseline.ReplaySettings, er.make_balanced, "per_class"),
    "derpp": Method(derpp.Settings, derpp.make, "shared"),
    "dvc": Method(dvc.Settings, dvc.make, "shared"),
    "er": Method(baseline.ReplaySettings, er.make, "shared"),
    "er_ace": Method(baseline.ReplaySettings, er_ace.make, "shared"),
    "finetune": Method(baseline.Settings, er.make_finetune),
    "gem": Method(gem.Settings, gem.make, "shared"),
    "gss": Method(gss.Settings, gss.make, "shared"),
    "icarl": Method(icarl.Settings, icarl.make, "per_class"),
    "mir": Method(mir.Settings, mir.make, "shared"),
    "pass": Method(pass_.Settings, pass_.make),
    "pcr": Method(pcr.Settings, pcr.make, "shared"),
    "ppe": Method(ppe.Settings, ppe.make),
    "ppe_frozen": Method(ppe_frozen.Settings, ppe_frozen.make),
    "rar": Method(rar.Settings, rar.make, "shared"),
    "scr": Method(scr.Settings, scr.make, "shared"),
    "wisp": Method(wisp.Settings, wisp.make, trains_network=False),
}


def register(
    name: str,
    settings: type,
    make: Make,
    *,
    exemplars: Exemplars = "shared",
    trains_network: bool = True,
) -> None:
    """Makes a method available as `method.name`.

    Args:
        name: Its name in configs.
        settings: A frozen dataclass, whose fields become those of `config.method`.
        make: Called as `make(settings, network, spec)`; returns a `Learner`.
        exemplars: None if it ignores `memory_size`; "per_class" if each class needs a slot.
        trains_network: If not, `make` gets None for the network.
    """
    METHODS[name] = Method(settings, make, exemplars, trains_network)
