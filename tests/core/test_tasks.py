import math

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn import metrics

from gnn_pl.core.tasks import Task
from gnn_pl.core.tasks.ranking import log_odds
from gnn_pl.lightning.metric import Scores

NAN = math.nan


def scores(kind, outputs, y, names=()):
    metric = Scores(Task(kind, names))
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
    Task(kind, ()).loss(outputs, torch.tensor([[1, NAN]])).sum().backward()
    assert outputs.grad[0, 0] < 0 and outputs.grad[0, 1] == 0


@pytest.mark.parametrize("classes", [2, 4])
def test_scores_for_unbalanced_classes_equal_scikit_learns(classes):
    random = np.random.default_rng(0)
    y = random.choice(classes, 200, p=softmax(np.arange(classes)))  # The first is the rarest.
    outputs = random.normal(size=(200, classes)) + np.eye(classes)[y]
    ranked = slice(1 if classes == 2 else None)
    pair = np.eye(classes)[y][:, ranked], softmax(outputs, axis=1)[:, ranked]
    found = scores("classes", outputs, y)
    assert [found["auc"], found["pr_auc"], found["balanced_accuracy"]] == pytest.approx(
        [
            metrics.roc_auc_score(*pair),
            metrics.average_precision_score(*pair),
            metrics.balanced_accuracy_score(y, outputs.argmax(1)),
        ]
    )


def test_log_odds_stay_exact_where_one_class_has_it_all():
    outputs = torch.tensor([[0.0, 1, 2], [80, 0, -5]])
    expected = [
        [row[i] - row[torch.arange(3) != i].logsumexp(0) for i in range(3)] for row in outputs
    ]
    np.testing.assert_allclose(log_odds(outputs), expected, rtol=1e-6)


def test_weights_scale_a_class_or_a_labels_positive_rows():
    classes = Task("classes", (), weights=(1, 3)).loss(torch.zeros(2, 2), torch.tensor([0, 1]))
    labels = Task("labels", (), weights=(3,)).loss(torch.zeros(2, 1), torch.tensor([0.0, 1]))
    assert classes.tolist() == labels.tolist() == pytest.approx([math.log(2), 3 * math.log(2)])
