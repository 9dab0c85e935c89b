"""Batches of encoded rows. Every source of rows yields them, and a `Predictor` consumes them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse
from torch import Tensor

from gnn_pl.core.sparse_batch import row_slices
from gnn_pl.core.tasks.ranking import Weights
from gnn_pl.data.io.cells import Cells
from gnn_pl.data.preprocessing.molecule_column import REJECTED
from gnn_pl.data.preprocessing.preprocessor import Preprocessor
from gnn_pl.data.preprocessing.row_checks import DoubtCounter

BATCH_ROWS = 512


@dataclass
class Batch:
    """Encoded rows, and what else their source knows about them.

    Args:
        x, y, weights: The network's inputs, and for scoring the encoded targets and sample weights.
        segments: `(rows,)` of text. The rows of each value are also scored separately.
        groups: `(rows,)`, equal for rows that are not independent, such as one patient's.
        raw: The cells or the array that `x` was encoded from.
        skipped: `(rows,)`, true for rows that get no prediction, such as rejected molecules.
        identifiers, notes: Columns to write before and after the predictions.
    """

    x: Tensor
    y: Tensor | None = None
    weights: Weights = None
    segments: np.ndarray | None = None
    groups: np.ndarray | None = None
    raw: Any = None
    skipped: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    identifiers: dict[str, Any] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)

    def split(self) -> Iterator["Batch"]:
        """Split `x`, `raw` and `skipped` into batches of at most `BATCH_ROWS` rows."""
        for number, x in enumerate(row_slices(self.x, BATCH_ROWS)):
            rows, raw = slice(number * BATCH_ROWS, (number + 1) * BATCH_ROWS), self.raw
            if len(self.x) > BATCH_ROWS:
                raw = raw.take(rows) if isinstance(raw, Cells) else raw[rows]
            yield Batch(x, raw=raw, skipped=self.skipped[rows])


def as_rows(x: Any) -> Any:
    """Convert a user's table to `Cells`, and anything else to a dense or CSR array."""
    if Cells.is_table(x):
        return Cells.of(x)
    return sparse.csr_array(x) if sparse.issparse(x) else np.atleast_1d(x)


def encode_batch(preprocessor: Preprocessor, raw: Any, doubts: DoubtCounter) -> Batch:
    """Encode cells or an array as one batch, and count its suspicious values in `doubts`."""
    encode = preprocessor.from_cells if isinstance(raw, Cells) else preprocessor.checked_array
    x, notes = encode(raw, doubts)
    rejected = notes.get(REJECTED, np.zeros(len(x), bool))
    skipped = rejected & preprocessor.rules.skips_rejected_molecules
    return Batch(x, raw=raw, skipped=skipped, notes=notes)


def encode_batches(preprocessor: Preprocessor, raw: Any, doubts: DoubtCounter) -> Iterator[Batch]:
    """Encode cells or an array as batches of at most `BATCH_ROWS` rows."""
    if isinstance(raw, Cells):  # A column's format is inferred from all of its cells.
        yield from encode_batch(preprocessor, raw, doubts).split()
    else:
        for start in range(0, max(raw.shape[0], 1), BATCH_ROWS):
            yield encode_batch(preprocessor, raw[start : start + BATCH_ROWS], doubts)
