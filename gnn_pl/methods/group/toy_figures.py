"""The group paper's Figures 6 and 7, for a small group on the toy set."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from pytorch_lightning import Callback
from scipy.ndimage import uniform_filter1d
from torch import Tensor

from gnn_pl.core.errors import InputError
from gnn_pl.core.figures import picture
from gnn_pl.core.files import atomic_write
from gnn_pl.core.tasks.losses import cross_entropy
from gnn_pl.methods.group.network import GroupNetwork
from gnn_pl.nn.edpm import squared_error

_POINTS, _STEPS, _STEP = 200, 100, 0.05


class ToyFigures(Callback):
    """Draws the training as `figure6.png` and `figure7.png` in `folder`."""

    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if not (isinstance(module.network, GroupNetwork) and module.network.in_features == 3):
            raise InputError("The toy figures need model=gnn on three inputs, as data=toy has.")
        data = trainer.datamodule
        self.rows, self.amplitudes = (
            data.preprocessor.scaling(data.train.x[:_POINTS]),
            list[Tensor](),
        )
        self.samples = {"before training": _sample(module)}

    def on_before_optimizer_step(self, trainer: Any, module: Any, optimizer: Any) -> None:
        self.amplitudes.append(module.network.weight.grad.abs().cpu())

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        if trainer.current_epoch in (0, trainer.max_epochs - 1):
            self.samples[f"after epoch {trainer.current_epoch + 1}"] = _sample(module)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        if not (trainer.is_global_zero and self.amplitudes):
            return
        mask, amplitudes = module.network.structure.mask, torch.stack(self.amplitudes).numpy()
        pictures = {6: _wiring(mask, amplitudes), 7: _samples(self.rows, self.samples)}
        for number, png in pictures.items():
            with atomic_write(self.folder / f"figure{number}.png") as file:
                file.write(png)


def _sample(module: Any) -> Tensor:
    """Draw random points, give each a class, and move it by gradient descent on the energy."""
    squared = getattr(module.rule, "energy", None) == "squared"
    energy = squared_error if squared else cross_entropy
    x = 6 * torch.rand(_POINTS, 3, generator=torch.Generator().manual_seed(0)) - 3
    x, y = x.to(module.device), torch.arange(_POINTS, device=module.device) % 2
    for _ in range(_STEPS):
        (gradient,) = torch.autograd.grad(energy(module.network(x.requires_grad_()), y).sum(), x)
        x = x.detach() - _STEP * gradient
    return x.cpu()


@picture
def _wiring(figure: Figure, mask: Any, amplitudes: np.ndarray) -> None:
    figure.set_size_inches(9, 3.4)
    graph, curves = figure.subplots(1, 2)
    (units, sources), neurons = mask.nonzero(), mask.shape[1] - 3
    outputs, turns = mask.shape[0] - neurons, np.linspace(0.85, 0.15, neurons) * np.pi
    across = np.r_[[-1.5] * 3, np.cos(turns), [1.5] * outputs]
    up = np.r_[0, -0.6, -1.2, np.sin(turns), np.linspace(-0.3, -0.9, outputs)]
    for ends in zip(sources, units + 3, strict=True):
        graph.plot(across[[*ends]], up[[*ends]], color="C3" if ends[0] < 3 else "0.6", lw=0.8)
    names = [
        f"{kind}{i + 1}" for kind, n in (("x", 3), ("n", neurons), ("y", outputs)) for i in range(n)
    ]
    for name, place in zip(names, zip(across, up, strict=True), strict=True):
        graph.annotate(
            name, place, ha="center", va="center", bbox={"boxstyle": "circle", "fc": "w"}
        )
    graph.set(title="The wiring. x3 is irrelevant.", xlim=(-1.7, 1.7), ylim=(-1.4, 1.2))
    graph.set_axis_off()
    for label, readers in (("to neurons", units < neurons), ("to outputs", units >= neurons)):
        if (chosen := readers & (sources < 3)).any():
            curves.plot(uniform_filter1d(amplitudes[:, chosen].mean(axis=1), 10), label=label)
    curves.set(title="The mean size of the gradient, from inputs", xlabel="step", yscale="log")
    curves.legend()


@picture
def _samples(figure: Figure, rows: Tensor, samples: dict[str, Tensor]) -> None:
    figure.set_size_inches(3 * len(samples), 5.4)
    grid = figure.subplots(2, len(samples), squeeze=False, sharex=True, sharey=True)
    for column, (title, points) in zip(grid.T, samples.items(), strict=True):
        for other, axes in enumerate(column, 1):
            axes.plot(rows[:, 0], rows[:, other], ".", color="C0", ms=3, label="training rows")
            axes.plot(points[:, 0], points[:, other], ".", color="C3", ms=3, label="sampled")
            axes.set(xlabel="x1", ylabel=f"x{other + 1}", title=title if other == 1 else "")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
