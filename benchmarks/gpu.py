"""Check every GPU path against its plain twin on the CPU, on synthetic data, and time it.

    python -m benchmarks.gpu
    python -m benchmarks.gpu --device cpu --quick              # without a GPU or whole runs
    TRITON_INTERPRET=1 python -m benchmarks.gpu --device cpu   # also Triton's kernels, slowly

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
from pytorch_lightning import Trainer
from scipy import sparse
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import gnn_pl
from benchmarks.timing import Work, compare, race, seconds, training_step
from gnn_pl import BP, EDPM, DataModule, GroupNetwork, ImageData, Rows, Structure, Task
from gnn_pl.core.tasks.losses import cross_entropy
from gnn_pl.data.images import image_rows
from gnn_pl.mending import plain
from gnn_pl.methods.additive.structure import TermStructure

# Inputs, neurons, outputs and rows, just below and above the sizes of the kernels' tiles.
SHAPES = {"relu": (9, 70, 3, 37), "tanh": (5, 31, 1, 16), "sigmoid": (3, 32, 40, 1)}
TRITON = partial(GroupNetwork, compiled=False, triton=True)
TIMED_ROWS = 1024  # The batch size for timing on a GPU.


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
    """Draw a group network's structure with half of all possible connections."""
    allowed = np.tri(neurons + outputs, inputs + neurons, inputs - 1, dtype=bool)
    drawn = np.random.default_rng(0).random(allowed.shape) < 0.5
    return Structure.from_mask(allowed & drawn, inputs)


def timed(device: str, work: Work) -> float:
    """Return the seconds that a call takes, once the device has finished it."""
    if device == "cpu":
        return seconds(work)
    return race(lambda: (work(), torch.cuda.synchronize()), rounds=5)[0]


def gradients(network: nn.Module, x: Tensor) -> list[Tensor]:
    """Return the output, and the gradients of the parameters and of a dense `x`."""
    x = x.to(next(network.parameters())).detach().requires_grad_(not x.is_sparse)
    output = network(x)
    leaves = [leaf for leaf in (x, *network.parameters()) if leaf.requires_grad]
    return [output, *torch.autograd.grad(output.sin().sum(), leaves)]


def check_module(device: str, network: nn.Module, x: Tensor) -> float:
    """Compare outputs and gradients with float64 on the CPU, which uses no kernel. Time them."""
    expected = gradients(copy.deepcopy(network).cpu().double(), x)
    found = [each.cpu().double() for each in gradients(network.to(device), x)]
    torch.testing.assert_close(found, expected, atol=5e-4, rtol=1e-3)
    batch = x if device == "cpu" else torch.cat([x] * (TIMED_ROWS // len(x)))
    return timed(device, partial(gradients, network, batch.to(device)))


def check_group(device: str, activation: str, triton: bool) -> float:
    """Check the group network. On the CPU without Triton, that checks its numba kernels."""
    *sizes, rows = SHAPES[activation]
    network = GroupNetwork(half_wired(*sizes), activation, compiled=not triton, triton=triton)
    return check_module(device, network, torch.randn(rows, sizes[0]))


def check_bundles(device: str) -> float:
    """Check a bundle network in training, with its batch norms and its whitening."""
    search = gnn_pl.BundleSearch(connections=5000)
    structure = gnn_pl.find_structure(search, Stripes().read()[0], progress=False)
    return check_module(device, gnn_pl.BundleNetwork(structure), torch.randn(37, 64))


def check_additive(device: str, is_sparse: bool) -> float:
    """Check an additive network with curves, a link, a monotone column and a wide column."""
    owners, fields = np.r_[0, 1, 2, [3] * 250], np.array([[[0, 1], [1, 2]], [[0, 1], [2, 3]]])
    structure, x = TermStructure.from_terms(owners, fields, 1), torch.randn(37, len(owners))
    task = Task("regression", ("y",), (1.6,), (2.0,))
    network = gnn_pl.AdditiveNetwork(structure, monotone={structure.inputs[0]: 1}, task=task)
    network.adapt(
        torch.randn(100, len(owners)), np.random.default_rng(0).lognormal(size=(100, 1)), task
    )
    nn.init.normal_(network.curves.weight, std=0.1)
    return check_module(device, network, x.relu().to_sparse() if is_sparse else x)


def check_sparse_linear(device: str, is_sparse: bool) -> float:
    """Check a layer that is large and sparse enough for the CPU's kernels."""
    layer, x = gnn_pl.SparseLinear(torch.rand(256, 300) < 0.05), torch.randn(37, 300).relu()
    return check_module(device, layer, x.to_sparse() if is_sparse else x)


def check_mender(device: str) -> float:
    """Check the repair of noisy waves with outliers and gaps, as a tensor and as an array."""
    waves = torch.sin(torch.linspace(0, 6, 64) + 7 * torch.rand(500, 1))
    x = waves[:32] + 0.1 * torch.randn(32, 64)
    x[::2, ::9], x[::3, 5] = 1.5, torch.nan
    mender = gnn_pl.Mender().fit(waves.to(device))
    expected = plain.mend(x, mender.clean_model)[0]
    mender.to(device)
    for found in (mender(x.to(device)), mender(x.numpy()), mender.inspect(x.numpy()).mended):
        torch.testing.assert_close(torch.as_tensor(found).cpu(), expected, atol=1e-3, rtol=0)
    batch = x if device == "cpu" else x.repeat(TIMED_ROWS // len(x), 1)
    return timed(device, partial(mender, batch.to(device)))


def small_cnn() -> nn.Module:
    """Build a model for `(rows, 1, 8, 8)` with each kind of layer that `wire` can narrow."""
    convolutions = nn.Conv2d(1, 12, 3), nn.BatchNorm2d(12), nn.Tanh(), nn.Conv2d(12, 4, 3)
    head = nn.Flatten(), nn.Linear(64, 48), nn.Tanh(), nn.Linear(48, 3)
    return nn.Sequential(*convolutions, *head).eval()


def check_wire(device: str, search: str) -> float:
    """Check that `wire` on the device is about as accurate as on the CPU. Time the wiring.

    The two draw different random numbers, so they may keep different connections.
    """
    twin, batches = small_cnn(), torch.randn(9, 64, 1, 8, 8)
    model, layers = copy.deepcopy(twin).to(device), None if search == "units" else ["5"]
    wire = partial(gnn_pl.wire, layers=layers, density=0.5, search=search, progress=False)
    expected, found = wire(twin.double(), batches.double()), []
    taken = seconds(lambda: found.append(wire(model, batches)))
    assert found[0].parameters.after < found[0].parameters.before, found[0]
    assert found[0].error < 1.5 * expected.error + 0.02, (found[0], expected)
    assert all(weight.device.type == device for weight in model.parameters())
    check_module(device, model, batches[0])
    return taken


def check_narrowed(device: str) -> float:
    """Check a narrowed model's state, loaded into a full-size model on the device."""
    narrowed, batches = small_cnn(), torch.randn(9, 64, 1, 8, 8)
    gnn_pl.wire(narrowed, batches, density=0.5, progress=False)
    model = gnn_pl.accept_wiring(small_cnn().to(device))
    model.load_state_dict(narrowed.state_dict())
    found = model(batches[0].to(device)).cpu()
    torch.testing.assert_close(found, narrowed(batches[0]), atol=1e-4, rtol=1e-4)
    return check_module(device, model, batches[0])


def check_wire_callback(device: str) -> float:
    """Check a fit under `Wire`, whose search by magnitude chooses alike on every device."""
    x, networks = torch.randn(128, 1, 8, 8), [(first := small_cnn().train()), copy.deepcopy(first)]
    batches = DataLoader(TensorDataset(x, torch.arange(128) % 3), 32)
    quiet = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    for network, accelerator in zip(networks, ("cpu", device), strict=True):
        wire = gnn_pl.Wire(["network.5"], density=0.2, search="magnitude")
        trainer = Trainer(accelerator=accelerator, devices=1, callbacks=wire, max_epochs=1, **quiet)
        taken = seconds(partial(trainer.fit, gnn_pl.TrainingModule(network), batches))
    assert torch.equal(*(network[5].mask.cpu() for network in networks))
    torch.testing.assert_close(*(network.cpu()(x) for network in networks), atol=2e-2, rtol=0)
    return taken


RUNS = {
    "group network": (Stripes, GroupNetwork, partial(gnn_pl.RandomSearch, neurons=8)),
    "Triton group network": (Stripes, TRITON, partial(gnn_pl.RandomSearch, neurons=8)),
    "bundles": (Stripes, GroupNetwork, partial(gnn_pl.BundleSearch, connections=5000)),
    "CNN": (Stripes, gnn_pl.CNN, None),
    "additive network on words": (Words, gnn_pl.AdditiveNetwork, gnn_pl.InteractionSearch),
    "BSNN on words": (Words, gnn_pl.BSNN, gnn_pl.PSA),
    "MLP on words": (Words, gnn_pl.MLP, None),
    "pruned MLP on words": (Words, gnn_pl.PrunableMLP, None),
}


def check_run(device: str, name: str, precision: str) -> float:
    """Check that a whole run with EDPM learns an easy task, and time its training."""
    data, network, search = RUNS[name]
    # Triton's interpreter takes a second for each step.
    epochs, lr = (1, 0.05) if network is TRITON and device == "cpu" else (10, 0.01)
    settings = {"lr": lr, "max_epochs": epochs, "accelerator": device, "precision": precision}
    search, scores = search and search(), {}
    run = gnn_pl.Run(data=data(batch_size=32), search=search, report=False, progress=False)
    taken = seconds(lambda: scores.update(run.train(network, EDPM(), **settings)))
    assert scores["test/accuracy"] > 0.9, scores
    return taken


def check_no_waiting(device: str, network: Callable[[Structure], nn.Module]) -> float:
    """Check that nothing in an EDPM step reads a value back from the GPU."""
    x, y = torch.randn(32, 20).to(device), torch.randint(3, (32,)).to(device)
    built, rule = network(half_wired(20, 40, 3)).to(device), EDPM().to(device)
    taken = timed(device, step := lambda: rule(built, cross_entropy, x, y)[0].backward())
    torch.cuda.set_sync_debug_mode("error")
    try:
        step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return taken


def checks(device: str, quick: bool) -> Iterator[tuple[str, Callable[[str], float]]]:
    """Yield each check's name, and a function that runs it on a device and returns its time."""
    for activation in SHAPES:
        for name, triton in (("The group network", False), ("The Triton pass", True)):
            yield (
                f"{name}, {activation}",
                partial(check_group, activation=activation, triton=triton),
            )
    yield "Bundles", check_bundles
    for batch, is_sparse in (("dense", False), ("sparse", True)):
        yield f"The additive network, {batch} batch", partial(check_additive, is_sparse=is_sparse)
        yield f"SparseLinear, {batch} batch", partial(check_sparse_linear, is_sparse=is_sparse)
    yield "The mender", check_mender
    for search in ("units", "refit", "magnitude"):
        yield f"wire, search={search}", partial(check_wire, search=search)
    yield "A narrowed model", check_narrowed
    yield "The Wire callback", check_wire_callback
    # Lightning has no float16 autocast on a CPU, and the tests cover float32 there.
    precisions = ["bf16-mixed"] if device == "cpu" else ["32-true", "bf16-mixed", "16-mixed"]
    for name in () if quick else RUNS:
        for each in precisions:
            yield f"A run of the {name}, {each}", partial(check_run, name=name, precision=each)
    if device != "cpu":
        yield "The plain step never waits", partial(check_no_waiting, network=GroupNetwork)
        yield "The Triton step never waits", partial(check_no_waiting, network=TRITON)


def time_steps(inputs: int, neurons: int) -> None:
    """Time the group network beside a dense MLP with as many weights as a fully wired group."""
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


def main(arguments: list[str] | None = None) -> int:
    """Run every check, print a line for each, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--quick", action="store_true", help="leave out the whole runs")
    options, failures = parser.parse_args(arguments), 0
    device, is_interpreted = options.device, os.environ.get("TRITON_INTERPRET") == "1"
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no GPU. Try --device cpu.")
    if device == "cuda" and is_interpreted:
        sys.exit("Unset TRITON_INTERPRET, or use --device cpu.")
    hardware = "the CPU" if device == "cpu" else torch.cuda.get_device_name()
    print(f"torch {torch.__version__} on {hardware}")
    for name, check in checks(device, options.quick):
        if "Triton" in name and device == "cpu" and not is_interpreted:
            print(f"skipped {name}, which needs a GPU or TRITON_INTERPRET=1")
            continue
        torch.manual_seed(0)
        try:
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # TF32 is too coarse.
                print(f"ok      {name:<60}{1000 * check(device):10.2f} ms", flush=True)
        except Exception:
            failures += 1
            print(f"FAILED  {name}\n{traceback.format_exc()}", flush=True)
    if device == "cuda" and not options.quick:
        time_steps(784, 256)
        time_steps(3072, 512)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
