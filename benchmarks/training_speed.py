"""The group network's training step, against a dense MLP's, and what Lightning adds to it."""

from functools import partial

import numpy as np
import torch
from pytorch_lightning import Trainer
from torch import nn
from torch.optim.lr_scheduler import LambdaLR

from benchmarks.timing import compare, race, training_step
from gnn_pl import (
    BP,
    EDPM,
    DataModule,
    GroupNetwork,
    RandomSearch,
    Rule,
    Structure,
    TrainingModule,
    find_structure,
)
from gnn_pl.core.tasks.losses import cross_entropy
from gnn_pl.data.datasets.mnist import Mnist
from gnn_pl.lightning.progress import TrainingProgress
from gnn_pl.lightning.quiet import quiet_lightning
from gnn_pl.lightning.schedules import one_cycle
from gnn_pl.nn.muon import Muon, hidden_matrices

BATCH, OUTPUTS = 128, 10


def steps(inputs: int, neurons: int) -> None:
    """Time a step of a half-wired group, as a swarm leaves it, and of a fully wired one."""
    allowed = np.tri(neurons + OUTPUTS, inputs + neurons, inputs - 1, dtype=bool)
    half = allowed & (np.random.default_rng(0).random(allowed.shape) < 0.5)
    width = round(allowed.sum() / (inputs + OUTPUTS))
    x, y = 0.3 * torch.randn(BATCH, inputs), torch.randint(OUTPUTS, (BATCH,))
    peer = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, OUTPUTS))
    for name, mask in (("half wired", half), ("fully wired", allowed)):
        group = GroupNetwork(Structure.from_mask(mask, inputs))
        dense, bp, edpm = race(
            training_step(peer, x, y),
            training_step(group, x, y),
            training_step(group, x, y, EDPM()),
            calls=20,
        )
        compare(f"{inputs}/{neurons}, {name}: a BP step over the dense MLP's", bp, dense)
        compare(f"{inputs}/{neurons}, {name}: an EDPM step over a BP step", edpm, bp)


def sparse_steps(inputs: int, neurons: int, density: float) -> None:
    """Time a step with few connections, drawn at random, which is the worst case for the caches."""
    allowed = np.tri(neurons + OUTPUTS, inputs + neurons, inputs - 1, dtype=bool)
    few = allowed & (np.random.default_rng(0).random(allowed.shape) < density)
    x, y = 0.3 * torch.randn(BATCH, inputs), torch.randint(OUTPUTS, (BATCH,))
    groups = (GroupNetwork(Structure.from_mask(mask, inputs)) for mask in (allowed, few))
    times = race(*(training_step(group, x, y) for group in groups), rounds=7, calls=3)
    compare(f"{inputs}/{neurons}: a BP step, fully wired over {density:.0%} wired", *times)


def lightning_over_bare(
    data: DataModule, structure: Structure, rule: Rule, rounds: int = 7
) -> None:
    """Time an epoch under Lightning against a bare loop, with the same batches and schedule."""

    def under_lightning() -> None:
        Trainer(
            accelerator="cpu",
            max_epochs=1,
            logger=False,
            callbacks=[TrainingProgress()],
            limit_val_batches=0,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(TrainingModule(GroupNetwork(structure), rule, lr=0.001), data.train_dataloader())

    def bare() -> None:
        network = GroupNetwork(structure)
        optimizer: torch.optim.Optimizer
        if structure.kind == "bundles":
            optimizer = Muon(*hidden_matrices(network), lr=0.001)
        else:
            optimizer = torch.optim.AdamW(network.parameters(), 0.001, fused=True)
        schedule = LambdaLR(optimizer, partial(one_cycle, len(data.train_dataloader())))
        for x, y in data.train_dataloader():
            optimizer.zero_grad()
            rule(network, cross_entropy, x, y)[0].backward()
            optimizer.step()
            schedule.step()

    with quiet_lightning():
        times = race(under_lightning, bare, rounds=rounds)
    compare(f"{data.title}, an epoch of {type(rule).__name__}: Lightning over a bare loop", *times)


def main() -> None:
    torch.manual_seed(0)
    steps(784, 256)
    steps(3072, 512)
    sparse_steps(784, 4096, 0.05)
    sparse_steps(3072, 4096, 0.05)
    data = Mnist()
    data.setup()
    structure = find_structure(RandomSearch(), data.train, progress=False)
    for rule in (EDPM(), BP()):
        lightning_over_bare(data, structure, rule)


if __name__ == "__main__":
    main()
