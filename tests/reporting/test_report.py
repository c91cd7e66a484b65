import csv
import html.parser
import json
import shutil

import numpy as np
import pytest

import protojax
from protojax.reporting import comparison, features, runs
from protojax.reporting.tables import Table

NAMES = ["<b>", "=1+1", "50%_off", r"$\nonsense{$", "猫"]


def fake(name, accuracies, **config):
    blank = [None] * len(accuracies)
    results = {
        "config": {"data": {}, "method": {"name": "er"}, "model": {}, "memory_size": 9}
        | {"evaluate_every": None, **config},
        "seeds": list(accuracies),
        "final_accuracy": list(accuracies.values()),
        "diverged_at": [None if value else 7 for value in accuracies.values()],
        **dict.fromkeys(("forgetting", "anytime_accuracy"), blank),
        **{"state_bytes": 2e6, "seconds": {"train": 6}, "tested_on": "test", "device": "cpu"},
        "versions": {"protojax": protojax.__version__},
    }
    return runs.Run(name, None, results, "")


def test_intervals_pairs_and_flags():
    table = comparison.compare(
        [
            fake("a", {0: 0.5, 1: 0.6, 2: 0.7}),
            fake("b", {2: 0.73, 1: 0.61, 0: None, 5: 0.1}, memory_size=5, data={"tasks": 2}),
            fake("c", {9: 0.5}, method={"name": "wisp"}, model={"name": "none"}),
        ]
    )
    a, b, c = table.rows
    assert a["final accuracy"] == pytest.approx((60, 4.3027 * 10 / 3**0.5), rel=1e-4)
    assert (b["difference"], b["pairs"]) == (pytest.approx((2, 12.706), rel=1e-4), 2)
    assert (c["final accuracy"], c["difference"]) == ((50, None), (None, None))
    flags = [row["unlike the first in"] for row in table.rows]
    assert flags == ["", "stream, memory", "network, memory"]
    assert "b: Seed 0 diverged at step 7 and is left out of the mean." in table.notes
    assert table.notes[2].startswith("Training times do not compare")


def test_text_stays_text_in_every_format():
    table = Table([{"run": name, "gap": (-1.0, 0.5)} for name in (*NAMES[:3], "a|b")], ["<i>"])
    assert table.markdown().splitlines()[2::3] == [
        r"| \<b\> | -1.00 ± 0.50 |",
        r"| a\|b | -1.00 ± 0.50 |",
    ]
    assert r"50\%\_off & -1.00 $\pm$ 0.50 \\" in table.latex()
    assert r"\caption{\textless{}i\textgreater{}}" in table.latex()
    assert list(csv.reader(table.csv().splitlines()))[2] == ["'=1+1", "-1.0", "0.5"]
    assert "<td>&lt;b&gt;<td>" in table.html()


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.handle_starttag = lambda tag, attributes: self.tags.append((tag, dict(attributes)))
        self.handle_data = self.texts.append
        self.feed(path.read_text())


def test_a_report_of_two_runs(cli, digits, tmp_path):
    x, y = (part[digits.train.labels < 5][:200] for part in digits.train)
    np.savez("set.npz", x=x, y=y, class_names=NAMES)
    command = "--config=cope_digits", "--config.data.source=set.npz", "--config.data.tasks=2"
    cli(*command, "--config.seeds=(0,1)", "--config.keep_models=True", "--workdir=all/<i>cope")
    cli(*command, "--config.method.name=ppe", "--workdir=all/_ppe")

    assert cli("report", "all", "--out=report")[0] == 0
    page = Page(tmp_path / "report/index.html")
    assert {*NAMES, "<i>cope"} <= {text.strip() for text in page.texts}
    assert not {"b", "i", "script", "link"} & {tag for tag, _ in page.tags}
    images = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    assert all(source.startswith("data:image/png") for source in images)
    files = [len(list(tmp_path.glob(f"report/figures/*.{kind}"))) for kind in ("png", "pdf")]
    assert files == [len(images)] * 2 == [2 + 7 + 6] * 2
    first, _ = csv.DictReader((tmp_path / "report/table.csv").open(encoding="utf-8-sig"))
    results = json.loads((tmp_path / "all/<i>cope/results.json").read_text())
    assert float(first["final accuracy"]) == pytest.approx(100 * np.mean(results["final_accuracy"]))
    sample = features.of(runs.load([tmp_path / "all"])[0])
    assert sample.cosines().min() > 0.5
    before, after = (event["cosines"] for event in sample.history)
    assert after == pytest.approx(sample.cosines())
    assert before[sample.tasks == 1].max() < after[sample.tasks == 1].min()

    (tmp_path / "all/_ppe/results.json").rename("results.json")
    (tmp_path / "report/figures/mine.png").touch()
    (tmp_path / "code.py").write_text("open('imported', 'w').close()")
    cli("report", "all", "--out=report", "--no-features", "--code=code.py")
    assert "ppe is unfinished" in (tmp_path / "report/table.md").read_text()
    assert len(list(tmp_path.glob("report/figures/*.png"))) == 2 + 4 + 1
    assert (tmp_path / "imported").exists()
    (tmp_path / "results.json").rename("all/_ppe/results.json")

    np.savez("set.npz", x=x, y=y[::-1], class_names=NAMES)
    status, printed = cli("report", "all/_ppe")
    assert (status, "has changed since the run" in printed.err) == (0, True)
    assert len(list(tmp_path.glob("reports/*/index.html"))) == 1
    shutil.rmtree(tmp_path / "all/_ppe/seed_0")
    for folder, message in (("all/_ppe", "confusion.npy"), ("report", "no finished run")):
        status, printed = cli("report", folder)
        assert (status, message in printed.err) == (2, True)
