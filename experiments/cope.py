"""The tables in the appendix of the CoPE paper. Cheap cells come first."""

from protojax import config
from protojax.sweep import Search

SEEDS = tuple(range(5))
GRID = {"method.learning_rate": (0.05, 0.01, 0.005, 0.001), "method.iterations": (1, 5)}
BALANCED = ("mnist", "cifar10", "cifar100")
ABLATIONS = {
    **{f"momentum_{value}": {"method.momentum": value} for value in (0.1, 0.9, 0.95, 0.99)},
    "attractor": {"method.repellor": False},
    "repellor": {"method.attractor": False},
}
MINI = {
    "mnist": ("cope_mnist_mini", {}),
    "cifar10": ("cope_cifar10", {"data.samples_per_task": 2000, "model.features": 128}),
}
# Preset, its changes, the tasks that are large in turn, and the two caps on a task.
IMBALANCED = {
    "mnist": ("cope_mnist_mini", {"model.features": 64}, (1, 2, 3, 4, 5), 2000, 200),
    "cifar10": ("cope_cifar10", {"model.features": 128}, (1, 2, 3, 4, 5), 4000, 400),
    "cifar100": ("cope_cifar100", {}, (1, 5, 10, 15, 20), 2500, 1000),
}


def load(preset, *changes):
    return config.load(preset, {"seeds": SEEDS} | {k: v for c in changes for k, v in c.items()})


def ablations(data):
    """Tables 1 and 2, and Figure 2."""
    yield data, (main := load(f"cope_{data}"))
    for name, change in ABLATIONS.items():
        if (cell := load(f"cope_{data}", change)) != main:
            yield f"{data}_{name}", cell
    if data == "mnist":
        yield "mnist_mini", load("cope_mnist_mini")
        yield "mnist_no_pseudo", load("cope_mnist", {"method.pseudo_prototypes": False})


def mini(data):
    """Table 3."""
    iid = {"method.name": "finetune", "data.iid": True}
    rows = {
        "iid_offline": {**iid, "data.epochs": 50},
        "iid_online": iid,
        **{
            name: {"method.name": name}
            for name in ("finetune", "gem", "icarl", "er", "mir", "gss", "cope")
        },
    }
    for name, change in rows.items():
        yield f"{data}_mini_{name}", Search(load(*MINI[data], change), GRID, seeds=(0, 1, 2))


def imbalanced(data):
    """Table 4."""
    preset, change, turns, large, small = IMBALANCED[data]
    for name in ("cope", "cope_ce", "gss", "mir", "er"):
        for turn in turns:
            caps = tuple(large if task == turn else small for task in range(1, turns[-1] + 1))
            cell = load(preset, change, {"method.name": name, "data.samples_per_task": caps})
            yield f"{data}_large{turn}_{name}", Search(cell, GRID, seeds=(0, 1))


def get_sweep():
    cells = {}
    for data in BALANCED:
        cells.update(ablations(data))
        cells.update(mini(data) if data in MINI else ())
        cells.update(imbalanced(data))
    return cells
