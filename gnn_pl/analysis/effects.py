"""Partial dependence of a network's predictions on a table's columns, alone and in pairs.

Some training rows are all given the same value of a column, and their predictions are averaged.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, islice, product
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import nn

from gnn_pl.data.io.cells import Cells
from gnn_pl.data.module import DataModule
from gnn_pl.data.preprocessing.columns import Category, Column
from gnn_pl.data.preprocessing.numeric_columns import Date, Flag, Number
from gnn_pl.nn.ensemble import member_outputs

_MAX_CURVES, _PAIRED_COLUMNS, _MAX_PAIRS = 12, 6, 4
_ROWS, _POINTS, _PAIR_POINTS, _LEVELS, _BARS = 48, 32, 8, 12, 20
_BATCH_ROWS = 512
_RANKING_ROWS = 8  # Pairs are ranked on fewer rows, and only the strongest get all of them.
_MIN_INTERACTION = 0.01  # Weaker pairs are not shown. In standard deviations of the outputs.


@dataclass
class Grid:
    """Some values of one column, in its own units and `encoded` as the inputs at `places`.

    Args:
        shares: The share of the training rows at each level, or in even bins across the values.
    """

    name: str
    values: np.ndarray
    places: np.ndarray
    encoded: np.ndarray
    shares: np.ndarray

    @property
    def has_levels(self) -> bool:
        """Whether the values are categories."""
        return self.values.dtype.kind == "U"

    def coarse(self) -> "Grid":
        """Return a grid with fewer values, for use in a pair."""
        count = min(len(self.values), _PAIR_POINTS)
        last = count - 1 if self.has_levels else len(self.values) - 1
        kept = np.linspace(0, last, count).round().astype(int)
        return Grid(self.name, self.values[kept], self.places, self.encoded[kept], self.shares)


class Curve(NamedTuple):
    """A column's mean predictions, `(values, outputs)`, and any band, `(2, values, outputs)`."""

    grid: Grid
    means: np.ndarray
    band: np.ndarray | None


class Effects:
    """The partial dependence on the first few of `names` that are numbers, dates or categories.

    Attributes:
        curves: One for each column. If the model has several members, the band covers the middle
            80% of their curves, after shifting them to the same mean.
        pairs: The strongest interactions. Each has both grids, an output's index, and the joint
            effect minus both main effects, in the target's units or in log odds.
    """

    @torch.no_grad()
    def __init__(self, network: nn.Module, data: DataModule, names: Iterable[str]) -> None:
        self.network, self.data, random = network, data, np.random.default_rng(0)
        self._sample = data.train.sample(5000, random).x
        rows = self._sample[random.permutation(self._sample.shape[0])[:_ROWS]]
        self._rows = data.preprocessor.scaling(rows).to_dense()
        columns = {column.name: column for column in data.preprocessor.columns}
        found = (self._grid(columns[name]) for name in names if name in columns)
        grids = list(islice(filter(None, found), _MAX_CURVES))
        self.curves = []
        for grid in grids:
            outputs = self._outputs([grid], _ROWS)
            means = self._predicted(outputs.mean(0))
            members = np.array([*map(self._predicted, outputs)])
            members += means.mean(0) - members.mean(1, keepdims=True)
            band = np.quantile(members, [0.1, 0.9], axis=0) if len(members) > 1 else None
            self.curves.append(Curve(grid, means, band))
        candidates = [*combinations([grid.coarse() for grid in grids[:_PAIRED_COLUMNS]], 2)]
        candidates.sort(key=lambda pair: -self._pair(pair[0], pair[1], _RANKING_ROWS)[3].std())
        pairs = [self._pair(first, second, _ROWS) for first, second in candidates[:_MAX_PAIRS]]
        pairs.sort(key=lambda pair: -pair[3].std())
        least = _MIN_INTERACTION * self._centred(network(self._rows).numpy()).std(0).max()
        self.pairs = [pair for pair in pairs if pair[3].std() > least]

    def _predicted(self, outputs: torch.Tensor) -> np.ndarray:
        """Average `(values, rows, outputs)` over the rows, as probabilities or in target units."""
        task = self.data.train.task
        return (
            task.decode(task.activate(outputs.flatten(0, 1)).numpy()).reshape(outputs.shape).mean(1)
        )

    def _pair(self, first: Grid, second: Grid, rows: int) -> tuple[Grid, Grid, int, np.ndarray]:
        means = self._centred(self._outputs([first, second], rows).mean((0, 2)).numpy())
        means = means.reshape(len(first.values), len(second.values), -1)
        means = means - means.mean(0)
        means = means - means.mean(1, keepdims=True)
        two = self.data.train.task.has_classes and means.shape[2] == 2
        output = shown_outputs(self.data)[0] if two else int(means.std((0, 1)).argmax())
        return first, second, output, means[..., output] * (1 + two)

    def _centred(self, outputs: np.ndarray) -> np.ndarray:
        task = self.data.train.task
        return (
            outputs - outputs.mean(1, keepdims=True) if task.has_classes else task.decode(outputs)
        )

    def _outputs(self, grids: Sequence[Grid], rows: int) -> torch.Tensor:
        """Compute `(members, combinations of values, rows, outputs)`."""
        choices = np.array(list(product(*(range(len(grid.values)) for grid in grids))))
        outputs = []
        for batch in np.array_split(choices, -(-len(choices) * rows // _BATCH_ROWS)):
            x = self._rows[:rows].repeat(len(batch), 1, 1)
            for grid, chosen in zip(grids, batch.T, strict=True):
                x[:, :, grid.places] = torch.from_numpy(grid.encoded[chosen])[:, None]
            flat = x.flatten(0, 1).to_sparse() if self.data.is_sparse else x.flatten(0, 1)
            outputs.append(member_outputs(self.network, flat).unflatten(1, x.shape[:2]))
        return torch.cat(outputs, 1)

    def _grid(self, column: Column) -> Grid | None:
        inputs, own = self.data.train.inputs, {name: i for i, name in enumerate(column.inputs())}
        places = np.flatnonzero(np.array(inputs.columns) == column.name)
        kept, seen = [own[inputs.names[place]] for place in places], self._sample[:, places]
        seen = seen.toarray() if sparse.issparse(seen) and isinstance(column, Number) else seen
        if isinstance(column, Category):
            common = np.argsort(-seen.sum(0), stable=True)[:_LEVELS]
            values = np.array([column.levels[kept[i]] for i in common], object)
            shares = seen.sum(0)[common] / seen.shape[0]
            shown = np.array([self._as_written(column, level) for level in values])
        elif isinstance(column, Flag):
            values = np.arange(2.0)
            is_set = column.mean + column.scale * seen[:, 0] > 0.5
            shares = np.bincount(is_set, minlength=2) / len(seen)
            shown = np.array([self._as_written(column, flag, f"{flag:g}") for flag in values])
        elif isinstance(column, Number) and kept[:1] == [0]:
            levels = np.linspace(0.02, 0.98, _POINTS)
            standard = np.unique(np.quantile(seen[:, 0].astype(float), levels, method="nearest"))
            inside = seen[(seen[:, 0] >= standard[0]) & (seen[:, 0] <= standard[-1]), 0]
            counts, _ = np.histogram(inside, min(len(standard), _BARS), (standard[0], standard[-1]))
            shares = counts / len(seen)
            values = column.mean + column.scale * standard
            # Inputs are float32, so a 0 comes back as a tiny number.
            shown = np.where(np.abs(values) < 1e-6 * abs(column.mean), 0, values)
            if isinstance(column, Date):
                shown = np.round(values * 1440).astype("datetime64[m]")
        else:
            return None
        encoded = sparse.csr_array(column.encode(values), dtype=np.float32)[:, kept].toarray()
        return Grid(column.name, shown, places, encoded, shares) if len(values) > 1 else None

    def _as_written(self, column: Column, value: object, otherwise: str = "") -> str:
        preprocessor = self.data.preprocessor
        if texts := preprocessor.spellings.get(column.name):
            parsed = column.parse(
                preprocessor.with_training_formats(Cells.of({column.name: texts})), column.name
            )
            otherwise = next(
                (t for t, p in zip(texts, parsed, strict=True) if p == value), otherwise
            )
        return otherwise or str(value) or "(missing)"


def shown_outputs(data: DataModule, most: int = 6) -> list[int]:
    """Choose the outputs to plot: the rarer of two classes, the commonest of more, or the first."""
    task = data.train.task
    if not task.has_classes:
        return list(range(len(task.outputs)))[:most]
    order = np.argsort(-np.bincount(data.train.y, minlength=len(task.outputs)), stable=True)
    return [int(i) for i in (order[1:] if len(order) == 2 else order[:most])]
