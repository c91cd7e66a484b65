"""Files as each released format has them. They must keep opening, so never write them again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import protojax
from protojax import OnlineClassifier

FOLDER = Path(__file__).with_name("formats") / "1"
PROBABILITIES = json.loads((FOLDER / "probabilities.json").read_text())


@pytest.mark.parametrize("name", PROBABILITIES)
def test_a_model_predicts_as_it_did(name):
    model = OnlineClassifier.load(FOLDER / "models" / f"{name}.npz")
    row = np.eye(5) if model.image_shape_ else np.eye(3)[0]
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert_allclose(model.predict_proba(row[None])[0], PROBABILITIES[name], atol=1e-3)


def test_a_run_keeps_its_results_and_goes_on_from_its_checkpoint(tmp_path, capsys):
    folder = shutil.copytree(FOLDER / "run", tmp_path / "run")
    stored = json.loads((folder / "results.json").read_text())
    results = protojax.run({**stored["config"], "seeds": (0, 1)}, folder)
    printed = capsys.readouterr()
    assert "Resuming seed 1 at step 2" in printed.err
    assert f"Made with protojax 0.1.0, {protojax.__version__};" in printed.out
    assert results["accuracy_matrix"][:1] == stored["accuracy_matrix"]
    assert len(results["accuracy_matrix"][1]) == 2
