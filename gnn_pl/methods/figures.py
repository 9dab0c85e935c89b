"""Pictures of a structure's masks, which suit any method."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import sparse

from gnn_pl.core.figures import Picture, picture
from gnn_pl.core.structure import Structure

_PIXELS = 600  # A larger mask is averaged down to this many along each side.


def draw_layer_masks(structure: Structure) -> list[Picture]:
    """Draw the masks of a structure's first layers, unless all layers are fully connected."""
    if all(block.nnz == np.prod(block.shape) for block in structure.blocks.values()):
        return []
    return [mask_picture(structure, _layer_masks(structure))]


def mask_picture(structure: Structure, png: bytes) -> Picture:
    """Give a drawing of a structure's mask its title and caption."""
    caption = f"Blue where the structure has its {structure.connections:,} connections."
    return Picture("Mask", caption, png)


@picture
def _layer_masks(figure: Figure, structure: Structure) -> None:
    blocks = list(structure.blocks.values())[:4]
    for level, axes in enumerate(figure.subplots(1, len(blocks), squeeze=False).flat):
        show_mask(axes, blocks[level])
        axes.set(title=f"layer {level + 1}", xlabel="from", ylabel="" if level else "to")
        axes.set_xticks([0, blocks[level].shape[1]])


def show_mask(axes: Any, block: sparse.csr_array) -> None:
    """Shade the axes by the share of connections that exist in each part of a block."""
    bins = [np.linspace(0, size, min(size, _PIXELS) + 1).round() for size in block.shape]
    targets, sources = block.nonzero()
    shares = np.histogram2d(targets, sources, bins)[0] / np.outer(*map(np.diff, bins))
    extent = 0, block.shape[1], block.shape[0], 0
    top = np.quantile(shares[shares > 0], 0.95) if block.nnz else 1
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1.2 * top, aspect="auto", extent=extent)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(4, integer=True))
