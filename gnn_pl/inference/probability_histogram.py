"""A histogram of one class's predicted probability on the validation rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gnn_pl.core.privacy import pooling_edges, rounded


@dataclass
class ProbabilityHistogram:
    """The counts of positive and negative rows by probability, from which a threshold is chosen.

    Args:
        edges: `(bins + 1,)`, ascending probabilities. Each is a possible threshold.
        members, others: `(bins,)`, the weight in each bin of the class's rows, and of the rest.
        rows: How many rows are of the class, and how many are not.
    """

    edges: np.ndarray
    members: np.ndarray
    others: np.ndarray
    rows: tuple[int, int]

    @classmethod
    def pooled(cls, p: np.ndarray, is_member: np.ndarray, weights: np.ndarray | None) -> Self:
        """Build a histogram with several rows in each bin, so that no row can be identified.

        Args:
            p, is_member, weights: `(rows,)` each: the class's probability, whether the row is of
                the class, and its sample weight.
        """
        result = cls._binned(np.r_[pooling_edges(p), 1], p, is_member, weights)
        if weights is not None:
            result.members, result.others = (
                rounded(v, v / 4) for v in (result.members, result.others)
            )
        return result

    @classmethod
    def exact(cls, p: np.ndarray, is_member: np.ndarray, weights: np.ndarray | None) -> Self:
        """Build a histogram with one bin for each distinct probability. See `pooled`."""
        # Halfway between rows, so that rounding cannot move one across.
        values = np.r_[0, np.unique(p.astype(float)), 1]
        return cls._binned((values[1:] + values[:-1]) / 2, p, is_member, weights)

    @classmethod
    def _binned(
        cls, edges: np.ndarray, p: np.ndarray, is_member: np.ndarray, weights: np.ndarray | None
    ) -> Self:
        bins = edges[1:-1].searchsorted(p.astype(float), "right")
        weights = np.ones(len(p)) if weights is None else weights / weights.mean()
        members, others = (
            np.bincount(bins, weights * rows, len(edges) - 1) for rows in (is_member, ~is_member)
        )
        return cls(edges, members, others, (int(is_member.sum()), int((~is_member).sum())))

    def counts_above_edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the `(bins + 1,)` true and false positives, with each edge as the threshold."""
        hits, alarms = (np.r_[v[::-1].cumsum()[::-1], 0] for v in (self.members, self.others))
        return hits, alarms
