"""A wired layer's time and bytes over the dense layer's, and its training step against pruning.

python -m benchmarks.wire_speed
"""

import copy
from functools import partial

import pandas as pd
import torch
from torch import nn
from torch.nn.utils import prune

from benchmarks.timing import compare, race, training_step
from gnn_pl import SparseLinear

WIDTH = 4096


@torch.no_grad()
def inference_ratios(density: float, dtype: torch.dtype, all_rows: tuple[int, ...]) -> dict:
    """Return wired over dense bytes and times, for a feed-forward block of BERT's size."""
    dense = nn.Sequential(nn.Linear(768, 3072), nn.Linear(3072, 768)).to(dtype)
    wired = nn.Sequential(
        *(SparseLinear.from_linear(each, torch.rand(each.weight.shape) < density) for each in dense)
    )
    sizes = [sum(part.nbytes for part in each.state_dict().values()) for each in (wired, dense)]
    ratios = {"bytes": sizes[0] / sizes[1]}
    for rows in all_rows:
        x = torch.randn(rows, 768, dtype=dtype)
        calls = {"rounds": 3 if rows > 64 else 9, "calls": max(16 // rows, 1)}
        wired_seconds, dense_seconds = race(partial(wired, x), partial(dense, x), **calls)
        ratios[f"{rows} rows"] = wired_seconds / dense_seconds
    return ratios


def time_steps(density: float, rows: int) -> None:
    """Time a training step of `SparseLinear` against torch's pruning masks."""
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


def main() -> None:
    # Without instructions for bfloat16, a dense product in it is too slow to time on many rows.
    cases = {torch.float32: (1, 2, 16, 64, 1536), torch.bfloat16: (1, 2, 16, 64)}
    table = {
        (str(dtype), f"{density:.0%}"): inference_ratios(density, dtype, all_rows)
        for dtype, all_rows in cases.items()
        for density in (0.03, 0.1, 0.24, 0.3, 0.5, 0.95)
    }
    print(pd.DataFrame(table).T.round(2).to_string(na_rep=""), flush=True)
    for setting in ((0.01, 128), (0.03, 128), (0.1, 128), (0.03, 1024)):
        time_steps(*setting)


if __name__ == "__main__":
    main()
