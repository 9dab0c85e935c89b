import numpy as np
import pytest
import torch
import torch.nn.functional as F

from gnn_pl import BP, MLP, AdditiveNetwork, InputError, Task, TrainingModule
from gnn_pl.core.inputs import Inputs, numbered
from gnn_pl.core.tasks.losses import cross_entropy, with_label_smoothing
from gnn_pl.lightning.optimizers import new_muon
from gnn_pl.lightning.schedules import one_cycle
from gnn_pl.methods.additive.structure import TermStructure

CLASSES = Task("classes", ("a", "b"))


def test_muon_takes_the_matrices_and_the_rates_that_the_network_asks_for():
    network = AdditiveNetwork(TermStructure.from_terms(np.arange(3), np.array([[[0, 1]]]), 2))
    network.adapt(torch.randn(200, 3), np.zeros(200), CLASSES)
    names = {weight: name for name, weight in network.named_parameters()}
    matrices, others, curves = new_muon(network, BP(), 0.3, 0.1, True).param_groups
    assert [names[weight] for weight in matrices["params"]] == ["first.weight", "second.weight"]
    assert [names[weight] for weight in curves["params"]] == ["curves.weight"]
    assert (curves["lr"], curves["weight_decay"]) == pytest.approx((0.1, 1))
    assert not curves["matrices"] and len(others["params"]) == len(names) - 3
    # A stored run has two groups, and every matrix but the last in the first of them.
    matrices, _ = new_muon(network, BP(), 0.3, 0.1, False).param_groups
    assert len(matrices["params"]) == len(names) - 1


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [("linear", [0.1, 0.9, 0.5, 0.005 / 0.95]), ("cosine", [1 / 30, 0.3, 0.59187, 0.0000854])],
)
def test_the_rate_warms_up_and_then_falls(schedule, expected):
    found = [one_cycle(100, step, schedule) for step in (0, 4, 52, 99)]
    assert found == pytest.approx(expected, rel=1e-3)


def test_label_smoothing_is_that_of_torch():
    outputs, y = torch.randn(9, 4), torch.arange(9) % 4
    expected = F.cross_entropy(outputs, y, reduction="none", label_smoothing=0.2)
    torch.testing.assert_close(with_label_smoothing(cross_entropy, 0.2)(outputs, y), expected)


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        ("regression", {"label_smoothing": 0.1}, "this task has no classes"),
        ("classes", {"label_smoothing": 2}, "optimizer.label_smoothing"),
        ("classes", {"schedule": "steps"}, "optimizer.schedule"),
    ],
)
def test_bad_settings_are_refused(task, settings, message):
    with pytest.raises(InputError, match=message):
        TrainingModule(MLP(Inputs(numbered("x", 3)), CLASSES), task=task, **settings)
