"""Finding the rows that summarize others: subtotals within a table, and statistics at its end.

A label alone proves nothing, since an operation may be "subtotal" and a loss "total". A subtotal is
left out only if its numbers are the sums, or the means, of the rows just above or below it.
"""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gnn_pl.core.errors import InputError
from gnn_pl.data.io.cells import Cells, FileState, is_text, joined
from gnn_pl.data.io.numbers import look_like_numbers, read_numbers
from gnn_pl.data.io.options import normalize_label
from gnn_pl.data.io.read_request import ReadRequest

MOST_SUMMARIES = 12
_COLUMNS_CHECKED = 12
_Statistic = Callable[..., Any]
_TOTAL = "(grand |sub)?totals?|totale|summ?e?|suma|somme|gesamt|totaal|合計|合计|总计|итого"
_STATISTICS: dict[str, tuple[_Statistic, ...]] = {
    _TOTAL: (np.sum, np.mean, len),
    "means?|averages?|avg|mittelwert|moyenne|media|promedio|平均": (np.mean,),
    r"s\.?d|st(an)?d(ard)?\.? ?(dev(iation)?)?|stdev": (np.std, partial(np.std, ddof=1)),
    r"s\.?e(\.?m)?|std\.? err(or)?": (lambda x: np.std(x, ddof=1) / len(x) ** 0.5,),
    "var(iance)?": (np.var, partial(np.var, ddof=1)),
    "median|50%": (np.median,),
    "25%|q1": (partial(np.percentile, q=25),),
    "75%|q3": (partial(np.percentile, q=75),),
    "min(imum)?": (np.min,),
    "max(imum)?": (np.max,),
    "count|n": (len,),
}
# Labels that a row of data may have too, so that only the row's numbers can decide.
_AMBIGUOUS = re.compile(r"max|min|s[de]|n|q[13]|var|media")
_LOOSE = re.compile(r"all|overall|gesamt.*|(.* )?(total|sum|mean|average)( .*)?")
NOTE = re.compile(
    r"\(\d[\d,]* rows?\b|\x1a|(sources?|notes?|quelle) ?:|[*#]+ ?\w+ \w", re.IGNORECASE
)
_SUMS = "(sub|sous|sotto|grand)?[- ]?tota(l|ls|le|al)|sum|(zwischen)?summe|gesamt|ergebnis|somme"
_MEANS = "averages?|avg|means?|mittelwert|moyenne|promedio"
_LABEL = rf"(?i)(^|[^\pL])({_SUMS}|{_MEANS}|итого)($|[^\pL])|小計|小计|合計|合计|总计|平均"
_MAX_LABELLED_ROWS = 1_000_000  # With more, the word is a level of a category.
log = logging.getLogger(__name__)


def without_summaries(
    end: Cells, whole: Callable[[], Iterable[Cells]], request: ReadRequest
) -> Cells:
    """Drop the summary rows from the table's `end`. `whole` reads all of its blocks again."""
    labels: dict[int, tuple[str, str]] = {}
    for row in range(len(end) - 1, max(len(end) - 1 - MOST_SUMMARIES, 0), -1):
        name = next((name for name, column in end.columns.items() if column[row].as_py()), "")
        if request.rules.finds_totals_in_any_column:
            texts = islice((n for n in end.columns if is_text(end[n])), _COLUMNS_CHECKED)
            words = {n: _bare_label(str(end[n][row].as_py())) for n in texts}
            name = next((n for n in words if re.fullmatch(_TOTAL, words[n])), name)
        label = str(end[name][row].as_py()) if name else ""
        if not (name and (_statistics(label) or _is_note(end, row, label))):
            break
        labels[row] = name, label
    if not labels:
        return end
    labelled = [name for name, _ in labels.values()]
    names = list(dict.fromkeys([*labelled, *end.columns]))[:_COLUMNS_CHECKED]
    table = joined([replace(b, columns={name: b.columns[name] for name in names}) for b in whole()])
    table = replace(table, file=FileState())  # Formats detected here must not affect the file.
    offset, kept = len(table) - len(end), len(end)
    if not request.rules.verifies_summary_rows:
        name, label = labels[len(end) - 1]
        is_total = re.fullmatch(r"(grand total|totals?|sum):?( ?\(.*\))?", normalize_label(label))
        kept -= bool(is_total) and label not in table[name][:-1].to_pylist()
        return end.take(slice(kept))
    # A label that also occurs higher up in the table is ordinary data.
    seen = {name: set(table.labels(name)[: offset + min(labels)]) for name in labelled}
    for row, (name, label) in sorted(labels.items()):
        above = table.take(slice(offset + row))
        last = table.take(slice(offset + row, offset + row + 1))
        is_new = normalize_label(label) not in seen[name]
        if _is_note(end, row, label) or (is_new and _summarizes(last, above, name, label)):
            kept = row
            break
    left_out = [label for row, (_, label) in sorted(labels.items()) if row >= kept]
    name, label = labels[len(end) - 1]
    word = normalize_label(label)
    if left_out and not request.quiet:
        log.warning("The closing rows %s are summaries or notes, so they are left out.", left_out)
    elif not (request.quiet or word in seen[name] or _AMBIGUOUS.fullmatch(word)):
        log.warning('The last row starts with "%s", but is no summary, so it stays.', label)
    return end.take(slice(kept))


def _is_note(cells: Cells, row: int, label: str) -> bool:
    filled = (column[row].as_py() not in (None, "") for column in cells.columns.values())
    return bool(NOTE.match(label)) and len(cells.columns) > 1 and sum(filled) == 1


def _bare_label(label: str) -> str:
    return re.sub(r":| ?\(.*\)$", "", normalize_label(label))


def _statistics(label: str) -> tuple[_Statistic, ...]:
    word = _bare_label(label)
    loose = (np.sum, np.mean) if _LOOSE.fullmatch(word) else ()
    return next((found for key, found in _STATISTICS.items() if re.fullmatch(key, word)), loose)


def _summarizes(row: Cells, above: Cells, name: str, label: str) -> bool:
    """Tell whether a row has its label in a numeric column, matches it, or is mostly empty."""
    if look_like_numbers(above.distinct(name)[0][:1000]).all():
        return True
    matches, emptied = [], []
    for other in (other for other in above.columns if other != name):
        try:
            cell = row.strings(other)[0]
            if (above.distinct(other)[1] >= 0).all():
                emptied.append(not cell)
            values, (value,) = read_numbers(above, other), read_numbers(row, other)
        except InputError:
            continue
        if len(values := values[~np.isnan(values)]) > 1 and not np.isnan(value):
            # The statistic may be rounded to the digits that the cell shows.
            digits = len(decimals[1]) if (decimals := re.search(r"[.,](\d+)", cell)) else 0
            tolerance = 0.51 * 10.0**-digits + 1e-3 * abs(value)
            matches.append(any(abs(f(values) - value) <= tolerance for f in _statistics(label)))
    word = _bare_label(label)
    if _AMBIGUOUS.fullmatch(word) or not any(re.fullmatch(key, word) for key in _STATISTICS):
        enough = len(above) > 4 and len(matches) >= (1 if any(emptied) else 2)
        return enough and all(matches)
    return bool((matches and np.mean(matches) >= 0.5) or (emptied and np.mean(emptied) >= 0.5))


def without_subtotals(
    blocks: Callable[[], Iterable[Cells]], request: ReadRequest
) -> Iterator[Cells]:
    """Yield the blocks without subtotals. `blocks` is called again if any row may be one."""
    lines = None
    for block in blocks():
        if lines is None and (_subtotal_labels(block) != "").any():
            lines = _subtotal_lines(blocks(), request)
            if len(lines) and not request.quiet:
                message = "%d rows of %s are subtotals or totals, from row %d on, and are left out."
                log.warning(message, len(lines), request.path.name, lines[0])
        if lines is not None and len(lines):
            block = block.where(~np.isin(block.lines, lines))
        if len(block):
            yield block


def _subtotal_labels(block: Cells) -> np.ndarray:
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
        named = (found := _subtotal_labels(block)) != ""
        values = _leading_numbers(block, request)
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


def _leading_numbers(block: Cells, request: ReadRequest) -> np.ndarray:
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
