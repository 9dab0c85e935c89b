"""A structure's tree of inputs for the report, with each group's typical classes and drawings."""

import base64
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from gnn_pl.core.structure import Structure
from gnn_pl.data import disk
from gnn_pl.data.module import DataModule
from gnn_pl.data.preprocessing.molecule_column import Molecule

_LEAST_USES, _LEAST_LIFT = 20, 1.5


@dataclass
class Group:
    """One unit of the tree.

    Args:
        names: The inputs beneath it, in the data's order, which puts common words first.
        classes: The classes that use its words far more than other classes, with their shares.
        parts: Its groups in the level below, largest first.
    """

    names: list[str]
    classes: list[tuple[str, float]]
    parts: list["Group"] = field(default_factory=list)


def tree_of(structure: Structure, data: DataModule) -> list[Group]:
    """List the top groups: first those typical of one class, and otherwise the largest first."""
    level, uses = list[Group](), _uses(data)
    places = {name: place for place, name in enumerate(structure.inputs)}
    totals = uses.sum(0).clip(min=1)
    for parents, groups in zip(structure.parents, structure.groups(), strict=True):
        uses = sparse.csr_array((np.ones(len(parents)), (parents, np.arange(len(parents))))) @ uses
        above = [
            Group(sorted(names, key=places.__getitem__), _classes(own, totals, data))
            for names, own in zip(groups, uses, strict=True)
        ]
        for part, parent in sorted(
            zip(level, parents, strict=False), key=lambda p: -len(p[0].names)
        ):
            above[parent].parts.append(part)
        level = above
    return sorted(level, key=lambda group: (not _is_clear(group), -len(group.names)))


def _is_clear(group: Group) -> bool:
    return any(share > 0.5 for _, share in group.classes)


def _uses(data: DataModule) -> np.ndarray:
    """Count the training rows of each class that have each word, `(inputs, classes)`."""
    train = data.train
    if not (data.is_sparse and train.task.has_classes):
        return np.zeros((len(train.inputs), 0))
    shape = len(train), len(train.task.outputs)
    classes = sparse.csr_array((np.ones(len(train)), (np.arange(len(train)), train.y)), shape)
    return np.vstack([((block > 0).T @ classes).toarray() for block in disk.column_blocks(train.x)])


def _classes(uses: np.ndarray, totals: np.ndarray, data: DataModule) -> list[tuple[str, float]]:
    if uses.sum() < _LEAST_USES:
        return []
    shares = uses / totals / (uses / totals).sum()  # As if all classes were of one size.
    first = np.argsort(-shares, stable=True)[:2]
    kept = first[shares[first] * len(shares) >= _LEAST_LIFT]
    return [(data.train.task.outputs[i], float(shares[i])) for i in kept]


def drawings(data: DataModule, names: list[str]) -> dict[str, str]:
    """Give a drawing, as a `data:` URL, of each named input that is a molecular substructure."""
    patterns: dict[str, str] = {}
    for column in data.preprocessor.columns:
        if isinstance(column, Molecule) and column.labels:
            for own in (column.labels, column.inputs()):
                patterns |= zip(own, column.patterns, strict=True)
    if not patterns:
        return {}
    from gnn_pl.data.preprocessing.substructures import draw_svg

    drawn = {name: draw_svg(patterns[name]) for name in names if patterns.get(name)}
    start = "data:image/svg+xml;base64,"
    return {
        name: start + base64.b64encode(svg.encode()).decode() for name, svg in drawn.items() if svg
    }
