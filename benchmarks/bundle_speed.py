"""Time a training step of CIFAR-10's default bundles.

`--all` adds plain torch, `torch.compile` and an epoch under Lightning, which take some minutes.
"""

import sys
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import linear

from benchmarks.timing import Work, compare, race
from benchmarks.training_speed import lightning_over_bare
from gnn_pl import BP, EDPM, BundleNetwork, BundleSearch, Cifar10, Rule, find_structure
from gnn_pl.core.tasks.losses import cross_entropy
from gnn_pl.kernels.simd import HAS_BFLOAT16
from gnn_pl.nn.muon import Muon, hidden_matrices

BATCH, SIDE = 512, 2048


def passes(network: torch.nn.Module, x: Tensor, y: Tensor, rule: Rule) -> Work:
    """Make a function that runs one forward and one backward pass."""

    def work() -> None:
        network.zero_grad()
        rule(network, cross_entropy, x, y)[0].backward()

    return work


def operations(network: BundleNetwork) -> int:
    """Count the FLOPs of three products a layer. The first layer's input needs no gradient."""
    weights = [layer.weight.numel() for layer in (*network.layers, network.output)]
    return 2 * BATCH * (3 * sum(weights) - weights[0])


def time_arithmetic(network: BundleNetwork, data: Cifar10, dtype: torch.dtype) -> None:
    """Compare the passes' throughput with that of dense products in the same precision."""
    x, y = next(iter(data.train_dataloader()))
    square = torch.randn(SIDE, SIDE, dtype=dtype)
    work = torch.autocast("cpu", enabled=dtype != torch.float32)(passes(network, x, y, BP()))
    # torch's default for float32 is MKL, which is far from the best on AMD's processors.
    products = (
        partial(linear, square, square),
        partial(linear, square.to_mkldnn(), square.to_mkldnn()),
    )
    optimizer = Muon(*hidden_matrices(network), lr=1e-6)
    bp, muon, *dense = race(work, optimizer.step, *products, rounds=9, calls=4)
    print(f"In {dtype}, the passes take {1000 * bp:.1f} ms, and Muon's step {1000 * muon:.1f} ms.")
    for name, time in zip(("torch's default", "oneDNN's"), dense, strict=True):
        peak = 2 * SIDE**3 / time
        share = operations(network) / bp / peak
        print(f"  The passes reach {share:.0%} of {name} dense product, {peak / 1e9:.0f} GFLOPS.")


def time_steps(network: BundleNetwork, data: Cifar10) -> None:
    """Compare a step with EDPM's step, and with making a batch."""
    x, y = next(iter(data.train_dataloader()))
    optimizer = Muon(*hidden_matrices(network), lr=1e-6)

    def step(rule: Rule) -> Work:
        work = passes(network, x, y, rule)
        return lambda: (work(), optimizer.step())

    bp, default, always = race(step(BP()), step(EDPM()), step(EDPM(every=1)), rounds=5, calls=4)
    compare("An EDPM step over a BP step", default, bp)
    compare("The same with rule.every=1", always, bp)
    batches = data.train_dataloader()
    epoch, bp = race(lambda: sum(1 for _ in batches), step(BP()), rounds=5)
    compare("Making a batch, with shifts and flips, over a BP step", epoch / len(batches), bp)


def time_plain_torch(network: BundleNetwork, data: Cifar10) -> None:
    """Compare the kernels with the same network in plain torch, eager and compiled."""
    x, y = next(iter(data.train_dataloader()))
    eager, compiled = (BundleNetwork(network.structure, compiled=False) for _ in range(2))
    compiled(x)  # The first batch sets the whitening, which there is no need to compile.
    peers = network, eager, torch.compile(compiled)
    ours, *others = race(*(passes(peer, x, y, BP()) for peer in peers), rounds=7, calls=2)
    for name, time in zip(("eager torch", "torch.compile"), others, strict=True):
        compare(f"Forward and backward: {name} over the kernels", time, ours)


def main() -> None:
    """Print the comparisons."""
    torch.manual_seed(0)
    data = Cifar10(batch_size=BATCH)
    data.setup()
    structure = find_structure(BundleSearch(), data.train, progress=False)
    time_arithmetic(network := BundleNetwork(structure), data, torch.float32)
    if HAS_BFLOAT16:
        time_arithmetic(network, data, torch.bfloat16)
    time_steps(network, data)
    if "--all" in sys.argv:
        time_plain_torch(network, data)
        lightning_over_bare(data, structure, EDPM(), rounds=3)


if __name__ == "__main__":
    main()
