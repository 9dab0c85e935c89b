"""Finding the summary rows, such as totals and means, at the end of a table."""

import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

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
    names = [*dict.fromkeys([*(name for name, _ in labels.values()), *end.columns])]
    names = names[:_COLUMNS_CHECKED]
    table = joined([replace(b, columns={name: b.columns[name] for name in names}) for b in whole()])
    table = replace(table, file=FileState())  # Formats detected here must not affect the file.
    offset, kept = len(table) - len(end), len(end)
    if not request.rules.verifies_summary_rows:
        name, label = labels[len(end) - 1]
        is_total = re.fullmatch(r"(grand total|totals?|sum):?( ?\(.*\))?", normalize_label(label))
        kept -= bool(is_total) and label not in table[name][:-1].to_pylist()
        return end.take(slice(kept))
    # A label that also occurs higher up in the table is ordinary data.
    seen = {name: set(table.labels(name)[: offset + min(labels)]) for name, _ in labels.values()}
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
