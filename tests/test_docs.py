"""Runs the code in the manual."""

import dataclasses
import json
import re
import shlex
import sys
from pathlib import Path

import pytest

from protojax import OnlineClassifier
from protojax.methods import METHODS
from protojax.models import MODELS

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("protojax ")]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/api.md", "docs/architecture.md", "docs/configuration.md"]
)
def test_python(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert blocks(page, "python")
    for code in blocks(page, "python"):
        exec(code, {})


def test_your_data(cli, photos, digits, tmp_path, monkeypatch):
    few_filters = dataclasses.make_dataclass(
        "Few",
        [("first_filters", int, 8), ("second_filters", int, 16)],
        bases=(METHODS["wisp"].settings,),
        frozen=True,
    )
    monkeypatch.setitem(METHODS, "wisp", METHODS["wisp"]._replace(settings=few_filters))
    photos(tmp_path / "photos", {"mug": 0, "plate": 1})
    photos(tmp_path / "more_photos", {"fork": 4})
    photos(tmp_path / "test_photos", {"mug": 0, "plate": 1, "fork": 4}, digits.test, 5)
    *model_commands, benchmark = commands("docs/your-data.md")
    for arguments in [
        [*benchmark, "--config.method.first_filters=8", "--config.method.second_filters=16"],
        *model_commands,
    ]:
        status, printed = cli(*arguments)
        assert status == 0, printed.err
    assert "test_photos/fork/0.png\tfork\t" in printed.out
    for code in blocks("docs/your-data.md", "python"):
        exec(code, {})
    assert OnlineClassifier.load("shop.model").classes_.tolist() == ["fork", "mug", "plate"]


def test_sweeps_and_reports(cli, tmp_path):
    (tmp_path / "compare.py").write_text(*blocks("docs/sweeps.md", "python"))
    assert [cli(*arguments)[0] for arguments in commands("docs/sweeps.md")] == [0, 0]
    assert "| er | er | 2 |" in (tmp_path / "report/table.md").read_text()


def test_adding_a_method_and_a_network(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "mine", None)
    monkeypatch.setitem(MODELS, "small", None)
    *files, check = blocks("docs/adding-a-method.md", "python")
    assert len(files[0].splitlines()) < 60
    for code in files:
        (tmp_path / code.split()[1]).write_text(code)
    (arguments,) = commands("docs/adding-a-method.md")
    assert cli(*arguments)[0] == 0
    assert json.loads((tmp_path / "out/results.json").read_text())["final_accuracy"][0] > 0.8
    exec(check, {})

    (tmp_path / "my_network.py").write_text(files[1].replace("nn.relu", "nn.gelu"))
    del sys.modules["my_network"]
    status, printed = cli(*arguments)
    assert (status, "my_network.py has changed" in printed.err) == (2, True)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[#)]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
