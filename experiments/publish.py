"""Takes finished cells into experiments/results/, and fills in the tables of docs/results.md.

    python -m experiments.publish [FOLDER]

FOLDER, by default runs/, has the folders of the sweeps cope, ppe and wisp.
"""

import json
import re
import statistics
import sys
from pathlib import Path

import numpy as np

from experiments import leaky, tables
from protojax.reporting.comparison import estimate
from protojax.reporting.tables import show

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs/results.md"
SWEEPS = ("cope", "ppe", "wisp")


def stored(sweep):
    lines = (HERE / f"results/{sweep}.jsonl").read_text().splitlines()
    return {record["cell"]: record for record in map(json.loads, lines)}


def collect(sweep, folder):
    records = stored(sweep)
    for path in folder.glob("*/results.json"):
        name, seeds = path.parent.name, json.loads(path.read_text())["seeds"]
        if lost := set(records.get(name, {}).get("seeds", ())) - set(seeds):
            print(f"{name} stays as it was: {path} lacks its seeds {sorted(lost)}.")
        else:
            records[name] = summarize(path)
    lines = [json.dumps(records[cell]) + "\n" for cell in sorted(records)]
    (HERE / f"results/{sweep}.jsonl").write_text("".join(lines))


def summarize(path):
    results = json.loads(path.read_text())
    assert results["tested_on"] == "test", path
    record = {"cell": path.parent.name, "seeds": results["seeds"], "device": results["device"]}
    matrices = [np.array(each, float) for each in results["accuracy_matrix"] if each]
    measures = {
        "final_accuracy": results["final_accuracy"],
        "ppe_forgetting": list(map(ppe_forgetting, matrices)),
    }
    if results["config"]["method"]["name"] == "ppe":
        pairs = zip(results["seeds"], results["diverged_at"], strict=True)
        matrices = leaky.accuracy_matrices(path.parent, [seed for seed, at in pairs if not at])
        measures["leaky_final_accuracy"] = [each[-1].mean() for each in matrices]  # Equal tasks.
        if results["config"].get("keep_models"):
            measures["leaky_ppe_forgetting"] = list(map(ppe_forgetting, matrices))
    record |= {key: [x and round(x, 4) for x in values] for key, values in measures.items()}
    if forgetting := [each for each in results["forgetting"] if each is not None]:
        record["mean_forgetting"] = round(statistics.fmean(forgetting), 4)
    if (search := path.parent / "search/search.json").exists():
        record["chosen"] = json.loads(search.read_text())["chosen"]
    return record


def ppe_forgetting(matrix):
    """As PPE's code has it: the last row counts toward the best, and the last task too."""
    return np.mean(np.nanmax(matrix, axis=0) - matrix[-1])


def page():
    """The text of the page, with each table between its markers made anew."""
    records = {f"{s}/{cell}": record for s in SWEEPS for cell, record in stored(s).items()}

    def measured(cell, measure="final_accuracy"):
        if not (values := records.get(tables.SAME.get(cell, cell), {}).get(measure)):
            return "not run"
        finite = [each for each in values if each is not None]
        lost = f", {len(values) - len(finite)} diverged" * (len(finite) < len(values))
        return f"{show(estimate(finite))} ({len(finite)}{lost})"

    def presets(entries):
        yield ["preset", "published", "measured here", "each seed, from 0", "forgetting"]
        for preset, (cell, published) in entries.items():
            record = records.get(cell, {})
            accuracies = record.get("final_accuracy", ())
            each = ", ".join("diverged" if x is None else f"{100 * x:.2f}" for x in accuracies)
            forgetting = f"{100 * fall:.1f}" if (fall := record.get("mean_forgetting")) else ""
            yield [f"`{preset}`", published, measured(cell), each, forgetting]

    def grid(table):
        yield ["", "", *table.columns]
        for label, entries in table.rows.items():
            yield [label, "published", *(figure for _, figure in entries)]
            yield ["", "here", *(measured(cell, table.measure) for cell, _ in entries)]
            if table.leaky:
                leaks = (measured(cell, f"leaky_{table.measure}") for cell, _ in entries)
                yield ["", "here, with the leak", *leaks]

    def protocols():
        yield ["", "published", "here", "here, under the published protocol (leaks)"]
        for label, (cell, measure, published) in tables.PROTOCOLS.items():
            yield [label, published, measured(cell, measure), measured(cell, f"leaky_{measure}")]

    contents = {name: grid(table) for name, table in tables.GRIDS.items()}
    contents |= {"presets": presets(tables.PRESETS), "pretrained": presets(tables.PRETRAINED)}
    contents["ppe protocols"] = protocols()

    def fill(found):
        head, *body = contents[found[1]]
        lines = [f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *body)]
        return f"<!-- {found[1]} -->\n{''.join(lines)}<!-- end -->"

    return re.sub(r"<!-- (.*?) -->.*?<!-- end -->", fill, PAGE.read_text(), flags=re.DOTALL)


if __name__ == "__main__":
    for name in SWEEPS:
        collect(name, Path(*sys.argv[1:] or ["runs"]) / name)
    PAGE.write_text(page())
