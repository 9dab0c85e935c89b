"""Finding subtotals: the rows within a table that sum or average a section of it.

A label alone proves nothing, since an operation may be "subtotal" and a loss "total". A row is left
out only if its numbers are the sums, or the means, of the rows just above or below it.
"""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gnn_pl.core.errors import InputError
from gnn_pl.data.io.cells import Cells, FileState, is_text
from gnn_pl.data.io.numbers import read_numbers
from gnn_pl.data.io.options import normalize_label
from gnn_pl.data.io.read_request import ReadRequest

_SUMS = "(sub|sous|sotto|grand)?[- ]?tota(l|ls|le|al)|sum|(zwischen)?summe|gesamt|ergebnis|somme"
_MEANS = "averages?|avg|means?|mittelwert|moyenne|promedio"
_LABEL = rf"(?i)(^|[^\pL])({_SUMS}|{_MEANS}|итого)($|[^\pL])|小計|小计|合計|合计|总计|平均"
_COLUMNS_CHECKED = 12
_MAX_LABELLED_ROWS = 1_000_000  # With more, the word is a level of a category.
log = logging.getLogger(__name__)


def without_subtotals(
    blocks: Callable[[], Iterable[Cells]], request: ReadRequest
) -> Iterator[Cells]:
    """Yield the blocks without subtotals. `blocks` is called again if any row may be one."""
    lines = None
    for block in blocks():
        if lines is None and (_labels(block) != "").any():
            lines = _subtotal_lines(blocks(), request)
            if len(lines) and not request.quiet:
                message = "%d rows of %s are subtotals or totals, from row %d on, and are left out."
                log.warning(message, len(lines), request.path.name, lines[0])
        if lines is not None and len(lines):
            block = block.where(~np.isin(block.lines, lines))
        if len(block):
            yield block


def _labels(block: Cells) -> np.ndarray:
    """Return `(rows,)`: each row's cell that names a sum or a mean, or an empty string."""
    labels = np.full(len(block), "", object)
    for name in islice((name for name in block.columns if is_text(block[name])), _COLUMNS_CHECKED):
        column = block[name]
        if _holds_numbers(column):
            continue
        short = pc.less(pc.binary_length(column), 60)
        matches = pc.and_(short, pc.match_substring_regex(column, _LABEL))
        found = np.asarray(matches.fill_null(False))
        labels[found] = column.filter(found).to_pylist()
    return labels


def _holds_numbers(column: Any) -> bool:
    """Tell cheaply whether every cell starts like a number and has no space."""
    starts_as_number = (pc.max(column).as_py() or "") < ":"
    return starts_as_number and not pc.any(pc.match_substring(column, " ")).as_py()


def _subtotal_lines(blocks: Iterable[Cells], request: ReadRequest) -> np.ndarray:
    lines, labels, own, above, total = [], list[str](), [], [], np.zeros((1, 1))
    for block in blocks:
        block = replace(block, options=request.options, file=FileState(request.rules))
        named = (found := _labels(block)) != ""
        values = _numbers(block, request)
        # The cumulative sums, counts of filled cells, and count of unlabelled rows.
        plain = np.where(named[:, None], np.nan, values)
        running = total + np.c_[np.nan_to_num(plain), ~np.isnan(plain), ~named].cumsum(0)
        total = running[-1:]
        lines += block.lines[named].tolist()
        labels += map(normalize_label, found[named])
        own.append(values[named])
        above.append(running[named])
        if len(lines) > _MAX_LABELLED_ROWS:
            return np.zeros(0, int)
    edges = np.vstack([0 * total, *above, total])
    before, after = np.diff(edges, axis=0)[:-1], np.diff(edges, axis=0)[1:]
    is_mean = np.array([bool(re.search(f"{_MEANS}|平均", label)) for label in labels])
    fits = [_sums_up(np.vstack(own), part, is_mean) for part in (before, after, edges[1:-1], total)]
    proven, tested = np.any(fits, axis=0), before[:, -1] + after[:, -1] >= 2
    # Rows that only close the table are left to `without_summaries`.
    within = edges[1:-1, -1] < total[0, -1]
    if not (proven & within).any() or proven[tested].sum() < 0.6 * tested.sum():
        return np.zeros(0, int)
    proven_labels = {label for label, is_proven in zip(labels, proven, strict=True) if is_proven}
    plain_words = [label in proven_labels or bool(re.fullmatch(_SUMS, label)) for label in labels]
    return np.array(lines)[proven | plain_words]


def _numbers(block: Cells, request: ReadRequest) -> np.ndarray:
    """Read the first columns and the targets as `(rows, columns)`, with NaN for non-numbers."""
    asked = filter(None, map(block.header.get, request.names[:_COLUMNS_CHECKED]))
    names = [*islice(block.columns, 2 * _COLUMNS_CHECKED), *asked]
    names = [name for name in dict.fromkeys(names) if name in block.columns]
    values = np.full((len(block), len(names)), np.nan)
    for index, name in enumerate(names):
        with suppress(InputError):
            values[:, index] = read_numbers(block, name)
    return values


def _sums_up(own: np.ndarray, section: np.ndarray, is_mean: np.ndarray) -> np.ndarray:
    """Mark the rows in which at least a third of the numbers are their section's sums or means."""
    sums, counts = np.split(section[:, :-1], 2, axis=1)
    filled = (np.nan_to_num(own) != 0) & (counts > 0)
    tolerance = 2e-3 * abs(own)
    rounding = np.where(own % 1 == 0, 0, np.where(own * 10 % 1 < 1e-6, 0.051, 0.0051))
    as_sum = filled & (abs(own - sums) <= tolerance)
    as_mean = filled & (abs(own - sums / counts.clip(min=1)) <= tolerance + rounding)
    enough = 3 * (as_sum | as_mean).sum(1) >= filled.sum(1)
    return np.asarray(enough & np.where(is_mean, as_mean.any(1), as_sum.any(1)))
