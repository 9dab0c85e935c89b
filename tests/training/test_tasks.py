import math

import pytest
import torch

from gnn_pl.training.tasks import ENERGIES, Scores

NAN = math.nan


def scores(kind, outputs, y, names=()):
    metric = Scores(kind, names)
    for part in zip(torch.tensor(outputs).split(3), torch.tensor(y).split(3), strict=True):
        metric.update(*part)
    return metric.compute()


def test_accuracy_is_over_rows_not_classes():
    assert scores("classes", [[1.0, 0]] * 10, [0] * 9 + [1])["accuracy"] == 0.9


def test_large_logits_keep_their_ranks():
    assert scores("labels", [[18.0], [22], [26], [30]], [[0.0], [0], [1], [1]])["auc"] == 1


def test_a_label_without_both_values_is_left_out_of_the_mean():
    y = [[0, 1, NAN], [1, 1, NAN], [NAN, 1, NAN], [0, 1, NAN], [1, 1, NAN]]
    found = scores("labels", [[v] * 3 for v in (0.0, 1, 9, 2, 3)], y, ("a", "b", "c"))
    assert (found["auc"], found["a/auc"]) == (0.75, 0.75)
    assert "b/auc" not in found and "c/auc" not in found


def test_r2():
    found = scores("regression", [[1.0], [2], [4], [9]], [[1.0], [2], [3], [NAN]])
    assert found["r2"] == pytest.approx(0.5)


@pytest.mark.parametrize("kind", ["labels", "regression"])
def test_a_missing_target_gives_no_gradient(kind):
    outputs = torch.full((1, 2), 0.5, requires_grad=True)
    ENERGIES[kind](outputs, torch.tensor([[1, NAN]])).sum().backward()
    assert outputs.grad[0, 0] < 0 and outputs.grad[0, 1] == 0
