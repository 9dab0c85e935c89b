"""Pictures of a group's mask, and of how its wiring follows the inputs' relevance."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gnn_pl.core.figures import Picture, picture, short
from gnn_pl.core.inputs import Inputs
from gnn_pl.core.structure import Structure
from gnn_pl.methods.figures import mask_picture, show_mask

_TOP_INPUTS = 20


def draw_group(structure: Structure, inputs: Inputs) -> list[Picture]:
    """Draw the mask and, if the search measured them, each input's relevance and density."""
    pictures = [mask_picture(structure, _mask(structure))]
    if {"relevance", "density"} <= structure.findings.keys():
        caption = (
            "Relevance is how much an input says about an output in the data. Density is the "
            "input's share of the wiring before training. Density is not importance."
        )
        png = _relevance_and_density(structure, inputs)
        pictures.append(Picture("Relevance and density", caption, png, bool(inputs.image_shape)))
    return pictures


@picture
def _mask(figure: Figure, structure: Structure) -> None:
    axes, inputs = figure.subplots(), len(structure.inputs)
    show_mask(axes, structure.mask)
    axes.axvline(inputs, color="C1", linewidth=0.8)
    axes.axhline(structure.mask.shape[1] - inputs, color="C1", linewidth=0.8)
    axes.set(xlabel="from: inputs, then neurons", ylabel="to: neurons, then outputs")


@picture
def _relevance_and_density(figure: Figure, structure: Structure, inputs: Inputs) -> None:
    maps = {name: structure.findings[name] for name in ("relevance", "density")}
    if inputs.image_shape:
        count = min(len(structure.outputs), 10)
        figure.set_size_inches(10, 2.4)
        grid = figure.subplots(2, count, squeeze=False)
        for row, (name, values) in zip(grid, maps.items(), strict=True):
            for axes, image in zip(row, values, strict=False):
                axes.imshow(image.reshape(inputs.image_shape).mean(0), cmap="magma")
                axes.set(xticks=[], yticks=[])
            row[0].set_ylabel(name)
        for axes, name in zip(grid[0], short(structure.outputs), strict=False):
            axes.set_title(name)
        return
    top = np.argsort(-maps["relevance"].mean(0), stable=True)[:_TOP_INPUTS]
    for axes, (name, values) in zip(figure.subplots(1, 2, sharey=True), maps.items(), strict=True):
        axes.barh(range(len(top)), values.mean(0)[top])
        axes.set_yticks(range(len(top)), short([inputs.names[i] for i in top]), fontsize=7)
        axes.set(title=name, ylim=(len(top) - 0.5, -0.5))
        axes.xaxis.set_major_locator(MaxNLocator(3))
