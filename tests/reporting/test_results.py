import numpy as np
import pytest

from protojax.reporting import results
from protojax.training.evaluation import Evaluation


def test_forgetting_is_the_mean_fall_from_the_best():
    matrix = [[0.8, None, None], [0.9, 0.6, None], [0.5, 0.7, 0.1]]
    assert results.forgetting(matrix) == pytest.approx((0.4 - 0.1) / 2)
    assert results.forgetting([[0.8]]) is None


def test_calibration_error_by_hand():
    labels, predictions = np.zeros(4), np.array([0, 0, 0, 1])
    evaluation = Evaluation([4], labels, predictions, np.array([0.5, 0.5, 1.0, 1.0]))
    assert evaluation.calibration_error == 0.5


def test_a_diverged_seed_is_named_and_left_out_of_the_mean():
    columns = dict.fromkeys(("final_accuracy", "forgetting", "anytime_accuracy"), (0.5, None, 0.7))
    run = {"seeds": [0, 1, 2], "diverged_at": [None, 12, None], "tested_on": "test"}
    table = results.table({**run, **columns, "versions": results.versions()})
    assert "60.00 ± 14.14" in table
    assert "Seed 1 diverged at step 12" in table
