"""Pictures that show single images: mended, or with their predictions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gnn_pl.core.figures import picture


@picture
def mended_images(figure: Figure, pairs: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> None:
    """Draw noisy images above their mended versions.

    Args:
        pairs: For each kind of noise, both versions as `(images, channels, height, width)`.
    """
    count = sum(len(noisy) for noisy, _ in pairs.values())
    figure.set_size_inches(10, 2 * min(10 / count, 1.3) + 0.4)
    columns = iter(figure.subplots(2, count, squeeze=False).T)
    for name, versions in pairs.items():
        for images in zip(*versions, strict=True):
            for axes, image in zip(column := next(columns), images, strict=True):
                _draw(axes, image)
            column[0].set_title(name, size=8)
    figure.axes[0].set_ylabel("given")
    figure.axes[count].set_ylabel("mended")


@picture
def examples(figure: Figure, rows: Mapping[str, list[tuple[np.ndarray, str]]], count: int) -> None:
    """Draw a named row of up to `count` images for each entry, each image under its title."""
    figure.set_size_inches(10, 1.45 * len(rows))
    grid = figure.subplots(len(rows), count, squeeze=False)
    for line, (name, images) in zip(grid, rows.items(), strict=True):
        for axes in line:
            axes.set(xticks=[], yticks=[], frame_on=False)
        for axes, (image, title) in zip(line, images, strict=False):
            _draw(axes, image)
            axes.set_title(title, size=7)
        line[0].set_ylabel(name)


def _draw(axes: Any, image: np.ndarray) -> None:
    pixels = image.transpose(1, 2, 0) if len(image) == 3 else image.mean(0)
    axes.imshow(pixels.clip(0, 1), cmap="gray", vmin=0, vmax=1)
    axes.set(xticks=[], yticks=[], frame_on=False)
