"""The report's figures. Each function draws one, and its docstring is the caption."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from protojax.reporting.features import Features
from protojax.reporting.runs import Run

STYLE: Any = {
    "text.parse_math": False,  # Names with dollar signs stay text.
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
}

_MOST_NAMES = 30
_MOST_CELLS = 500
_MARKERS, _LINES = "osD^v", ("-", "--", ":", "-.")


def stream(runs: Sequence[Run]) -> Figure:
    """Accuracy on the classes seen so far. A band spans the seeds."""
    figure, (axes,) = _figure(8, 4)
    lines = [
        _band(axes, run.events("evaluate"), "step", lambda e: 100 * e["accuracy"], **_style(i))
        for i, run in enumerate(runs)
    ]
    axes.set(xlabel="batches seen", ylabel="accuracy, %", xlim=(0, None))
    _legend(figure, lines, [run.name for run in runs])
    return figure


def costs(runs: Sequence[Run]) -> Figure:
    """Final accuracy against the size of the state and the time spent training."""
    figure, (left, right) = _figure(9, 3.6, columns=2)
    points = []
    for i, run in enumerate(runs):
        accuracy = 100 * np.mean([*run.by_seed("final_accuracy").values()])
        left.plot(run.results["state_bytes"] / 1e6, accuracy, **_style(i))
        points += right.plot(run.training_seconds, accuracy, **_style(i))
    for axes, label in ((left, "state, MB"), (right, "training, seconds a seed")):
        low, high = axes.dataLim.intervalx
        axes.set(xlabel=label, ylabel="final accuracy, %", xscale="log", xlim=(low / 4, high * 4))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(LogFormatter(labelOnlyBase=True))
    _legend(figure, points, [run.name for run in runs])
    return figure


def task_matrix(run: Run) -> Figure:
    """Accuracy on each task, after each task: the mean over seeds."""
    matrix = 100 * np.array([*run.by_seed("accuracy_matrix").values()], float).mean(axis=0)
    figure, (axes,) = _figure(5, 4.2)
    edges = (0.5, len(matrix) + 0.5, len(matrix) + 0.5, 0.5)
    figure.colorbar(axes.imshow(matrix, "Blues", vmin=0, vmax=100, extent=edges), label="%")
    for (i, j), value in np.ndenumerate(matrix if len(matrix) <= 10 else []):
        if j <= i:
            colour = "white" if value > 60 else "black"
            axes.text(j + 1, i + 1, f"{value:.0f}", ha="center", va="center", color=colour)
    axes.set(xlabel="tested on task", ylabel="after task")
    _whole_numbers(axes.xaxis, axes.yaxis)
    return figure


def confusion(run: Run) -> Figure:
    """The share of each class that the final models assign to each class."""
    counts, names = run.confusion, run.class_names
    starts = np.arange(0, len(names), math.ceil(len(names) / _MOST_CELLS))
    counts = np.add.reduceat(np.add.reduceat(counts, starts, axis=0), starts, axis=1)
    shares = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    figure, (axes,) = _figure(5.4, 4.6)
    edges = (-0.5, len(names) - 0.5, len(names) - 0.5, -0.5)
    # A square root shows the many small confusions beside the diagonal.
    image = axes.imshow(shares, "Blues", matplotlib.colors.PowerNorm(0.5, 0, 100), extent=edges)
    figure.colorbar(image, label="%")
    axes.set(xlabel="predicted class", ylabel="true class")
    _name_ticks(axes.xaxis, names)
    _name_ticks(axes.yaxis, names)
    return figure


def classes(run: Run) -> Figure:
    """Final accuracy on each class, over all seeds."""
    accuracies, names = 100 * run.class_accuracies(), run.class_names
    figure, (axes,) = _figure(9, 3)
    if len(names) <= _MOST_CELLS:
        axes.bar(np.arange(len(names)), accuracies)
    else:
        axes.plot(accuracies, ",")
    axes.set(xlabel="class", ylabel="accuracy, %", ylim=(0, 100), xlim=(-0.6, len(names) - 0.4))
    _name_ticks(axes.xaxis, names)
    return figure


def attractor_share(run: Run) -> Figure:
    """The attractor's share of CoPE's loss. The band spans the seeds."""
    figure, (axes,) = _figure(5, 3.2)
    events = [[each for each in seed if each["loss"]] for seed in run.events("train")]
    _band(axes, events, "step", lambda event: 100 * event["attractor"] / event["loss"])
    axes.set(xlabel="batches seen", ylabel="attractor, % of the loss", ylim=(0, None))
    return figure


def bases(run: Run) -> Figure:
    """PPE's threshold, and the total rank of its bases, at the end of each stage."""
    figure, panels = _figure(7, 3, columns=2)
    events = [[{**e, "stage": e["task"] + 1} for e in seed] for seed in run.events("end_task")]
    for axes, key in zip(panels, ("threshold", "rank"), strict=True):
        _band(axes, events, "stage", lambda event, key=key: event[key], marker="o")  # type: ignore[misc]
        axes.set(xlabel="stage", ylabel=key)
        _whole_numbers(axes.xaxis)
    return figure


def tsne(features: Features) -> Figure:
    """t-SNE of the first seed's test features. Large dots are prototypes."""
    points, prototypes = features.flattened()
    figure, (axes,) = _figure(6.4, 5)
    count = len(features.names)
    if count <= 20:
        colours = matplotlib.colormaps["tab10" if count <= 10 else "tab20"](np.arange(count))
        dots = [axes.scatter([], [], color=colour) for colour in colours]
        _legend(figure, dots, features.names)
    else:
        scale = matplotlib.cm.ScalarMappable(matplotlib.colors.Normalize(1, count), "turbo")
        colours = scale.to_rgba(np.arange(1, count + 1))
        figure.colorbar(scale, ax=axes, label="class, in order of arrival")
    x, y = points.T
    axes.scatter(x, y, c=colours[features.labels], s=6, linewidths=0, rasterized=True)
    x, y = prototypes.T
    axes.scatter(x, y, c=colours[: len(x)], s=45, edgecolors="black")
    axes.set_axis_off()
    return figure


def prototype_cosines(features: Features) -> Figure:
    """The cosine of each final prototype with the mean of its class's test features."""
    figure, (axes,) = _figure(5, 3.2)
    cosines, tasks = features.cosines(), features.tasks + 1
    axes.plot(tasks, cosines, ".", alpha=0.4)
    axes.plot(np.unique(tasks), [cosines[tasks == each].mean() for each in np.unique(tasks)], "C0")
    axes.set(xlabel="the class's task", ylabel="cosine")
    axes.ticklabel_format(useOffset=False)
    _whole_numbers(axes.xaxis)
    return figure


def prototype_history(features: Features) -> Figure:
    """The same cosine over the stream, as a mean over classes."""
    figure, (axes,) = _figure(6.4, 3.2)
    lines = []
    for relation in (np.equal, np.less):
        events = [
            {**event, "cosine": event["cosines"][chosen].mean()}
            for event in features.history
            if (chosen := relation(features.tasks, event["task"])).any()
        ]
        lines.append(_band(axes, [events], "step", lambda event: event["cosine"], marker="o"))
    axes.set(xlabel="batches seen", ylabel="cosine", xlim=(0, None))
    axes.ticklabel_format(useOffset=False)
    _legend(figure, lines, ["the task under way", "earlier tasks"])
    return figure


def _figure(width: float, height: float, columns: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure((width, height), layout="constrained")
    return figure, list(figure.subplots(1, columns, squeeze=False)[0])


def _band(axes: Axes, seeds: list[list[dict]], x: str, value: Callable, **style: Any) -> Any:
    """The mean over seeds, within their range. Their events may fall on different steps."""
    seeds = [events for events in seeds if events]
    grid = np.unique([event[x] for events in seeds for event in events])
    curves = [np.interp(grid, [e[x] for e in each], list(map(value, each))) for each in seeds]
    values = np.array(curves or [grid])
    (line,) = axes.plot(grid, values.mean(axis=0), markersize=3, **style)
    axes.fill_between(grid, values.min(0), values.max(0), color=line.get_color(), alpha=0.2, lw=0)
    return line


def _style(number: int) -> dict[str, Any]:
    """Colours repeat after ten runs, and the shapes then change."""
    cycle = number // 10
    return {"color": f"C{number % 10}", "marker": _MARKERS[cycle % 5], "ls": _LINES[cycle % 4]}


def _legend(figure: Figure, handles: list, names: Sequence[str]) -> None:
    columns = math.ceil(len(names) / 18)
    figure.set_figwidth(figure.get_figwidth() + 2.2 * (columns - 1))
    figure.legend(handles, [_short(n, 36) for n in names], loc="outside right upper", ncols=columns)


def _name_ticks(axis: Any, names: list[str]) -> None:
    places = range(0, len(names), math.ceil(len(names) / _MOST_NAMES))
    labels = [_short(names[place], 16) for place in places]
    turned = axis.axis_name == "x" and max(map(len, labels)) > 2
    axis.set_ticks(places, labels, rotation=90 * turned, fontsize=7)


def _short(name: str, width: int) -> str:
    return name if len(name) <= width else f"{name[: width // 2]}…{name[1 - width // 2 :]}"


def _whole_numbers(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
