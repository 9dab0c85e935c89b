"""The speed of PSA and the BSNN on AG News, against dense layers. Rows are resampled."""

import time

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.timing import compare, in_new_process, peak_gb, race, seconds, training_step
from gnn_pl import BSNN, PSA, Rows, Structure, find_structure
from gnn_pl.data.datasets.text import TextData

BATCH = 128


class MaskedBSNN(nn.Module):
    """The same network as it is usually written: dense layers, multiplied by their masks."""

    def __init__(self, structure: Structure) -> None:
        super().__init__()
        self.masks = [torch.tensor(block.toarray()).float() for block in structure.blocks.values()]
        widths = [len(structure.inputs), *map(len, self.masks)]
        self.backbone = nn.ModuleList(nn.Linear(*mask.shape[::-1]) for mask in self.masks)
        self.heads = nn.ModuleList(nn.Linear(width, 100) for width in widths)
        self.output = nn.Linear(100 * len(widths), len(structure.outputs))

    def forward(self, x: Tensor) -> Tensor:
        levels = [x]
        for layer, mask in zip(self.backbone, self.masks, strict=True):
            levels.append(F.dropout(F.linear(levels[-1], layer.weight * mask, layer.bias).relu()))
        heads = [head(level) for head, level in zip(self.heads, levels, strict=True)]
        return self.output(F.dropout(torch.cat(heads, dim=1).relu()))


def psa(rows: Rows) -> Structure:
    """Run PSA with its defaults."""
    return find_structure(PSA(), rows, progress=False)


def resampled(rows: Rows, count: int) -> Rows:
    """Draw `count` rows with replacement."""
    return rows.take(np.random.default_rng(0).integers(len(rows), size=count))


def time_and_memory(rows: Rows, count: int) -> tuple[float, float]:
    """Return PSA's seconds on `count` rows, and the process's peak memory in GB."""
    rows = resampled(rows, count)
    psa(rows.take(slice(1000)).select(np.arange(100)))  # Loads the compiled kernels.
    return seconds(lambda: psa(rows)), peak_gb()


def dense_epoch(rows: Rows) -> None:
    """Train a dense MLP for one epoch, as a yardstick."""
    network = nn.Sequential(nn.Linear(len(rows.inputs), 512), nn.ReLU(), nn.Linear(512, 4))
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    for start in range(0, len(rows), BATCH):
        batch = rows.take(slice(start, start + BATCH))
        optimizer.zero_grad()
        outputs = network(torch.from_numpy(batch.x.toarray()))
        F.cross_entropy(outputs, torch.from_numpy(batch.y)).backward()
        optimizer.step()


def time_on_test_file() -> None:
    """Print PSA's CPU time on the test file's 1,000 most frequent words."""
    rows = TextData().read()[1]
    documents = np.bincount(rows.x.indices, minlength=len(rows.inputs))
    rows = rows.select(np.argsort(-documents, kind="stable")[:1000])
    cpu = [seconds(lambda: psa(rows), time.process_time) for _ in range(6)][1:]
    print(f"PSA on the test file's 1,000 commonest words: {np.median(cpu):.2f} s of CPU time")


def main() -> None:
    data = TextData()
    data.setup()
    small, large = (in_new_process(time_and_memory, data.train, n) for n in (120_000, 1_200_000))
    epoch = seconds(lambda: dense_epoch(resampled(data.train, 120_000)))
    compare("PSA on 120,000 x 10,000 over an epoch of a 10,000-512-4 MLP", small[0], epoch)
    compare("PSA on 1,200,000 rows over 120,000", large[0], small[0])
    print(f"PSA's peak memory: {small[1]:.2f} GB at 120,000 rows, {large[1]:.2f} GB at 1,200,000")
    time_on_test_file()
    structure, (x, y) = psa(data.train), next(iter(data.train_dataloader()))
    masked = training_step(MaskedBSNN(structure), x.to_dense(), y)
    times = race(masked, training_step(BSNN(structure), x, y), calls=5)
    compare("A BSNN step on text: masked dense layers over ours", *times)


if __name__ == "__main__":
    main()
