"""Two real processes on loopback, against one."""

import os
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from lightning_fabric.plugins.environments.lightning import find_free_network_port
from pytorch_lightning import Callback, Trainer
from torch.utils.data import DataLoader, TensorDataset

from gnn_pl import BP, BSNN, EDPM, PSA, GroupNetwork, RandomSearch, Run, TrainingModule
from gnn_pl.data.datasets.builtin import Digits

MODELS = {"gnn": (GroupNetwork, RandomSearch(neurons=8)), "bsnn": (partial(BSNN, dropout=0), PSA())}
ON_CPU = {"accelerator": "cpu", "logger": False}


class Gradients(Callback):
    def __init__(self):
        self.steps = []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.steps.append([parameter.grad.clone() for parameter in module.parameters()])


class Stack(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(4, 150, 200) / 20)
        self.output = torch.nn.Linear(600, 2)

    def forward(self, x):
        return self.output(x @ self.weight.flatten(0, 1).T)


def measure(**spread):
    """Batches of 5 rows, so that one process gets 3 and the other 2."""
    found = {}
    for name, (network, search) in MODELS.items():
        for rule in (BP, EDPM):
            run = Run(data=Digits(batch_size=5, shift=1), search=search, progress=False)
            settings = {
                "max_epochs": 1,
                "limit_train_batches": 2,
                "callbacks": [seen := Gradients()],
            }
            run.fit(network, rule(), lr=1e-6, **settings, **spread)
            found[f"{name} {rule.__name__}"] = seen.steps
    # Muon splits a large stack of matrices between the ranks.
    torch.manual_seed(0)
    module = TrainingModule(Stack(), optimizer="muon")
    rows = DataLoader(TensorDataset(torch.randn(8, 200), torch.arange(8) % 2), batch_size=8)
    Trainer(**ON_CPU, max_epochs=2, **spread).fit(module, rows)
    assert module.trainer.optimizers[0].shares_work == bool(spread)
    found["muon"] = module.state_dict()
    # Each rank validates its own share of the rows, with their sample weights.
    torch.manual_seed(0)
    (data := Digits()).setup()
    data.val = replace(data.val, weights=np.arange(len(data.val), dtype=np.float32))
    module, trainer = TrainingModule(torch.nn.Linear(64, 10)), Trainer(**ON_CPU, **spread)
    found["validation"] = trainer.validate(module, data, verbose=False)
    assert len(trainer.val_dataloaders.rows) <= len(data.val) / trainer.world_size + 1
    # 17 rows, of which only the first is wrong. Padding would count it twice.
    y = torch.arange(17) % 2
    x = torch.eye(2)[y].index_fill(0, torch.tensor(0), 0) + torch.tensor([0, 0.5])
    trainer = Trainer(**ON_CPU, **spread)
    loader = DataLoader(TensorDataset(x, y), batch_size=4)
    found["accuracy"] = trainer.test(TrainingModule(torch.nn.Identity()), loader)[0][
        "test/accuracy"
    ]
    return found


def rank_main(rank, port):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), TORCHELASTIC_RUN_ID="test")
    torch.distributed.init_process_group("gloo")
    torch.save(measure(strategy="ddp", devices=2), f"{rank}.pt")
    torch.distributed.destroy_process_group()


@pytest.mark.slow
def test_two_ranks_give_the_gradients_and_scores_of_one():
    alone = measure()
    assert alone["accuracy"] == pytest.approx(16 / 17)
    torch.multiprocessing.spawn(rank_main, (find_free_network_port(),), nprocs=2)
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(f"{rank}.pt"), alone, atol=1e-5, rtol=1e-4)
