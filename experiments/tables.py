"""The tables of docs/results.md: which cell of a sweep goes where, beside what was published."""

from typing import NamedTuple

Entry = tuple[str, str]  # (sweep/cell, published figure)


class Grid(NamedTuple):
    columns: list[str]
    rows: dict[str, list[Entry]]
    measure: str = "final_accuracy"
    leaky: bool = False  # Whether to add the figures under PPE's published test protocol.


def grid(columns, rows, cell, **options):
    """`rows` and `columns` map a label to its part of `cell`; rows also hold published figures."""
    entries = {
        label: [
            (cell.format(row=row, column=column).rstrip("_"), figure.replace("±", " ± "))
            for column, figure in zip(columns.values(), figures.split(), strict=True)
        ]
        for label, (row, figures) in rows.items()
    }
    return Grid(list(columns), entries, **options)


PRESETS = {
    "wisp_mnist": ("wisp/mnist", ""),
    "wisp_cifar10": ("wisp/cifar10", ""),
    "wisp_cifar100_small": ("wisp/cifar100_small", ""),
    "wisp_cifar100": ("wisp/cifar100", ""),
    "wisp_cifar100_large": ("wisp/cifar100_large", ""),
    "cope_mnist": ("cope/mnist", "93.94"),
    "cope_mnist_mini": ("cope/mnist_mini", "86.54"),
    "cope_cifar10": ("cope/cifar10", "48.92"),
    "cope_cifar100": ("cope/cifar100", "21.62"),
    "ppe_cifar10": ("ppe/cifar10", "43.2"),
    "ppe_cifar100": ("ppe/cifar100", "22.0"),
    "ppe_frozen_cifar100": ("ppe/cifar100_frozen", ""),
}
PRETRAINED = {"wisp_cifar100_dinov2": ("wisp/cifar100_dinov2", "")}
PROTOCOLS = {
    "CIFAR-10, accuracy": ("ppe/cifar10", "final_accuracy", "43.2 ± 0.6"),
    "CIFAR-10, forgetting": ("ppe/cifar10", "ppe_forgetting", "23.3 ± 0.7"),
    "CIFAR-100, accuracy": ("ppe/cifar100", "final_accuracy", "22.0 ± 0.4"),
    "CIFAR-100, forgetting": ("ppe/cifar100", "ppe_forgetting", "14.8 ± 0.6"),
}

# Entries whose cell has another name. In Table 2, CIFAR-10 has a tenth of the memory.
SAME = {
    "cope/mnist_momentum_0.99": "cope/mnist",
    "cope/cifar10_momentum_0.99": "cope/cifar10",
    "cope/cifar100_momentum_0.9": "cope/cifar100",
    "ppe/cifar100_fixed_0.9": "ppe/cifar100_psp_pce",
    **{f"ppe/cifar10_{m}_200": f"ppe/cifar10_{m}_20" for m in ("scr", "rar", "dvc", "pcr")},
}

_DATA = {"MNIST": "mnist", "CIFAR-10": "cifar10", "CIFAR-100": "cifar100"}
_PPE_DATA = {"CIFAR-10": "cifar10", "CIFAR-100": "cifar100", "MiniImageNet": "miniimagenet"}
_IMBALANCED = {"CoPE": "cope", "CoPE-CE": "cope_ce", "GSS": "gss", "MIR": "mir", "reservoir": "er"}


def _by_data(*figures):
    return {label: pair for label, *pair in zip(_DATA, _DATA.values(), figures, strict=True)}


def _imbalanced(data, turns, *figures):
    rows = {f"task {turn}": (turn, each) for turn, each in zip(turns, figures, strict=True)}
    return grid(_IMBALANCED, rows, f"cope/{data}_large{{row}}_{{column}}")


def _replaying(data, sizes, *figures):
    names = ("ER", "MIR", "CoPE", "SCR", "RAR", "DVC", "PCR")
    rows = {name: (name.lower(), each) for name, each in zip(names, figures, strict=True)}
    return grid({str(size): size for size in sizes}, rows, f"ppe/{data}_{{row}}_{{column}}")


GRIDS = {
    "cope 1": grid(
        {value: value for value in ("0.1", "0.9", "0.95", "0.99")},
        _by_data(
            "93.49±0.70 94.11±0.34 93.96±0.30 93.94±0.20",
            "44.48±3.19 48.02±2.49 47.98±3.14 48.92±1.32",
            "15.79±1.16 21.62±0.69 21.56±0.58 20.01±1.81",
        ),
        "cope/{row}_momentum_{column}",
    ),
    "cope 2": grid(
        {"both": "", "attractor only": "attractor", "repellor only": "repellor"},
        _by_data(
            "93.94±0.20 93.25±0.22 93.84±0.48",
            "48.92±1.32 30.96±3.58 49.30±3.57",
            "21.62±0.69 15.85±0.34 9.43±0.94",
        ),
        "cope/{row}_{column}",
    ),
    "cope pseudo": grid(
        {"with": "", "without": "no_pseudo"},
        {"MNIST": ("mnist", "94.52 90.86")},
        "cope/{row}_{column}",
    ),
    "cope 3": grid(
        {"MNIST-mini": "mnist", "CIFAR10-mini": "cifar10"},
        {
            "iid-offline": ("iid_offline", "94.58±0.17 67.41±1.37"),
            "iid-online": ("iid_online", "87.57±3.54 42.50±2.15"),
            "finetune": ("finetune", "21.74±3.38 16.65±0.24"),
            "GEM": ("gem", "85.09±0.52 22.31±1.37"),
            "iCaRL": ("icarl", "83.23±0.92 26.54±2.73"),
            "reservoir": ("er", "82.73±2.39 38.21±3.39"),
            "MIR": ("mir", "84.40±0.91 37.20±2.74"),
            "GSS": ("gss", "82.60±2.90 33.56±1.70"),
            "CoPE": ("cope", "86.54±1.41 44.75±2.68"),
        },
        "cope/{column}_mini_{row}",
    ),
    "cope 4 mnist": _imbalanced(
        "mnist",
        range(1, 6),
        "83.4±2.0 81.8±1.2 75.9±3.2 64.8±5.1 64.2±2.3",
        "84.5±1.6 80.1±1.9 78.5±2.7 67.4±3.2 65.5±4.6",
        "85.1±0.6 79.6±2.0 81.5±2.3 72.4±3.0 72.1±4.0",
        "84.8±1.0 80.0±3.1 79.5±0.6 72.6±3.1 73.6±2.4",
        "84.0±1.3 80.7±1.8 79.1±0.7 77.2±3.4 73.2±4.0",
    ),
    "cope 4 cifar10": _imbalanced(
        "cifar10",
        range(1, 6),
        "39.0±1.3 36.4±3.0 32.3±3.0 32.6±3.6 35.5±3.4",
        "35.3±2.6 34.1±2.8 28.3±0.4 27.2±1.8 29.3±2.8",
        "36.2±2.5 34.6±2.5 29.5±1.5 29.6±2.1 31.4±2.1",
        "39.1±2.4 33.5±4.2 34.6±1.3 31.0±2.3 32.1±0.6",
        "37.3±3.3 33.9±2.9 28.3±2.4 27.6±2.7 28.8±1.9",
    ),
    "cope 4 cifar100": _imbalanced(
        "cifar100",
        (1, 5, 10, 15, 20),
        "18.2±0.6 11.7±0.6 10.2±0.8 18.4±0.9 11.1±0.6",
        "18.5±1.3 12.6±1.2 10.7±0.5 17.6±0.9 11.5±1.4",
        "19.2±0.9 11.1±0.7 11.1±0.3 17.8±0.7 11.9±0.7",
        "18.7±0.6 11.2±0.8 11.1±0.9 17.8±0.9 12.1±0.8",
        "18.5±1.5 12.8±1.3 11.1±0.4 17.6±0.4 12.5±1.1",
    ),
    "ppe 1 no memory": grid(
        _PPE_DATA,
        {"PPE": ("", "43.2±0.6 22.0±0.4 16.9±0.5"), "PASS": ("pass", "28.5±0.9 8.0±0.9 2.4±0.6")},
        "ppe/{column}_{row}",
    ),
    "ppe 1 cifar100": _replaying(
        "cifar100",
        (100, 200, 500),
        "7.5±0.2 7.9±0.3 9.6±0.5",
        "7.4±0.2 7.9±0.2 9.5±0.3",
        "7.0±0.2 7.5±0.2 8.9±0.3",
        "9.2±0.3 12.7±0.4 19.8±0.4",
        "9.7±0.4 13.3±0.3 19.0±0.4",
        "10.4±0.4 12.6±0.5 16.0±0.8",
        "13.4±0.6 16.8±0.3 21.8±0.6",
    ),
    "ppe 1 cifar10": _replaying(
        "cifar10",
        (10, 20, 100),
        "18.2±0.2 18.6±0.4 21.0±0.7",
        "18.3±0.3 18.6±0.4 20.7±0.4",
        "22.1±1.1 24.5±1.2 31.6±1.8",
        "20.0±2.1 26.2±2.2 39.3±1.3",
        "18.9±1.5 23.6±1.5 36.0±1.1",
        "22.1±1.7 26.4±0.2 40.0±1.9",
        "26.7±1.8 33.4±1.4 45.9±1.5",
    ),
    "ppe 1 miniimagenet": _replaying(
        "miniimagenet",
        (100, 200, 500),
        "5.6±0.2 6.2±0.2 7.6±0.4",
        "5.8±0.2 6.1±0.2 7.7±0.4",
        "3.9±0.2 4.5±0.2 5.8±0.3",
        "7.9±0.3 10.9±0.3 17.8±0.4",
        "8.7±0.4 12.1±0.4 18.2±0.3",
        "8.5±0.4 9.6±0.7 13.0±0.8",
        "12.6±0.5 15.3±0.8 19.6±0.8",
    ),
    "ppe 2": grid(
        _PPE_DATA,
        {
            "SCR": ("scr_200", "56.9±2.0 26.7±0.8 17.8±1.0"),
            "RAR": ("rar_200", "61.3±3.0 41.9±0.8 24.9±1.1"),
            "DVC": ("dvc_200", "48.1±2.8 39.0±0.9 34.2±0.9"),
            "PCR": ("pcr_200", "37.0±4.2 31.3±0.8 30.5±0.9"),
            "PPE": ("", "23.3±0.7 14.8±0.6 10.8±0.5"),
        },
        "ppe/{column}_{row}",
        measure="ppe_forgetting",
    ),
    "ppe 3": grid(
        {"CIFAR-100": "cifar100", "MiniImageNet": "miniimagenet"},
        {
            "ε fixed at 0.9": ("base", "19.1±0.3 14.5±0.3"),
            "with `L_psp`": ("psp", "19.6±0.3 14.9±0.3"),
            "and `L_pce`": ("psp_pce", "20.2±0.3 15.6±0.5"),
            "and adaptive ε": ("", "22.0±0.4 16.9±0.5"),
        },
        "ppe/{column}_{row}",
        leaky=True,
    ),
    "ppe 4": grid(
        {value: value for value in ("0.3", "0.5", "0.7", "0.75", "0.8", "0.85", "0.9")},
        {"CIFAR-100": ("", "13.1±0.3 17.0±0.3 21.2±0.3 21.6±0.3 21.6±0.3 21.5±0.4 20.2±0.3")},
        "ppe/cifar100_fixed_{column}",
        leaky=True,
    ),
}
