"""Training that is broken off at an exact moment. `cli/test_resume.py` kills real processes."""

import shutil
from functools import partial
from pathlib import Path

import pytest
from pytorch_lightning import Callback
from pytorch_lightning.loggers import CSVLogger
from torch import nn

from gnn_pl import (
    BSNN,
    EDPM,
    MSBPSO,
    PSA,
    BundleSearch,
    GroupNetwork,
    InputError,
    RandomSearch,
    Run,
)
from gnn_pl.data.datasets.builtin import Digits
from gnn_pl.methods.baselines.pruned import PrunableMLP
from tests.helpers import assert_same_run, read_csv

MODELS = {
    "gnn": (GroupNetwork, {"search": MSBPSO(neurons=8, generations=5)}),
    "shuffled": (GroupNetwork, {"search": RandomSearch(neurons=8), "shuffle_structure": True}),
    "bundles": (GroupNetwork, {"search": BundleSearch(connections=3000)}),
    "bsnn": (partial(BSNN, head_width=8), {"search": PSA()}),
    "pruned": (partial(PrunableMLP, hidden=[16], dropout=0.2), {}),
}


class Watch(Callback):
    """Counts the epochs that start, fails in one of them, and spoils the weights in another."""

    def __init__(self, fail_in=None, spoil=None):
        self.fail_in, self.spoil, self.epochs = fail_in, spoil, 0

    def on_train_epoch_start(self, trainer, module):
        self.epochs += 1

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        if self.epochs == self.fail_in and index == 2:
            raise ZeroDivisionError
        if trainer.current_epoch == self.spoil:
            nn.init.normal_(next(module.parameters()))


def train(folder, model="gnn", watch=None, data=None, **settings):
    network, wiring = MODELS[model]
    data, logger = data or Digits(shift=1, batch_size=256), CSVLogger(folder, "logs", "")
    run = Run(data=data, folder=folder, report=False, logger=logger, **wiring | settings)
    run.train(network, EDPM(), max_epochs=3, callbacks=[watch or Watch()])


def break_off(folder, model="gnn", epoch=3, spoil=None):
    with pytest.raises(ZeroDivisionError):
        train(folder, model, Watch(epoch, spoil))


@pytest.mark.parametrize(
    ("model", "epoch", "left"),
    [
        ("gnn", 1, 3),
        ("shuffled", 3, 1),
        ("bundles", 2, 2),
        ("bsnn", 2, 2),
        ("pruned", 4, 3),
        ("pruned", 5, 2),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one_and_loses_one_epoch(model, epoch, left):
    train("whole", model)
    break_off("broken", model, epoch)
    train("broken", model, watch := Watch(), resume=True)
    assert watch.epochs == left
    assert_same_run("whole", "broken")


def test_a_moved_folder_keeps_its_best_epoch_and_its_curves():
    train("whole", watch=Watch(spoil=1))
    break_off("broken", spoil=1)
    shutil.move("broken", "moved")
    train("moved", resume=True)
    assert_same_run("whole", "moved")
    assert Path("moved/model.ckpt").read_bytes() != Path("moved/last.ckpt").read_bytes()
    for name in ("train/loss", "search/objective"):
        whole, moved = (
            [(row["step"], row[name]) for row in read_csv(f"{f}/logs/metrics.csv") if row.get(name)]
            for f in ("whole", "moved")
        )
        assert whole == moved


def test_a_kill_between_the_two_checkpoints_loses_nothing():
    train("whole")
    shutil.copytree("whole", "broken")
    for name in ("model.ckpt", "metrics.json"):
        Path("broken", name).unlink()
    Path("broken/.model.ckpt.1.partial").touch()
    train("broken", watch=(watch := Watch()), resume=True)
    assert watch.epochs == 0
    assert_same_run("whole", "broken")
    assert not list(Path("broken").glob("*.partial"))


def test_another_split_and_a_damaged_checkpoint_are_refused():
    break_off("run")
    last = Path("run/last.ckpt")
    content = bytearray(last.read_bytes())
    with pytest.raises(InputError, match=r"has data\.split_seed=0, not 1"):
        train("run", data=Digits(shift=1, batch_size=256, split_seed=1), resume=True)
    assert last.read_bytes() == content
    content[content.index(b"data/0") + 200] ^= 1
    last.write_bytes(content)
    with pytest.raises(InputError, match=r"last.ckpt is damaged. Copy model.ckpt"):
        train("run", resume=True)
    shutil.copy("run/model.ckpt", last)
    train("run", resume=True)
    train("whole")
    assert_same_run("whole", "run")
