"""The additive network's default schedule, which stops early."""

import numpy as np
import pytest
import torch
from pytorch_lightning import Callback

from gnn_pl import AdditiveNetwork, InteractionSearch, Run
from gnn_pl.formats.rules import Rules
from gnn_pl.methods.additive.structure import TermStructure
from gnn_pl.methods.base import method_of
from tests.helpers import stored_weights, table, table_data


class Losses(Callback):
    """Lists each member's validation losses, and fails before the second member's `fail_in`."""

    def __init__(self, fail_in=None):
        self.members, self.fail_in = [], fail_in

    def on_fit_start(self, trainer, module):
        self.members.append([])

    def on_train_epoch_start(self, trainer, module):
        if len(self.members) == 2 and trainer.current_epoch == self.fail_in:
            raise ZeroDivisionError

    def on_train_epoch_end(self, trainer, module):
        self.members[-1].append(float(trainer.callback_metrics["val/loss"]))


def noise(**settings):
    a, b, y = np.random.default_rng(0).normal(size=(3, 400))
    return table_data(table(a=a, b=b, y=y), "y", **settings)


def train(folder, losses, ensemble=2, **settings):
    search = InteractionSearch(members=1, fields=1, trees=2)
    data = noise(batch_size=24)  # 12 batches, and so 25 epochs with a patience of 9.
    run = Run(data=data, search=search, ensemble=ensemble, folder=folder, resume=True, report=False)
    run.train(AdditiveNetwork, callbacks=[losses], **settings)
    return losses.members


def test_each_member_stops_after_its_patience_and_stays_stopped_when_resumed():
    first, second = train("whole", Losses())
    for losses in (first, second):
        assert len(losses) == np.argmin(losses) + 1 + 9 < 25
    with pytest.raises(ZeroDivisionError):
        train("broken", Losses(fail_in=2))
    assert train("broken", Losses()) == [[], second[2:]]
    weights = (stored_weights(f"{folder}/model.ckpt") for folder in ("whole", "broken"))
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_a_given_number_of_epochs_is_trained_in_full():
    assert len(train("run", Losses(), ensemble=1, max_epochs=25)[0]) == 25


def test_a_run_of_release_0_2_keeps_its_long_schedule():
    network = AdditiveNetwork(TermStructure.from_terms(np.arange(2), np.array([[[0, 1]]]), 1))
    data = noise()
    data.rules = Rules.of_revision(3)
    found = method_of(network).defaults(network, data, "adamw")
    assert (found.lr, found.weight_decay, found.max_epochs) == (0.015, 0.1, 200)
    assert (found.ensemble, found.patience) == (3, None)
