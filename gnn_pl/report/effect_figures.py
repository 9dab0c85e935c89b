"""Pictures of a table's columns: their effects, alone and in pairs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gnn_pl.analysis.effects import Effects, Grid
from gnn_pl.core.figures import picture, short


def _panels(figure: Figure, count: int, height: float, **shared: Any) -> list[Any]:
    rows = -(-count // 4)
    figure.set_size_inches(11, rows * height + 0.3)
    panels = list(figure.subplots(rows, 4, squeeze=False, **shared).flat)
    for spare in panels[count:]:
        spare.remove()
    return panels[:count]


def _labels(grid: Grid) -> list[str]:
    if grid.values.dtype.kind == "f":
        return [f"{v:,.0f}" if abs(v) >= 1000 else f"{round(v, 6):.3g}" for v in grid.values]
    return short(
        [
            str(value).partition("T")[0] if not grid.has_levels else str(value)
            for value in grid.values
        ]
    )


def _density(axes: Any, grid: Grid) -> None:
    """Draw bars along the bottom, for how many training rows lie at each value."""
    heights, count = 0.18 * grid.shares / max(grid.shares.max(), 1e-12), len(grid.shares)
    style = {"transform": axes.get_xaxis_transform(), "color": "0.85", "zorder": 0}
    if grid.has_levels:
        axes.bar(range(count), heights, 0.6, **style)
    else:
        width = (grid.values[-1] - grid.values[0]) / count
        axes.bar(grid.values[0] + width * np.arange(count), heights, width, align="edge", **style)


@picture
def curves(figure: Figure, effects: Effects, outputs: Sequence[int], unit: str) -> None:
    """Draw a panel for each column: the mean prediction for `outputs` against its value."""
    panels, names = (
        _panels(figure, len(effects.curves), 2.3, sharey=True),
        effects.data.train.task.outputs,
    )
    for axes, (grid, means, band) in zip(panels, effects.curves, strict=True):
        places = np.arange(len(means)) if grid.has_levels else grid.values
        _density(axes, grid)
        if band is not None:
            draw, width = (axes.vlines, 5) if grid.has_levels else (axes.fill_between, 0)
            for number, output in enumerate(outputs):
                draw(places, *band[..., output], color=f"C{number}", alpha=0.3, linewidth=width)
        axes.set_prop_cycle(None)
        if grid.has_levels:
            lines = axes.plot(means[:, outputs], "o")
            slanted: Any = {"rotation": 40, "ha": "right"} if len("".join(grid.values)) > 20 else {}
            axes.set_xticks(range(len(means)), _labels(grid), fontsize=7, **slanted)
            axes.set_xlim(-0.5, len(means) - 0.5)
        else:
            lines = axes.plot(grid.values, means[:, outputs], ".-", markersize=3)
            axes.xaxis.set_major_locator(MaxNLocator(4))
            if grid.values.dtype.kind == "M":
                axes.xaxis.set_major_locator(dates := AutoDateLocator(minticks=2, maxticks=5))
                axes.xaxis.set_major_formatter(ConciseDateFormatter(dates))
        axes.set_title(short([grid.name])[0])
        axes.grid(axis="y", color="0.92")
    figure.supylabel(unit, fontsize=9)
    shown = short([names[i] for i in outputs])
    figure.legend(lines, shown, loc="outside upper left", ncols=len(shown))


@picture
def pairs(figure: Figure, effects: Effects) -> None:
    """Draw a heat map for each pair of columns, of what they add beyond their own curves."""
    names = effects.data.train.task.outputs
    for axes, (first, second, output, added) in zip(
        _panels(figure, len(effects.pairs), 2.5), effects.pairs, strict=True
    ):
        top = np.abs(added).max()
        image = axes.imshow(
            added, cmap="RdBu_r", vmin=-top, vmax=top, origin="lower", aspect="auto"
        )
        axes.set_yticks(range(len(added)), _labels(first), fontsize=7)
        axes.set_xticks(range(added.shape[1]), _labels(second), fontsize=7, rotation=45, ha="right")
        ylabel, xlabel, title = short([first.name, second.name, names[output]])
        axes.set(xlabel=xlabel, ylabel=ylabel, title=title)
        figure.colorbar(image, ax=axes).ax.tick_params(labelsize=7)
