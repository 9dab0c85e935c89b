"""Accuracy on noisy CIFAR-10 test images, after the mender and after other denoisers.

    python -m benchmarks.mending FOLDER --plots docs/images

It first trains the default network for each seed, and the fast CNN, on clean images. Runs that
FOLDER already holds are reused. The median filter and non-local means use the pixels' positions.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from scipy import ndimage
from skimage import data as photos
from skimage.restoration import denoise_nl_means, estimate_sigma

from benchmarks.equal_time import RUNS, trained
from benchmarks.noise_kinds import CIFAR_10_C, HELD_OUT, TUNED, accuracy, corrupted
from gnn_pl import Cifar10, Mender, load_model
from gnn_pl.core.figures import picture
from gnn_pl.mending.fitting import MAX_FIT_ROWS, fit_clean_model
from gnn_pl.report.image_figures import mended_images

Filter = Callable[[np.ndarray], np.ndarray]


def median(images: np.ndarray) -> np.ndarray:
    """Apply a 3 by 3 median filter."""
    return ndimage.median_filter(images, (1, 1, 3, 3))


def classical(images: np.ndarray, h: float = 0.6, patch: int = 3, distance: int = 4) -> np.ndarray:
    """Replace values that are stuck at 0 or 1 by the median, and then apply non-local means."""
    medians = median(images)
    are_stuck = ((images == 0) | (images == 1)) & (abs(images - medians) > 0.15)
    filtered = np.where(are_stuck, medians, images).transpose(0, 2, 3, 1)
    for image in filtered:
        sigma = np.nan_to_num(estimate_sigma(image, average_sigmas=True, channel_axis=2)) + 1e-6
        image[:] = denoise_nl_means(image, patch, distance, h * sigma, sigma=sigma, channel_axis=2)
    return filtered.transpose(0, 3, 1, 2)


def shuffled_mender(rows: np.ndarray) -> Mender:
    """Fit a control mender, in which each input's neighbours and fields are drawn at random."""

    def at_random(signals: torch.Tensor, count: int) -> torch.Tensor:
        scores = torch.rand(len(signals), len(signals), generator=torch.Generator().manual_seed(0))
        return scores.fill_diagonal_(2).topk(count).indices

    (mender := Mender()).load_state_dict(fit_clean_model(rows, at_random)._asdict())
    return mender


@picture
def plot_severities(figure: Figure, table: pd.DataFrame) -> None:
    """Plot accuracy against severity for each kind of noise in CIFAR-10-C."""
    figure.set_size_inches(10, 2.9)
    grid = figure.subplots(1, len(CIFAR_10_C), sharey=True)
    for axes, name in zip(grid, CIFAR_10_C, strict=True):
        curves = pd.concat([table.loc["Clean"], table.loc[name]])
        for label, curve in curves.items():
            style = "--" if "CNN" in str(label) else "-"
            axes.plot(curve, style, label=label, linewidth=2.4 if label == "Mender" else 1.2)
        axes.set(title=name, xlabel="severity (0 is clean)", xticks=range(6))
    grid[0].set_ylabel("accuracy in percent")
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside right center")


def draw_examples(mender: Mender) -> bytes:
    """Draw scikit-image's public-domain photographs, at CIFAR-10's size, noisy and mended."""
    shown = {
        "salt and pepper": "Salt and pepper 0.3",
        "Gaussian": "Gaussian 0.1",
        "grey Gaussian": "Gaussian 0.1, the same in all colours",
        "random values": "A tenth of the values random",
        "black lines": "A tenth of the lines black",
        "black pixels": "A tenth of the pixels black",
        "speckle": "Speckle 0.2",
        "a patch": "A random patch of 8 by 8",
    }
    originals = [
        photos.astronaut()[:256, 100:356],
        photos.chelsea(),
        photos.coffee(),
        photos.rocket(),
    ]
    small = [
        ImageOps.fit(Image.fromarray(photo), (32, 32), Image.Resampling.BILINEAR)
        for photo in originals
    ]
    clean, pairs = np.array(small).transpose(0, 3, 1, 2) / np.float32(255), {}
    for number, (label, kind) in enumerate(shown.items()):
        noisy = corrupted(clean[[number % 4]], (TUNED | HELD_OUT)[kind])
        pairs[label] = noisy, mender(noisy)
    return mended_images(pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=10_000, help="test rows, for thirteen kinds")
    parser.add_argument("--severity-rows", type=int, default=2000, help="test rows, for CIFAR-10-C")
    parser.add_argument("--plots", type=Path, help="a folder for mending.png and severities.png")
    arguments = parser.parse_args()
    runs = {f"seed_{seed}": f"seed={seed}" for seed in range(arguments.seeds)}
    runs["cnn"] = RUNS["cnn"]
    for name, overrides in runs.items():
        trained(arguments.folder / name, overrides)
    *networks, cnn = (load_model(arguments.folder / name) for name in runs)
    (data := Cifar10()).setup()
    clean, y = (data.test.x / np.float32(255)).reshape(-1, 3, 32, 32), data.test.y
    mender = networks[0].preprocessor.mender
    filters: dict[str, Filter] = {
        "Unfiltered": np.asarray,
        "Mender": mender,
        "Fields shuffled": shuffled_mender(data.train.x[:MAX_FIT_ROWS] / np.float32(255)),
        "Median filter": median,
        "Classical peer": classical,
    }

    def scores(images: np.ndarray, with_cnn: bool) -> dict[str, float]:
        filtered, labels = {name: f(images) for name, f in filters.items()}, y[: len(images)]
        found = {name: accuracy(networks, each, labels) for name, each in filtered.items()}
        if with_cnn:
            found["CNN"] = accuracy([cnn], images, labels)
            found["CNN behind the mender"] = accuracy([cnn], filtered["Mender"], labels)
        return found

    kinds = {"Clean": lambda x, _: x} | TUNED | HELD_OUT
    table = pd.DataFrame(
        {
            name: scores(corrupted(clean[: arguments.rows], noise), False)
            for name, noise in kinds.items()
        }
    ).T
    table.loc["Mean"] = table.loc[[*TUNED, *HELD_OUT]].mean()
    for label, names in (("tuned", list(TUNED)), ("held-out", list(HELD_OUT))):
        means = table.loc[names].mean()
        lost = table.loc["Clean", "Unfiltered"] - means["Unfiltered"]
        table.loc[f"Percent regained on {label} kinds"] = 100 * (means - means["Unfiltered"]) / lost
    print(table.round(2).to_string(), flush=True)

    subset = clean[: arguments.severity_rows]
    by_severity = {("Clean", 0): scores(subset, True)} | {
        (name, severity): scores(corrupted(subset, noise), True)
        for name, levels in CIFAR_10_C.items()
        for severity, noise in enumerate(levels, 1)
    }
    table = pd.DataFrame(by_severity).T
    print(table.round(1).to_string(), table.groupby(level=0).mean().round(1).to_string(), sep="\n")
    if arguments.plots:
        (arguments.plots / "mending.png").write_bytes(draw_examples(mender))
        (arguments.plots / "severities.png").write_bytes(plot_severities(table))


if __name__ == "__main__":
    main()
