"""A training step of wired layers, beside the same layers under `torch.nn.utils.prune`.

python -m benchmarks.wire_speed
"""

import copy

import torch
from torch import nn
from torch.nn.utils import prune

from benchmarks.timing import compare, race, training_step
from gnn_pl import SparseLinear

WIDTH = 4096


def time_steps(density: float, rows: int) -> None:
    layers = [nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()]
    pruned = nn.Sequential(*layers, nn.Linear(WIDTH, 10))
    wired = copy.deepcopy(pruned)
    for i in (0, 2):
        mask = torch.rand(WIDTH, WIDTH) < density
        wired[i] = SparseLinear.from_linear(wired[i], mask)
        prune.custom_from_mask(pruned[i], "weight", mask)
    x, y = torch.randn(rows, WIDTH), torch.randint(10, (rows,))
    times = race(training_step(pruned, x, y), training_step(wired, x, y), rounds=5)
    compare(f"{density:.0%} density, {rows} rows: torch's pruning over SparseLinear", *times)


if __name__ == "__main__":
    for setting in ((0.01, 128), (0.03, 128), (0.1, 128), (0.03, 1024)):
        time_steps(*setting)
