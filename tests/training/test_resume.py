import json
import shutil
import signal
import subprocess
import sys
import time

import filelock
import numpy as np
import pytest

from protojax.reporting import results
from protojax.reporting.workdir import Workdir
from protojax.training import checkpoints, pacing

SETTINGS = {
    "cope": ["--config.method.iterations=1"],
    "ppe": ["--config.method.name=ppe", "--config.model.hidden=20"],
    "wisp": [
        *("--config.method.name=wisp", "--config.method.first_filters=8"),
        "--config.method.second_filters=16",
    ],
}


def flags(method="cope", seeds="(0,1,2)"):
    return (
        "--config=cope_digits",
        f"--config.seeds={seeds}",
        "--config.evaluate_every=12",
        *SETTINGS[method],
    )


def outcome(folder):
    """Everything that a run leaves but its timings."""
    summary = json.loads((folder / "results.json").read_text())
    del summary["seconds"]
    models = {
        (path.parent.name, name): array.tobytes()
        for path in folder.glob("seed_*/model.npz")
        for name, array in np.load(path).items()
        if name != "header"
    }
    return summary, (folder / "metrics.jsonl").read_text(), models


@pytest.fixture
def stop(cli, monkeypatch):
    """Runs the command, and sends it a signal at a line of its metrics."""

    def run(line, *arguments, number=signal.SIGTERM):
        log, lines = Workdir.log, iter(range(1, 10**6))

        def counting(self, event):
            log(self, event)
            if next(lines) == line:
                signal.raise_signal(number)

        with monkeypatch.context() as patch:
            patch.setattr(Workdir, "log", counting)
            patch.setattr(pacing, "_MOST_SHARE", 1)
            return cli(*arguments)

    return run


@pytest.mark.parametrize("method", SETTINGS)
def test_a_stopped_run_goes_on_to_the_same_bits(method, cli, stop, tmp_path, digits):
    assert cli(*flags(method), "--workdir=whole")[0] == 0
    status, printed = stop(21, *flags(method), "--workdir=my run")
    assert (status, "--workdir='my run'" in printed.err) == (143, True)
    assert len(list(tmp_path.glob("my run/checkpoints/*"))) == 2
    if method == "wisp":
        arrays = checkpoints.latest(tmp_path / "my run/checkpoints").arrays
        assert arrays["waiting/mask"].any()
        assert not arrays["waiting/inputs"].any()
    status, printed = stop(65, *flags(method), "--workdir=my run", number=signal.SIGINT)
    assert (status, "Resuming seed 0 at step" in printed.err) == (130, True)
    assert cli(*flags(method), "--workdir=my run")[0] == 0
    assert outcome(tmp_path / "my run") == outcome(tmp_path / "whole")


def test_kills(cli, tmp_path):
    command = "-m", "protojax.main", *flags()
    assert cli(*flags(), "--workdir=whole")[0] == 0
    log = tmp_path / "killed/metrics.jsonl"
    for share in (0.25, 0.8):
        size = share * (tmp_path / "whole/metrics.jsonl").stat().st_size
        with subprocess.Popen([sys.executable, *command, f"--workdir={log.parent}"]) as process:
            while process.poll() is None and not (log.exists() and log.stat().st_size > size):
                time.sleep(0.002)
            process.kill()
    assert cli(*flags(), "--workdir=killed")[0] == 0
    assert outcome(tmp_path / "killed") == outcome(tmp_path / "whole")


def test_a_checkpoint_that_is_cut_short_gives_way_to_the_one_before(cli, stop, tmp_path):
    cli(*flags(), "--workdir=whole")
    stop(25, *flags(), "--workdir=out")
    newest = max(tmp_path.glob("out/checkpoints/*"), key=lambda path: int(path.name))
    largest = max(newest.rglob("*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:1000])
    status, printed = cli(*flags(), "--workdir=out")
    assert (status, "is damaged" in printed.err, "Resuming" in printed.err) == (0, True, True)
    assert outcome(tmp_path / "out") == outcome(tmp_path / "whole")


def test_a_newer_checkpoint_is_refused_and_kept(cli, stop, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT_VERSION", 99)
        stop(3, *flags(), "--workdir=out")
    status, printed = cli(*flags(), "--workdir=out")
    assert (status, "needs a newer protojax" in printed.err) == (2, True)
    assert list(tmp_path.glob("out/checkpoints/*"))


def test_a_finished_run_trains_only_new_seeds(cli, tmp_path):
    _, first = cli(*flags(seeds="(0,1)"), "--workdir=out")
    before = (tmp_path / "out/results.json").read_text()
    assert cli(*flags(seeds="(0,1)"), "--workdir=out") == (0, (first.out, ""))
    assert (tmp_path / "out/results.json").read_text() == before
    _, printed = cli(*flags(seeds="(2,)"), "--workdir=out")
    assert {line.split(",")[0] for line in printed.err.splitlines()} == {"seed 2"}
    cli(*flags(), "--workdir=whole")
    assert outcome(tmp_path / "out") == outcome(tmp_path / "whole")


def test_another_config_other_data_and_a_live_run_are_refused(cli, photos, tmp_path):
    photos(tmp_path / "set", {"a": 0, "b": 1})
    command = (
        "--config=cope_digits",
        "--config.data.source=set",
        "--config.data.tasks=1",
        "--workdir=out",
    )
    assert cli(*command)[0] == 0

    def refusal(*more):
        status, printed = cli(*command, *more)
        assert status == 2
        return printed.err

    assert "method.momentum was 0.9, now 0.5" in refusal("--config.method.momentum=0.5")
    with filelock.FileLock(tmp_path / "out/.lock"):
        assert "Another run is using out" in refusal()
    shutil.copy(tmp_path / "set/a/0.png", tmp_path / "set/b/0.png")
    assert "the data in set has changed" in refusal()


def test_checkpoints_come_at_task_ends_and_each_minute_within_their_share_of_the_time():
    def saves(cost, ends_task):
        now, times = [0.0], []
        pacer = pacing.Pacer("", lambda: now[0])

        def save():
            times.append(now[0])
            now[0] += cost

        while now[0] < 1000:
            now[0] += 10
            pacer.pause(save, ends_task=ends_task)
        return len(times)

    assert (saves(0, True), saves(0, False)) == (100, 16)
    assert 10 < saves(1, True) < 20


def test_a_run_that_goes_on_elsewhere_says_so_and_spares_other_files(cli, tmp_path, monkeypatch):
    (tmp_path / "out/notes").mkdir(parents=True)
    (mine := tmp_path / "out/notes/.draft.partial").touch()
    for seed, version in enumerate("121"):
        monkeypatch.setattr(results, "versions", lambda version=version: {"protojax": version})
        cli(*flags(seeds=seed), "--workdir=out")
    assert outcome(tmp_path / "out")[0]["versions"] == {"protojax": "1, 2"}
    assert mine.exists()
