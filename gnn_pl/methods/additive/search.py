"""`InteractionSearch`: fields, or sets of table columns, that interact to predict the target."""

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
from gnn_pl.data import disk
from gnn_pl.data.rows import Rows
from gnn_pl.methods.additive.structure import TermStructure
from gnn_pl.methods.search import Search

_MAX_ROWS, _MAX_VALUES = 20_000, 20_000_000  # The size of the sample for the trees.
_LEAVES, _SHRINKAGE = 12, 0.2
_STEP_SIZES = 2.0 ** np.arange(-2, 9)
_COVERED_DECAY = 0.4  # Multiplies a path's weight each time that a field covers it.


@dataclass(kw_only=True, eq=False)
class InteractionSearch(Search):
    """Finds interacting columns as those that share a root-to-split path in small boosted trees.

    Each field greedily takes the columns that cover the most path weight. The paths that it covers
    then count for less when the next field is chosen.

    Args:
        members: The number of ensemble members. Each weighs the paths a little differently.
        fields: The number of fields in each member.
        field_size: The number of columns in a field.
        trees: The number of trees to grow. They are discarded afterwards.

    >>> from gnn_pl import find_structure
    >>> x = np.random.default_rng(0).normal(size=(2000, 6))
    >>> search = InteractionSearch(members=1, fields=1, field_size=2)
    >>> find_structure(search, x, x[:, 1] * x[:, 4], progress=False).terms()[1].tolist()
    [[[1, 4]]]
    """

    kind = "terms"
    reads_from_disk = True
    screened_from = 1000  # Trees find their own columns.

    members: int = 4
    fields: int = 12
    field_size: int = 6
    trees: int = 60

    def __post_init__(self) -> None:
        limits = {"members": 64, "fields": 1000, "field_size": 64, "trees": 10_000}
        for name, limit in limits.items():
            require_count(name, value := getattr(self, name))
            require(value <= limit, name, value, f"at most {limit:,}")

    def start(self, rows: Rows, seed: int) -> None:
        self.steps, self._random = self.trees, np.random.default_rng(seed)
        count = _MAX_ROWS if disk.is_sparse(rows.x) else max(_MAX_VALUES // len(rows.inputs), 2000)
        rows = rows.sample(min(count, _MAX_ROWS), self._random)
        self._owners, self._x = rows.inputs.owners(), _tree_inputs(rows.x)
        self._task = rows.task if rows.task.scale else rows.task.fitted(rows.y, False)
        self._y = torch.from_numpy(self._task.encode(rows.y))
        self._outputs = torch.zeros(len(rows), len(rows.task.outputs), dtype=torch.float64)
        self._paths: Counter[frozenset[int]] = Counter()

    @torch.enable_grad()
    def step(self, index: int) -> float:
        """Fit one more tree to the gradients of the task's loss, and return minus that loss."""
        outputs = self._outputs.requires_grad_()
        (gradients,) = torch.autograd.grad(self._task.loss(outputs, self._y).sum(), outputs)
        rows, inputs = self._x.shape
        half = self._random.permutation(rows)[: max(rows // 2, 2)]
        tree = DecisionTreeRegressor(
            max_leaf_nodes=_LEAVES,
            min_samples_leaf=min(max(rows // 40, 1), 10),
            max_features=min(round(0.7 * inputs), round(8 * inputs**0.5)),
            random_state=int(self._random.integers(2**31)),
        ).fit(self._x[half], -gradients.numpy()[half])
        for columns, gain in _paths(tree.tree_, self._owners):
            self._paths[columns] += gain**0.5
        move, outputs = torch.from_numpy(tree.predict(self._x)).view_as(outputs), outputs.detach()
        losses = [float(self._task.loss(outputs + s * move, self._y).mean()) for s in _STEP_SIZES]
        self._outputs = outputs + _SHRINKAGE * _STEP_SIZES[np.nanargmin(losses)] * move
        return -float(self._task.loss(self._outputs, self._y).mean())

    def result(self) -> Structure:
        columns = int(self._owners.max()) + 1
        paths = np.zeros((len(self._paths), columns), bool)
        for row, path in zip(paths, self._paths, strict=True):
            row[list(path)] = True
        weights, size = np.array([*self._paths.values()], float), min(self.field_size, columns)
        fields = [
            list(_choose_fields(paths, weights, self.fields, size, self._random))
            for _ in range(self.members)
        ]
        found = TermStructure.from_terms(self._owners, np.array(fields), len(self._task.outputs))
        return replace(found, findings={"worth": weights @ paths})


def _tree_inputs(x: Any) -> Any:
    if not sparse.issparse(x):  # Centre first, or a large offset would use up float32's digits.
        return ((x - x.mean(0, dtype=float)) / x.std(0, dtype=float).clip(min=1e-300)).astype("f4")
    parts = x.data.astype(np.float32), x.indices.astype(np.int32), x.indptr.astype(np.int32)
    return sparse.csr_array(parts, x.shape)


def _paths(tree: Any, owners: np.ndarray) -> Iterator[tuple[frozenset[int], float]]:
    """Yield, for each split, the columns from the root down to it, and its decrease in error."""
    errors, above = tree.impurity * tree.n_node_samples, {0: frozenset[int]()}
    for node in np.flatnonzero(tree.children_left >= 0).tolist():
        left, right = tree.children_left[node], tree.children_right[node]
        above[left] = above[right] = above[node] | {int(owners[tree.feature[node]])}
        yield above[left], max(errors[node] - errors[left] - errors[right], 0)


def _choose_fields(
    paths: np.ndarray, weights: np.ndarray, count: int, size: int, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield one member's fields, from `paths`, which is `(paths, columns)`."""
    weights = weights * random.exponential(size=len(weights))
    for _ in range(count):
        field, uncovered = np.zeros(paths.shape[1], bool), paths.sum(1)
        for room in range(size, 0, -1):
            # A column gets a share of each path that the field could still complete.
            shares = weights * (uncovered <= room) / uncovered.clip(min=1) ** 2
            scores = shares @ paths + 1e-12 * random.random(len(field))
            field[chosen := np.where(field, -1, scores).argmax()] = True
            uncovered = uncovered - paths[:, chosen]
        weights = np.where(uncovered == 0, _COVERED_DECAY * weights, weights)
        yield np.flatnonzero(field)
