"""Pictures of the fields that bundles read, and of the filters that their neurons learn there."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from gnn_pl.core.figures import Picture, picture
from gnn_pl.methods.bundles.structure import Bundles

_SHOWN, _FILTERS = 5, 10


def draw_fields(layers: list[Bundles], shape: tuple[int, ...]) -> Picture:
    """Draw where the bundles of each layer look, in an image of this shape."""
    caption = (
        "How many bundles read each pixel, and what a few of each layer see. The search was not "
        "told where any pixel lies."
    )
    return Picture("Fields", caption, fields(layers, shape))


def draw_filters(layer: Any, shape: tuple[int, ...]) -> Picture:
    """Draw the weights that the first `BundleLayer` has learned."""
    caption = (
        "A row for each of a few bundles: its field, and some of its neurons' weights there. Grey "
        "is zero. No weight is shared."
    )
    weight = layer.folded()[0].numpy(force=True)
    return Picture("Filters", caption, filters(layer.wiring, weight, shape))


@picture
def fields(figure: Figure, layers: list[Bundles], shape: tuple[int, ...]) -> None:
    """Show a few bundles of each layer, and shade each pixel by the paths from it to them."""
    figure.set_size_inches(5, 5 / (len(layers) + 1) + 0.4)
    first, *others = figure.subplots(1, len(layers) + 1)
    readers = np.bincount(layers[0].fields.ravel(), minlength=np.prod(shape))
    first.imshow(readers.reshape(shape).sum(0), cmap="Greys", vmin=0)
    _frame(first, "all fields")
    for number, (axes, paths) in enumerate(zip(others, _paths(layers, shape), strict=True), 1):
        image = np.ones((*shape[1:], 3))
        for i, bundle in enumerate(_far_apart(paths, max(_SHOWN + 2 - 2 * number, 1))):
            share = (paths[bundle] / paths[bundle].max())[..., None] ** 0.6
            image *= 1 - share * (1 - np.array(colormaps["tab10"](i)[:3]))
        axes.imshow(image)
        _frame(axes, f"layer {number}")


@picture
def filters(figure: Figure, first: Bundles, weight: np.ndarray, shape: tuple[int, ...]) -> None:
    """Show a row for each of a few bundles: its field, and its first neurons' weights."""
    reach = next(_paths([first], shape))
    shown, count = _far_apart(reach, _SHOWN), min(first.neurons, _FILTERS)
    figure.set_size_inches(5, 0.48 * len(shown) + 0.2)
    grid = figure.subplots(len(shown), count + 1, squeeze=False)
    for (place, *row), bundle in zip(grid, shown, strict=True):
        place.imshow(reach[bundle] > 0, cmap="Greys", vmin=0)
        _frame(place)
        lines, columns = (slice(at.min(), at.max() + 1) for at in reach[bundle].nonzero())
        for axes, values in zip(row, weight[bundle], strict=False):
            image = np.zeros(np.prod(shape))
            image[first.fields[bundle]] = values / (np.abs(values).max() or 1)
            planes = image.reshape(shape).transpose(1, 2, 0)
            colours = planes if shape[0] == 3 else planes.mean(2, keepdims=True).repeat(3, 2)
            axes.imshow(np.dstack([0.5 + colours / 2, reach[bundle] > 0])[lines, columns])
            axes.set_axis_off()


def _paths(layers: list[Bundles], shape: tuple[int, ...]) -> Any:
    """Yield for each layer the number of paths from each pixel, `(bundles, height, width)`."""
    places, together = layers[0].fields % np.prod(shape[1:]), 1
    paths = np.array([np.bincount(field, minlength=np.prod(shape[1:])) for field in places], float)
    for layer in layers:
        if layer is not layers[0]:
            paths = paths[layer.fields[:, ::together] // together].sum(1)
        yield paths.reshape(-1, *shape[1:])
        paths = paths if layer.pools is None else paths[layer.pools].sum(1)
        together = layer.neurons


def _far_apart(paths: np.ndarray, count: int) -> list[int]:
    """Pick the bundles nearest to the image's centre and to the middles of its quarters."""
    places = np.indices(paths.shape[1:]) / np.reshape(paths.shape[1:], (2, 1, 1))
    centres = np.einsum("bhw,ahw->ba", paths, places) / paths.sum((1, 2))[:, None]
    aims = [(0.25, 0.25), (0.75, 0.75), (0.25, 0.75), (0.75, 0.25), (0.5, 0.5)][:count]
    return list(dict.fromkeys(int(np.hypot(*(centres - aim).T).argmin()) for aim in aims))


def _frame(axes: Any, title: str = "") -> None:
    axes.set(xticks=[], yticks=[], title=title)
    axes.spines[:].set(visible=True, color="lightgrey")
