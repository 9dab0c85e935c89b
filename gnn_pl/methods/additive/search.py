"""Wiring for tables: fields of columns that act together on the target."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.tree import DecisionTreeRegressor

from gnn_pl.core.errors import require, require_count
from gnn_pl.core.structure import Structure
from gnn_pl.data.rows import Rows
from gnn_pl.methods.additive.structure import TermStructure
from gnn_pl.methods.search import Search

_ROWS, _VALUES = 20_000, 20_000_000  # The most that the trees are grown on.
_LEAVES, _SHRINKAGE = 12, 0.2
_STEPS = 2.0 ** np.arange(-2, 9)
_COVERED = 0.4  # What is left of a path's weight, each time that a field covers it.


@dataclass(kw_only=True, eq=False)
class InteractionSearch(Search):
    """Small boosted trees show which columns act together: those on one path from a root.

    A field grows to the columns that cover most of the paths' weight. The paths that it covers then
    count for less, and the next field starts.

    Args:
        members: Of the network. Each weighs the paths a little differently.
        fields: For each member.
        field_size: The columns in a field.
        trees: How many are grown. They are thrown away afterwards.

    >>> from gnn_pl import find_structure
    >>> x = np.random.default_rng(0).normal(size=(2000, 6))
    >>> search = InteractionSearch(members=1, fields=1, field_size=2)
    >>> find_structure(search, x, x[:, 1] * x[:, 4], progress=False).terms()[1].tolist()
    [[[1, 4]]]
    """

    kind = "terms"
    screened_from = 1000  # Trees find their own columns.

    members: int = 4
    fields: int = 12
    field_size: int = 6
    trees: int = 60

    def __post_init__(self) -> None:
        for name, most in {
            "members": 64,
            "fields": 1000,
            "field_size": 64,
            "trees": 10_000,
        }.items():
            require_count(name, value := getattr(self, name))
            require(value <= most, name, value, f"at most {most:,}")

    def start(self, rows: Rows, seed: int) -> None:
        self.steps, self._random = self.trees, np.random.default_rng(seed)
        count = _ROWS if sparse.issparse(rows.x) else max(_VALUES // len(rows.inputs), 2000)
        rows = rows.sample(min(count, _ROWS), self._random)
        self._owners, self._x = rows.inputs.owners(), _for_trees(rows.x)
        self._task = rows.task if rows.task.scale else rows.task.fitted(rows.y, False)
        self._y = torch.from_numpy(self._task.encode(rows.y))
        self._outputs = torch.zeros(len(rows), len(rows.task.outputs), dtype=torch.float64)
        self._paths: Counter[frozenset[int]] = Counter()

    @torch.enable_grad()
    def step(self, index: int) -> float:
        """One more tree, on the slopes of the task's own loss. Returns minus that loss."""
        outputs = self._outputs.requires_grad_()
        (slopes,) = torch.autograd.grad(self._task.loss(outputs, self._y).sum(), outputs)
        rows, inputs = self._x.shape
        half = self._random.permutation(rows)[: max(rows // 2, 2)]
        tree = DecisionTreeRegressor(
            max_leaf_nodes=_LEAVES,
            min_samples_leaf=min(max(rows // 40, 1), 10),
            max_features=min(round(0.7 * inputs), round(8 * inputs**0.5)),
            random_state=int(self._random.integers(2**31)),
        ).fit(self._x[half], -slopes.numpy()[half])
        for columns, gain in _paths(tree.tree_, self._owners):
            self._paths[columns] += gain**0.5
        move, outputs = torch.from_numpy(tree.predict(self._x)).view_as(outputs), outputs.detach()
        losses = [float(self._task.loss(outputs + s * move, self._y).mean()) for s in _STEPS]
        self._outputs = outputs + _SHRINKAGE * _STEPS[np.nanargmin(losses)] * move
        return -float(self._task.loss(self._outputs, self._y).mean())

    def result(self) -> Structure:
        columns = int(self._owners.max()) + 1
        paths = np.zeros((len(self._paths), columns), bool)
        for row, path in zip(paths, self._paths, strict=True):
            row[list(path)] = True
        weights, size = np.array([*self._paths.values()], float), min(self.field_size, columns)
        fields = [
            list(_cover(paths, weights, self.fields, size, self._random))
            for _ in range(self.members)
        ]
        found = TermStructure.from_terms(self._owners, np.array(fields), len(self._task.outputs))
        return replace(found, findings={"worth": weights @ paths})


def _for_trees(x: Any) -> Any:
    if not sparse.issparse(x):  # Centred first, or float32 would lose what a large offset leaves.
        return ((x - x.mean(0, dtype=float)) / x.std(0, dtype=float).clip(min=1e-300)).astype("f4")
    parts = x.data.astype(np.float32), x.indices.astype(np.int32), x.indptr.astype(np.int32)
    return sparse.csr_array(parts, x.shape)


def _paths(tree: Any, owners: np.ndarray) -> Iterator[tuple[frozenset[int], float]]:
    """For each split, the columns from the root down to it, and what it takes off the error."""
    errors, above = tree.impurity * tree.n_node_samples, {0: frozenset[int]()}
    for node in np.flatnonzero(tree.children_left >= 0).tolist():
        left, right = tree.children_left[node], tree.children_right[node]
        above[left] = above[right] = above[node] | {int(owners[tree.feature[node]])}
        yield above[left], max(errors[node] - errors[left] - errors[right], 0)


def _cover(
    paths: np.ndarray, weights: np.ndarray, count: int, size: int, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """One member's fields, from `(paths, columns)`."""
    weights = weights * random.exponential(size=len(weights))
    for _ in range(count):
        field, lacking = np.zeros(paths.shape[1], bool), paths.sum(1)
        for room in range(size, 0, -1):
            # A column has a part in each path that the field could still complete.
            shares = weights * (lacking <= room) / lacking.clip(min=1) ** 2
            scores = shares @ paths + 1e-12 * random.random(len(field))
            field[chosen := np.where(field, -1, scores).argmax()] = True
            lacking = lacking - paths[:, chosen]
        weights = np.where(lacking == 0, _COVERED * weights, weights)
        yield np.flatnonzero(field)
