import functools
import json
from unittest import mock

import numpy as np
import pytest

from protojax import storage


@pytest.fixture
def command(cli):
    return functools.partial(cli, "--config=cope_digits")


def test_a_run_leaves_its_files(python, tmp_path, digits):
    flags = "--config=cope_digits", "--config.seeds=(4,2,7)", "--workdir=out"
    done = python("-m", "protojax.main", *flags)
    assert done.returncode == 0, done.stderr
    assert all(line.startswith("seed ") for line in done.stderr.splitlines()), done.stderr
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert f"{100 * np.mean(results['final_accuracy']):.2f} ± " in done.stdout
    assert (results["format_version"], results["seeds"], results["steps"]) == (1, [4, 2, 7], 146)
    assert np.shape(results["accuracy_matrix"]) == (3, 5, 5)
    lines = (tmp_path / "out/metrics.jsonl").read_text().splitlines()
    assert sum(json.loads(line)["event"] == "evaluate" for line in lines) == 15

    for seed, accuracy in zip(results["seeds"], results["final_accuracy"], strict=True):
        confusion = np.load(tmp_path / f"out/seed_{seed}/confusion.npy")
        assert confusion.sum(axis=1).tolist() == np.bincount(digits.test.labels).tolist()
        assert confusion.trace() / confusion.sum() == accuracy
        model = storage.load(tmp_path / f"out/seed_{seed}/model.npz")
        learner = model.learner()
        predicted = learner.predict(learner.prepare(model.state), digits.test.inputs).argmax(axis=1)
        assert np.mean(predicted == digits.test.labels) == pytest.approx(accuracy)


def test_help_does_not_wait_for_jax(python):
    done = python("-X", "importtime", "-m", "protojax.main", "--help")
    assert "ppe_cifar100" in done.stdout
    assert " jax" not in done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config.seeds", "1"], "--config.FIELD=VALUE"),
        (["--config.data.task=2"], "data.tasks"),
        (["--config.memory_size=9"], "each of 10 classes"),
        (["--config.method.name=ppe", "--config.data.blend=0.5"], "where tasks end"),
        (["--config.method.attractor=False", "--config.method.repellor=false"], "needs a loss"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_no_files(command, tmp_path, flags, message):
    status, printed = command(*flags)
    assert status == 2
    assert message in printed.err
    assert len(printed.err.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def test_without_a_workdir_a_run_never_overwrites_another(command, tmp_path):
    assert command()[0] == command()[0] == 0
    assert len(list(tmp_path.glob("runs/*/results.json"))) == 2


def test_a_diverged_seed_has_no_result(command, tmp_path):
    status, printed = command("--config.method.temperature=1e-44", "--workdir=out")
    assert status == 1
    assert "Seed 0 diverged at step 1" in printed.out
    assert json.loads((tmp_path / "out/results.json").read_text())["final_accuracy"] == [None]


def test_a_run_whose_reader_has_gone_does_not_claim_success(command):
    with (
        mock.patch("protojax.experiment.run", side_effect=BrokenPipeError),
        mock.patch("os.dup2"),
        mock.patch("sys.stdout"),
    ):
        assert command()[0] == 141
