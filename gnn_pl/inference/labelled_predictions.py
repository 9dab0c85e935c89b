"""A table of out-of-sample predictions beside their truths, which all scores are functions of."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_pl.core.tasks.ranking import Weights

_MOST_GROUPS, _MOST_NUMBERS = 50, 12
MISSING, OTHERS = "(missing)", "(others)"


class Batch(NamedTuple):
    """A batch's encoded rows and targets, and any weights.

    Attributes:
        labels: `(rows,)` of text, if each label's rows are to be scored apart.
        groups: `(rows,)`, equal for rows that are not independent, such as one patient's.
    """

    x: Tensor
    y: Tensor
    weights: Weights = None
    labels: np.ndarray | None = None
    groups: np.ndarray | None = None


class LabelledPredictions(NamedTuple):
    """For each row: the network's outputs, the encoded targets, and what else is known.

    Attributes:
        held: `(rows, targets, 2)`: whether the interval or the set holds the truth, and its size.
            Both are NaN where the truth is missing.
    """

    outputs: Tensor
    y: Tensor
    weights: Weights = None
    held: np.ndarray | None = None
    labels: np.ndarray | None = None
    groups: np.ndarray | None = None

    @classmethod
    def joined(cls, parts: Sequence["LabelledPredictions"]) -> "LabelledPredictions":
        """Stack batches."""

        def join(column: Sequence[Any]) -> Any:
            concatenate: Any = torch.cat if isinstance(column[0], Tensor) else np.concatenate
            return None if column[0] is None else concatenate(column)

        return cls(*map(join, zip(*parts, strict=True)))

    def take(self, rows: np.ndarray) -> "LabelledPredictions":
        """Select rows by their numbers."""
        return LabelledPredictions(*(None if column is None else column[rows] for column in self))  # type: ignore[arg-type]


def rows_by_label(labels: np.ndarray) -> dict[str, np.ndarray]:
    """Group row numbers by their text. Many different numbers or days are cut into fifths instead.

    >>> rows_by_label(np.array(["b", "", "b"]))
    {'b': array([0, 2]), '(missing)': array([1])}
    """
    texts, places, counts = np.unique(labels.astype(str), return_inverse=True, return_counts=True)
    numbers = _as_numbers(texts)
    if len(numbers) > (_MOST_NUMBERS if (numbers % 1 > 0).any() else _MOST_GROUPS):
        values = numbers[places]
        parts = {
            f"{labels[rows[values[rows].argmin()]]} to {labels[rows[values[rows].argmax()]]}": rows
            for rows in quintiles(values)
        }
        gaps = np.flatnonzero(np.isnan(values))
        return parts | ({MISSING: gaps} if len(gaps) else {})
    order = np.argsort(numbers if len(numbers) else -counts, kind="stable")
    parts = {str(texts[i]) or MISSING: np.flatnonzero(places == i) for i in order[:_MOST_GROUPS]}
    rest = np.flatnonzero(np.isin(places, order[_MOST_GROUPS:]))
    return parts | ({OTHERS: rest} if len(rest) else {})


def _as_numbers(texts: np.ndarray) -> np.ndarray:
    """Read numbers or days, with NaN for a gap. Other text gives an empty array."""
    with suppress(ValueError):
        return np.array([float(text or "nan") for text in texts])
    with suppress(ValueError):
        return (texts.astype("datetime64[D]") - np.datetime64(0, "D")) / np.timedelta64(1, "D")
    return np.zeros(0)


def quintiles(values: np.ndarray) -> list[np.ndarray]:
    """Split row numbers into up to five parts by their values. Equal values stay together."""
    cuts = np.unique(np.nanquantile(values, [0.2, 0.4, 0.6, 0.8]))
    part = np.where(np.isnan(values), -1, cuts.searchsorted(values))
    return [rows for number in range(5) if len(rows := np.flatnonzero(part == number))]
