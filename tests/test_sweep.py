import json
import signal
from pathlib import Path

import pytest

from protojax import cluster, sweep
from protojax.errors import UserError
from protojax.reporting.workdir import Workdir

HEAD = """
from protojax import config
from protojax.sweep import Search

base = config.load("cope_digits", {"seeds": (0, 1), "data.tasks": 2})
def get_sweep():
    return """


def write(folder, cells):
    (path := folder / "mine.py").write_text(HEAD + cells)
    return path


def test_a_search_picks_on_validation_data_and_a_stopped_sweep_goes_on(cli, tmp_path, monkeypatch):
    grid = {"method.temperature": [1e-44, 0.1, 50.0]}
    write(tmp_path, f"{{'plain': base, 'tuned': Search(base, {grid}, seeds=(3,))}}")
    with monkeypatch.context() as patch:
        patch.setattr(Workdir, "log", lambda *_: signal.raise_signal(signal.SIGTERM))
        status, printed = cli("sweep", "mine.py")
    assert (status, "Stopped. Run the same command" in printed.err) == (143, True)

    status, first = cli("sweep", "mine.py")
    assert (status, "Resuming" in first.err) == (0, True)
    folder = tmp_path / "runs/mine/tuned"
    search = json.loads((folder / "search/search.json").read_text())
    assert (search["chosen"], search["trials"][0]["accuracy"]) == (
        {"method.temperature": 0.1},
        None,
    )
    trials = [json.loads(path.read_text()) for path in folder.glob("search/*/results.json")]
    assert [(each["tested_on"], each["seeds"]) for each in trials] == [("validation", [3])] * 3
    final = json.loads((folder / "results.json").read_text())
    assert (final["tested_on"], final["seeds"]) == ("test", [0, 1])
    _, again = cli("sweep", "mine.py")
    assert (again.out, "accuracy" in again.err) == (first.out, False)


def test_a_cell_that_fails_does_not_stop_the_others(cli, tmp_path):
    write(tmp_path, "{'bad': config.override(base, {'data.source': 'a/b/c'}), 'good': base}")
    status, printed = cli("sweep", "mine.py", "--seeds=1", "--workdir=out")
    assert (status, "bad failed: There is no file" in printed.out) == (2, True)
    assert json.loads((tmp_path / "out/good/results.json").read_text())["seeds"] == [0]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("[base]", "dict of configs"),
        ("{'a': base, '../b': base}", "a name may have"),
        ("{'a': base, 'A': base}", "differ only in case"),
        ("{'a': 3}", "neither a config"),
        ("{'a': Search(base, {'method.momentun': [0.5]})}", "Did you mean 'method.momentum'"),
        ("{'a': Search(base, {'method.momentum': 0.5})}", "list of values"),
        ("{'a': Search(base, {'method.momentum': [0.5]}, validation=0)}", "not pick on test"),
    ],
)
def test_a_mistake_is_found_before_anything_runs(cli, tmp_path, cells, message):
    status, printed = cli("sweep", write(tmp_path, cells))
    assert (status, message in printed.err) == (2, True), printed.err
    assert not (tmp_path / "runs").exists()


def test_cells_as_jobs(tmp_path):
    cells = "{'good': base, 'bad': config.override(base, {'data.source': 'a/b/c'})}"
    outcomes = dict(cluster.run(write(tmp_path, cells), ["good", "bad"], 1, tmp_path, {}, "local"))
    assert outcomes["good"]["final_accuracy"][0] > 0.7
    assert isinstance(outcomes["bad"], UserError)
    assert "a/b/c" in str(outcomes["bad"])


def test_only_picks_cells_by_pattern():
    path = Path(__file__).parents[1] / "experiments/wisp.py"
    assert list(sweep.load(path, ["*small", "mnist"])) == ["mnist", "cifar100_small"]
    with pytest.raises(UserError, match="Did you mean 'mnist'"):
        sweep.load(path, ["mnsit"])
