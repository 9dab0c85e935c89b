"""The mender's time relative to the default network's, and how its fit scales with the inputs."""

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.timing import compare, in_new_process, peak_gb, race, seconds
from gnn_pl import BundleNetwork, BundleSearch, Cifar10, Mender, find_structure
from gnn_pl.data.corruptions import gaussian
from gnn_pl.mending import plain
from gnn_pl.mending.fitting import MAX_FIT_ROWS


def fit_cost(side: int) -> tuple[float, float]:
    """Return the seconds and extra gigabytes to fit on CIFAR-10 mosaics, `side` pixels wide."""
    (data := Cifar10()).setup()
    Mender().fit(data.train.x[:200])
    tiles = torch.from_numpy(data.train.x).view(-1, 3072)
    count, rows = (side // 32) ** 2, torch.empty(MAX_FIT_ROWS, 3, side, side, dtype=torch.uint8)
    for row in rows:
        drawn = tiles[torch.randint(len(tiles), (count,))].T.float()
        row[:] = F.fold(drawn, side, 32, stride=32)
    before = peak_gb()
    return seconds(lambda: Mender().fit(rows)), peak_gb() - before


def main() -> None:
    (data := Cifar10()).setup()
    network = BundleNetwork(find_structure(BundleSearch(), data.train, progress=False))
    clean = data.val.x[:512] / np.float32(255)
    noisy = torch.from_numpy(gaussian(clean, np.random.default_rng(0), 0.1))
    mender = Mender().fit(data.train.x[:MAX_FIT_ROWS] / np.float32(255))
    network(x := data.preprocessor.scaling(clean))  # The first batch sets the whitening.
    network.eval()
    with torch.no_grad():
        forward, fused, on_clean, unfused = race(
            lambda: network(x),
            lambda: mender(noisy),
            lambda: mender(clean),
            lambda: [plain.mend(rows, mender.clean_model) for rows in noisy.split(32)],
            rounds=7,
        )
    compare("Mending 512 noisy images, over the network's forward pass", fused, forward)
    compare("The same for clean images", on_clean, forward)
    compare("Plain torch over the kernel", unfused, fused)
    (small, small_gb), (large, large_gb) = (in_new_process(fit_cost, side) for side in (32, 128))
    compare("Fitting 49,152 inputs over 3,072, which is 16 times as many", large, small)
    print(f"The peak of memory rises by {large_gb:.2f} GB, and by {small_gb:.2f} GB.")


if __name__ == "__main__":
    main()
