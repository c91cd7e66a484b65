"""`protojax report`: one page, its figures as files, and its table in three formats."""

import base64
import html
import io
import itertools
import math
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from protojax import paths
from protojax.errors import UserError, writing
from protojax.reporting import comparison, features, figures, runs
from protojax.reporting.progress import counter
from protojax.reporting.runs import Run
from protojax.reporting.tables import Table

_OF_METHOD = {"cope": [figures.attractor_share], "ppe": [figures.bases]}
_OF_RUN = (figures.task_matrix, figures.confusion, figures.classes)
_OF_FEATURES = (figures.tsne, figures.prototype_cosines, figures.prototype_history)
_NAMES = [draw.__name__ for draw in itertools.chain(_OF_RUN, _OF_FEATURES, *_OF_METHOD.values())]
_FIGURE_FILE = re.compile(rf"(stream|costs|\d+_\w+_({'|'.join(_NAMES)}))\.(png|pdf)")
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>protojax report</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 76em; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 2em; border-top: 1px solid #ccc; padding-top: 1em; overflow-wrap: anywhere }
table { border-collapse: collapse; display: block; overflow-x: auto }
th, td { padding: .3em .7em; text-align: right; border-bottom: 1px solid #ddd }
td:not(:last-child) { white-space: nowrap; font-variant-numeric: tabular-nums }
th:first-child, td:first-child { text-align: left }
figure { display: inline-table; margin: 1em 1.5em 1em 0; vertical-align: top }
figcaption { display: table-caption; caption-side: bottom; color: #555 }
img { max-width: 100% }
</style>
<h1>protojax report</h1>"""


def write(folders: Sequence[Path], out: Path | None, *, with_features: bool = True) -> None:
    """Writes to `out`, or else to a new folder under `reports/`."""
    found = runs.load(folders)
    table, drawable = comparison.compare(found), [run for run in found if run.seeds]
    table.notes.extend(f"{name} is unfinished, and left out." for name in runs.unfinished(folders))
    files = {
        "table.md": table.markdown().encode(),
        "table.tex": table.latex().encode(),
        "table.csv": table.csv().encode("utf-8-sig"),  # The mark tells Excel the encoding.
    }

    def show(draw: Callable[[Any], Figure], subject: Any, prefix: str = "") -> str:
        figure, name = draw(subject), f"figures/{prefix}{draw.__name__}"
        for kind in ("png", "pdf"):
            figure.savefig(file := io.BytesIO(), format=kind)
            files[f"{name}.{kind}"] = file.getvalue()
        source = "data:image/png;base64," + base64.b64encode(files[f"{name}.png"]).decode()
        caption, width = html.escape(draw.__doc__ or ""), round(100 * figure.get_figwidth())
        image = f'<img alt="{caption}" width="{width}" src="{source}">'
        return f"<figure>{image}<figcaption>{caption}</figcaption></figure>"

    page = [_HEAD, table.html()]
    with (
        matplotlib.rc_context(figures.STYLE),
        warnings.catch_warnings(),
        counter(len(drawable), "run") as add,
    ):
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        page += [show(draw, drawable) for draw in (figures.stream, figures.costs) if drawable]
        for number, run in enumerate(drawable, start=1):
            prefix = f"{number}_{re.sub(r'[^a-zA-Z0-9_]+', '_', run.name)[-60:]}_"
            page += _section(run, partial(show, prefix=prefix), with_features)
            add(1)
    files["index.html"] = "\n".join(page).encode()

    with writing(out or "reports"):
        out = out or paths.new_folder(Path("reports"), found[0].name)
        (out / "figures").mkdir(parents=True, exist_ok=True)
        for earlier in (out / "figures").iterdir():
            if _FIGURE_FILE.fullmatch(earlier.name):
                earlier.unlink()
        for name, contents in files.items():
            with paths.replacing(out / name) as file:
                file.write(contents)
    print(f"The report is {out / 'index.html'}, beside its figures and tables.")


def _section(run: Run, show: Callable[..., str], with_features: bool) -> Iterator[str]:
    yield f"<h2>{html.escape(run.name)}</h2>"
    own = _OF_METHOD.get(run.results["config"]["method"]["name"], [])
    for draw in (*_OF_RUN, *own):
        yield show(draw, run)
    try:
        if with_features:
            yield show(figures.tsne, sample := features.of(run))
            if sample.prototypes is not None:
                yield show(figures.prototype_cosines, sample)
            if sample.history:
                yield show(figures.prototype_history, sample)
    except UserError as error:
        print(message := f"{run.name} has no figures of its features. {error}", file=sys.stderr)
        yield f"<p>{html.escape(message)}</p>"
    rows = [
        {"class": name, "accuracy, %": "" if math.isnan(value) else 100 * value}
        for name, value in zip(run.class_names, run.class_accuracies(), strict=True)
    ]
    yield f"<details><summary>Each class</summary>{Table(rows, []).html()}</details>"
