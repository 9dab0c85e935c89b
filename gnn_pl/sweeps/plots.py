"""A sweep's scores against each numeric setting."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from gnn_pl.core.figures import picture
from gnn_pl.report.figures import MOST_SERIES
from gnn_pl.sweeps.summary import Group, Summary

_PANELS, _TICKS = 6, 10


def numeric_axes(summary: Summary) -> list[str]:
    return [
        key
        for key in summary.axes
        if key != "data version"
        and len({_number(group, key) for group in summary.groups if group.finished} - {None}) > 1
    ]


def _number(group: Group, key: str) -> float | None:
    try:
        return float(group.of([key])[0])
    except ValueError:
        return None


@picture
def against(figure: Figure, summary: Summary, key: str, metrics: Sequence[str]) -> None:
    """A panel for each metric, and a line for each combination of the other axes."""
    rest, lines = [axis for axis in summary.axes if axis != key], dict[str, list[Group]]()
    groups = [g for g in summary.groups if g.finished and _number(g, key) is not None]
    for group in sorted(groups, key=lambda group: _number(group, key) or 0):
        label = ", ".join(f"{k}={v}" for k, v in zip(rest, group.of(rest), strict=True))
        lines.setdefault(label, []).append(group)
    shown, places = metrics[:_PANELS], sorted({_number(group, key) or 0 for group in groups})
    across = min(len(shown), 3)
    down = -(-len(shown) // across)
    # A random sweep would have a line for each point, so its points stand alone.
    named = bool(rest) and len(lines) <= MOST_SERIES
    figure.set_size_inches(max(3.2 * across, 5), 2.7 * down + 0.2 * len(lines) * named)
    for panel, metric in enumerate(shown, 1):
        axes = figure.add_subplot(down, across, panel)
        for i, (label, line) in enumerate(lines.items()):
            x, y = [_number(g, key) for g in line], [g.estimate(metric) for g in line]
            style = f"C{i}o{'-' if i < 10 else '--'}" if named or not rest else "C0o"
            means, spreads = np.array([(e.mean, e.deviation) for e in y]).T
            axes.errorbar(np.array(x), means, spreads, fmt=style, ms=4, capsize=3, label=label)
        if places[0] > 0 and places[-1] / places[0] >= 8:
            axes.set_xscale("log")
        elif places[0] == 0 and places[-1] / places[1] >= 8:
            axes.set_xscale("symlog", linthresh=places[1])
        if len(places) <= _TICKS:
            axes.set_xticks(places, [f"{place:g}" for place in places])
            axes.minorticks_off()
        axes.set(xlabel=key, title=metric)
    if named:
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center")
