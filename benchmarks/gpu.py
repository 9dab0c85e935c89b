"""Check every GPU path against the CPU on synthetic data, and time the group network's step.

    python -m benchmarks.gpu
    TRITON_INTERPRET=1 python -m benchmarks.gpu --device cpu   # the same checks without a GPU

It exits with 1 if a check fails.
"""

import argparse
import copy
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from benchmarks.timing import Work, compare, race, training_step
from gnn_pl import (
    BP,
    BSNN,
    CNN,
    EDPM,
    MLP,
    PSA,
    BundleNetwork,
    BundleSearch,
    DataModule,
    GroupNetwork,
    RandomSearch,
    Rows,
    Run,
    Structure,
    find_structure,
)
from gnn_pl.core.tasks.losses import cross_entropy
from gnn_pl.data.images import ImageData, image_rows
from gnn_pl.methods.baselines.pruned import PrunableMLP

# Inputs, neurons, outputs and rows, on both sides of the kernels' tiles.
SHAPES = {"relu": (9, 70, 3, 37), "tanh": (5, 31, 1, 16), "sigmoid": (3, 32, 40, 1)}
TRITON = partial(GroupNetwork, compiled=False, triton=True)


@dataclass(kw_only=True, eq=False)
class Stripes(ImageData):
    """Noise, with the upper or the lower half brighter."""

    shift: int = 1
    flip: bool = True
    train_noise: float = 0.1

    def read(self) -> tuple[Rows, None]:
        y = np.arange(400) % 2
        images = np.random.default_rng(0).integers(100, size=(400, 1, 8, 8), dtype=np.uint8)
        images[y == 0, :, :4] += 100
        images[y == 1, :, 4:] += 100
        return image_rows(images, y, ("upper", "lower")), None


@dataclass(kw_only=True, eq=False)
class Words(DataModule):
    """Sparse counts. Each class has half of the words to itself."""

    def read(self) -> tuple[Rows, None]:
        y = np.arange(400) % 2
        x = np.random.default_rng(0).poisson(0.5 * (np.arange(40) % 2 == y[:, None]))
        return Rows.from_arrays(sparse.csr_array(x.astype(np.float32)), y), None


def half_wired(inputs: int, neurons: int, outputs: int) -> Structure:
    allowed = np.tri(neurons + outputs, inputs + neurons, inputs - 1, dtype=bool)
    drawn = np.random.default_rng(0).random(allowed.shape) < 0.5
    return Structure.from_mask(allowed & drawn, inputs)


def gradients(network: nn.Module, x: Tensor) -> list[Tensor]:
    x = x.to(next(network.parameters())).requires_grad_()
    output = network(x)
    slopes = torch.autograd.grad(output.sin().sum(), [x, *network.parameters()])
    return [value.detach().cpu().double() for value in (output, *slopes)]


def check_pass(device: str, activation: str, triton: bool) -> None:
    """Outputs and all gradients, against float64 on the CPU."""
    *sizes, rows = SHAPES[activation]
    network = GroupNetwork(half_wired(*sizes), activation, compiled=False, triton=triton)
    x = torch.randn(rows, sizes[0])
    expected = gradients(copy.deepcopy(network).double(), x)
    torch.testing.assert_close(gradients(network.to(device), x), expected, atol=2e-4, rtol=1e-4)


def bundles() -> BundleNetwork:
    rows, _ = Stripes().read()
    return BundleNetwork(find_structure(BundleSearch(connections=5000), rows, progress=False))


def check_bundles(device: str) -> None:
    """As `check_pass`."""
    network, x = bundles(), torch.randn(37, 64)
    expected = gradients(copy.deepcopy(network).double(), x)
    torch.testing.assert_close(gradients(network.to(device), x), expected, atol=2e-4, rtol=1e-4)


def check_run(device: str, name: str, precision: str) -> None:
    """A whole run with EDPM, whose batches are cut on the device, must learn an easy task."""
    data, network, search = {
        "group network": (Stripes, GroupNetwork, RandomSearch(neurons=8)),
        "Triton group network": (Stripes, TRITON, RandomSearch(neurons=8)),
        "bundles": (Stripes, GroupNetwork, BundleSearch(connections=5000)),
        "CNN": (Stripes, CNN, None),
        "BSNN on words": (Words, BSNN, PSA()),
        "MLP on words": (Words, MLP, None),
        "pruned MLP on words": (Words, PrunableMLP, None),
    }[name]
    # The interpreter takes a second for each step.
    epochs, lr = (1, 0.05) if network is TRITON and device == "cpu" else (10, 0.01)
    run = Run(data=data(batch_size=32), search=search, report=False, progress=False)
    scores = run.train(
        network, EDPM(), lr=lr, max_epochs=epochs, accelerator=device, precision=precision
    )
    assert scores["test/accuracy"] > 0.9, scores


def check_no_waiting(network: Callable[[Structure], nn.Module]) -> None:
    """Nothing in an EDPM step may read a value back from the GPU."""
    x, y = torch.randn(32, 20).cuda(), torch.randint(3, (32,)).cuda()
    built, rule = network(half_wired(20, 40, 3)).cuda(), EDPM().cuda()
    rule(built, cross_entropy, x, y)[0].backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        rule(built, cross_entropy, x, y)[0].backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")


def checks(device: str) -> Iterator[tuple[str, Work]]:
    for activation in SHAPES:
        for path, triton in (("portable", False), ("Triton", True)):
            yield (
                f"The {path} pass, {activation}",
                partial(check_pass, device, activation, triton),
            )
    yield "The pass of bundles", partial(check_bundles, device)
    names = "group network", "CNN", "BSNN on words", "MLP on words", "pruned MLP on words"
    for name in (*names, "bundles", "Triton group network"):
        # A CPU has no float16 autocast under Lightning, and its 32-bit runs are ordinary ones.
        for precision in (
            ("32-true", "bf16-mixed", "16-mixed") if device != "cpu" else ["bf16-mixed"]
        ):
            yield f"A run of the {name}, {precision}", partial(check_run, device, name, precision)
    if device != "cpu":
        yield "The portable step never waits", partial(check_no_waiting, GroupNetwork)
        yield "The Triton step never waits", partial(check_no_waiting, TRITON)


def time_steps(inputs: int, neurons: int) -> None:
    """The dense MLP has as many weights as the fully wired group."""
    structure = half_wired(inputs, neurons, 10)
    width = round(2 * structure.connections / (inputs + 10))
    peer = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, 10))
    x, y = torch.randn(128, inputs).cuda(), torch.randint(10, (128,)).cuda()

    def ten_steps(network: nn.Module, rule: BP | EDPM) -> Work:
        step = training_step(network.cuda(), x, y, rule.cuda())
        return lambda: ([step() for _ in range(10)], torch.cuda.synchronize())

    dense, portable, triton, edpm = race(
        ten_steps(peer, BP()),
        ten_steps(GroupNetwork(structure), BP()),
        ten_steps(TRITON(structure), BP()),
        ten_steps(TRITON(structure), EDPM()),
        rounds=7,
    )
    compare(f"{inputs}/{neurons}, ten steps: Triton over the dense MLP", triton, dense)
    compare(f"{inputs}/{neurons}, ten steps: the portable path over Triton", portable, triton)
    compare(f"{inputs}/{neurons}, ten steps: EDPM over BP, with Triton", edpm, triton)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    device, failed = parser.parse_args().device, 0
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no GPU. Try TRITON_INTERPRET=1 and --device cpu.")
    if (device == "cpu") != (os.environ.get("TRITON_INTERPRET") == "1"):
        sys.exit("Set TRITON_INTERPRET=1 with --device cpu, and only then.")
    print(
        f"torch {torch.__version__} on",
        "the CPU" if device == "cpu" else torch.cuda.get_device_name(),
    )
    for name, check in checks(device):
        torch.manual_seed(0)
        try:
            check()
            print(f"ok      {name}", flush=True)
        except Exception:
            failed += 1
            print(f"FAILED  {name}\n{traceback.format_exc()}", flush=True)
    if device == "cuda":
        time_steps(784, 256)
        time_steps(3072, 512)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
