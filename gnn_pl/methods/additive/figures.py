"""A picture of which columns an additive network's terms read together."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from gnn_pl.core.figures import Picture, picture, short
from gnn_pl.core.inputs import Inputs
from gnn_pl.methods.additive.structure import TermStructure

_MOST_NODES, _MOST_EDGES = 16, 30


def draw_shared_fields(structure: TermStructure, inputs: Inputs) -> list[Picture]:
    """Draw the columns as a graph, unless each field has one column or all of them."""
    names, fields = list(dict.fromkeys(inputs.columns or inputs.names)), structure.terms()[1]
    if not 1 < fields.shape[2] < structure.blocks["columns"].shape[0]:
        return []
    caption = "The columns that most terms read. A thicker line means more terms in common."
    png = _column_graph(fields.reshape(-1, fields.shape[2]), names)
    return [Picture("Wired together", caption, png)]


@picture
def _column_graph(figure: Figure, fields: np.ndarray, names: Sequence[str]) -> None:
    """Draw a graph from `(fields, field_size)` of column indices."""
    reads = np.zeros((len(fields), len(names)))
    np.put_along_axis(reads, fields, 1, 1)
    shown = np.argsort(-reads.sum(0), stable=True)[: min(_MOST_NODES, reads.any(0).sum())]
    shared = reads[:, shown].T @ reads[:, shown]
    angles = 2 * np.pi * np.arange(len(shown)) / len(shown)
    x, y, axes = np.sin(angles), np.cos(angles), figure.subplots()
    edges = np.triu(shared, 1)
    for edge in np.argsort(-edges, axis=None, stable=True)[: min(_MOST_EDGES, (edges > 0).sum())]:
        ends, strength = list(divmod(edge, len(shown))), edges.flat[edge] / edges.max()
        axes.plot(
            x[ends], y[ends], color="C0", linewidth=4 * strength**2, alpha=0.2 + 0.6 * strength
        )
    axes.scatter(x, y, 150 * shared.diagonal() / len(fields) + 5, color="C1", zorder=3)
    for name, right, up in zip(short([names[i] for i in shown]), x, y, strict=True):
        side = "center" if abs(right) < 0.1 else "left" if right > 0 else "right"
        height = (1.16 if side == "center" else 1.08) * up
        axes.text(1.1 * right, height, name, ha=side, va="center", fontsize=7)
    axes.set(xlim=(-2, 2), ylim=(-1.25, 1.25), aspect="equal")
    axes.set_axis_off()
