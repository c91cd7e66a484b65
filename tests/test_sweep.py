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
    cells = sweep.load(path := write(tmp_path, cells), seeds=1)
    outcomes = dict(cluster.run(path, cells, 1, tmp_path, {}, "local"))
    assert outcomes["good"]["final_accuracy"][0] > 0.7
    assert isinstance(outcomes["bad"], UserError)
    assert "a/b/c" in str(outcomes["bad"])

    job = (tmp_path / ".jobs/good.id").read_text()
    again = dict(cluster.run(path, {"good": cells["good"]}, 1, tmp_path, {}, "local"))
    assert (again["good"], (tmp_path / ".jobs/good.id").read_text()) == (outcomes["good"], job)
    assert not sweep.is_finished(sweep.load(path)["good"], tmp_path / "good")  # It has two seeds.


def test_a_search_that_is_edited_compares_on_its_own_seeds_and_keeps_a_true_record(cli, tmp_path):
    cli("sweep", write(tmp_path, "{'a': Search(base, {'method.temperature': [50.0]}, seeds=(0,))}"))
    folder = tmp_path / "runs/mine/a"
    record = (folder / "search/search.json").read_text()
    write(tmp_path, "{'a': Search(base, {'method.temperature': [0.1, 50.0]}, seeds=(1,))}")
    status, printed = cli("sweep", "mine.py")
    assert (status, "temperature was 50.0, now 0.1" in printed.err) == (2, True)
    assert (folder / "search/search.json").read_text() == record

    for name in ("run.json", "results.json", "metrics.jsonl"):
        (folder / name).unlink()
    cli("sweep", "mine.py")
    trial = json.loads((folder / "search/method.temperature=50.0/results.json").read_text())
    _, old = json.loads((folder / "search/search.json").read_text())["trials"]
    assert (trial["seeds"], old["accuracy"]) == ([0, 1], trial["final_accuracy"][1])


def test_a_signal_at_the_very_end_of_a_cell_stops_the_sweep(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(Workdir, "save_seed", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert cli("sweep", write(tmp_path, "{'a': base, 'b': base}"))[0] == 143
    assert not (tmp_path / "runs/mine/b").exists()


def test_any_error_in_a_cell_spares_the_others(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sweep, "run_cell", lambda *_: 1 / 0)
    status, printed = cli("sweep", write(tmp_path, "{'a': base, 'b': base}"))
    assert (status, printed.out.count("failed: ZeroDivisionError")) == (2, 2)


def test_only_picks_cells_by_pattern():
    path = Path(__file__).parents[1] / "experiments/wisp.py"
    assert list(sweep.load(path, ["*small", "mnist"])) == ["mnist", "cifar100_small"]
    with pytest.raises(UserError, match="Did you mean 'mnist'"):
        sweep.load(path, ["mnsit"])
