"""A sweep's scores against each numeric setting."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from gnn_pl.core.figures import picture
from gnn_pl.report.figures import MOST_SERIES
from gnn_pl.sweeps.summary import Group, Summary

_PANELS, _TICKS = 6, 10


def numeric_axes(summary: Summary) -> list[str]:
    """Return the swept settings that take at least two numeric values."""
    finished = [group for group in summary.groups if group.finished]
    keys = (key for key in summary.axes if key != "data version")
    return [key for key in keys if len({_number(group, key) for group in finished} - {None}) > 1]


def _number(group: Group, key: str) -> float | None:
    try:
        return float(group.values_of([key])[0])
    except ValueError:
        return None


@picture
def plot_scores(figure: Figure, summary: Summary, key: str, metrics: Sequence[str]) -> None:
    """Plot each metric against `key`, with a line for each combination of the other settings."""
    rest, lines = [axis for axis in summary.axes if axis != key], dict[str, list[Group]]()
    groups = [g for g in summary.groups if g.finished and _number(g, key) is not None]
    for group in sorted(groups, key=lambda group: _number(group, key) or 0):
        label = ", ".join(f"{k}={v}" for k, v in zip(rest, group.values_of(rest), strict=True))
        lines.setdefault(label, []).append(group)
    shown, ticks = metrics[:_PANELS], sorted({_number(group, key) or 0 for group in groups})
    columns = min(len(shown), 3)
    rows = -(-len(shown) // columns)
    # A random sweep would have a line for each point, so its points stand alone.
    labelled = bool(rest) and len(lines) <= MOST_SERIES
    figure.set_size_inches(max(3.2 * columns, 5), 2.7 * rows + 0.2 * len(lines) * labelled)
    for panel, metric in enumerate(shown, 1):
        axes = figure.add_subplot(rows, columns, panel)
        for i, (label, line) in enumerate(lines.items()):
            x, y = [_number(g, key) for g in line], [g.estimate(metric) for g in line]
            style = f"C{i}o{'-' if i < 10 else '--'}" if labelled or not rest else "C0o"
            means, spreads = np.array([(e.mean, e.deviation) for e in y]).T
            axes.errorbar(np.array(x), means, spreads, fmt=style, ms=4, capsize=3, label=label)
        if ticks[0] > 0 and ticks[-1] / ticks[0] >= 8:
            axes.set_xscale("log")
        elif ticks[0] == 0 and ticks[-1] / ticks[1] >= 8:
            axes.set_xscale("symlog", linthresh=ticks[1])
        if len(ticks) <= _TICKS:
            axes.set_xticks(ticks, [f"{place:g}" for place in ticks])
            axes.minorticks_off()
        axes.set(xlabel=key, title=metric)
    if labelled:
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center")
