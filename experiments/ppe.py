"""The tables of the PPE paper. MiniImageNet must be in the folder that its preset names."""

from protojax import config

SEEDS = tuple(range(15))
MEMORIES = {"cifar10": (10, 20, 100), "cifar100": (100, 200, 500), "miniimagenet": (100, 200, 500)}
REPLAYING = ("er", "mir", "cope", "scr", "rar", "dvc", "pcr")
FIXED = {"method.fixed_threshold": 0.9}
NO_PCE = {**FIXED, "method.prototype_ce_weight": 0}
COMPONENTS = {"base": {**NO_PCE, "method.similarity_weight": 0}, "psp": NO_PCE, "psp_pce": FIXED}
THRESHOLDS = (0.3, 0.5, 0.7, 0.75, 0.8, 0.85)  # 0.9 is psp_pce.


def get_sweep():
    changes = {}
    for data, sizes in MEMORIES.items():
        changes[data] = {"keep_models": True}  # For leaky.py.
        if data != "cifar10":  # Table 3.
            changes |= {f"{data}_{name}": change for name, change in COMPONENTS.items()}
        if data == "cifar100":  # Table 4, and our own variant.
            changes |= {f"{data}_fixed_{e}": {"method.fixed_threshold": e} for e in THRESHOLDS}
            changes[f"{data}_frozen"] = {"method.name": "ppe_frozen"}
        changes[f"{data}_pass"] = {"method.name": "pass"}  # Tables 1 and 2.
        for method in REPLAYING:
            for size in sizes:
                changes[f"{data}_{method}_{size}"] = {"method.name": method, "memory_size": size}
    return {
        name: config.load(f"ppe_{name.partition('_')[0]}", {"seeds": SEEDS, **change})
        for name, change in changes.items()
    }
