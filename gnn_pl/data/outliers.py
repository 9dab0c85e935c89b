"""Values in a training table that are likely no measurements: stand-ins for gaps, and slips."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from gnn_pl.core.errors import InputError, short_list
from gnn_pl.core.tasks import Task
from gnn_pl.data.preprocessing.ranges import inlier_span, subsample
from gnn_pl.data.rows import Rows

_MOST_COLUMNS = 2000
_WIDTHS = 50  # Of the other values' span. Short of that, a far value is likely a true one.
_MOST_CODES = 4  # Surveys have several: refused, not known, not asked.
_CODE = re.compile(r"-[1-9]|9|-?9+[5-9](\.9+)?|-?(7{2,}|8{2,})|32767|-32768|65535")


def require_real_targets(y: np.ndarray, task: Task, real: Collection[str]) -> None:
    """Refuse numeric targets that hold a code such as -999, unless it is among the `real` ones."""
    if task.has_classes or y.dtype != np.float64:
        return
    for name, values in zip(task.target_columns, y.reshape(len(y), -1).T, strict=False):
        known = values[~np.isnan(values)]
        found = (f"{code:.15g}" for code in (_gap_codes(known) if len(known) >= 20 else ()))
        if codes := [code for code in found if _CODE.fullmatch(code) and code not in _spelt(real)]:
            rows, listed = np.isin(known, list(map(float, codes))).sum(), ",".join(codes)
            target = f'The target "{name}"' if task.columns else "The target"
            cure = f"set data.missing=[{listed}]" if task.columns else "leave those rows out"
            raise InputError(
                f"{target} is {listed} in {rows:,} rows, far from its other values, as a code for "
                f"a gap would be. If it is one, {cure}. If it is real, set "
                f"data.not_missing=[{listed}]."
            )


def _spelt(values: Collection[str]) -> set[str]:
    return {value.removesuffix(".0") for value in values}


def _gap_codes(known: np.ndarray) -> list[float]:
    return _stand_ins(known) or [-code for code in _stand_ins(-known, sign=-1)]


def outlier_warnings(
    train: Rows, columns: Mapping[str, Any], dates: Collection[str], real: Collection[str]
) -> Iterator[str]:
    """A sentence for each column with a likely stand-in for a gap, or with a few far values."""
    stand_ins: dict[str, list[str]] = {}
    for name, values in _numbers(train, columns).items():
        if len(known := values[~np.isnan(values)].astype(np.float64, copy=False)) < 20:
            continue
        spelt = _as_date if name in dates else "{:.15g}".format
        if codes := _gap_codes(known):
            if set(map(spelt, codes)) <= _spelt(real):
                continue
            stand_ins.setdefault(",".join(map(spelt, codes)), []).append(f'"{name}"')
        elif span := inlier_span(known):
            far = known[(known < span[0]) | (known > span[1])]
            if np.abs(far - span[0]).max() >= _WIDTHS * (span[1] - span[0]):
                yield (
                    f'"{name}" lies from {spelt(span[0])} to {spelt(span[1])}, but for '
                    f"{len(far):,} far values, such as {spelt(far[0])}. Mend them, or add them to "
                    "data.missing if they are gaps."
                )
    for value, names in stand_ins.items():
        yield (
            f"In {short_list(names, 5)}, {value} {'lie' if ',' in value else 'lies'} far from the "
            f"other values, and may stand for a gap. If so, set data.missing=[{value}]."
        )


def _numbers(train: Rows, columns: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The columns of numbers, and the targets if they are numbers too."""
    numbers = [
        (name, values)
        for name, values in columns.items()
        if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "fiu"
    ][:_MOST_COLUMNS]
    if train.task.has_classes and train.task.columns:
        with suppress(ValueError):
            numbers.append((train.task.columns[0], np.array(train.task.outputs, float)[train.y]))
    elif train.y.dtype == np.float64:
        numbers += zip(train.task.target_columns, train.y.T, strict=False)
    return dict(numbers)


def _as_date(days: float) -> str:
    return str(np.datetime64(int(days // 1), "D"))


def _stand_ins(known: np.ndarray, sign: int = 1) -> list[float]:
    """The highest values, if they lie apart and are codes such as 998 and 999, or one is common.

    Args:
        sign: -1 if `known` has been negated, to look at the lowest.

    >>> _stand_ins(np.array([1, 2, 3, 998, 999] * 5)), _stand_ins(np.array([9, 19, 29, 99] * 5))
    ([998.0, 999.0], [])
    """
    distinct = np.unique(np.r_[subsample(known), known.max()]).astype(float)
    for count in range(min(_MOST_CODES, len(distinct) - 2), 0, -1):
        others, top = distinct[:-count], distinct[-count:]
        coded = all(_CODE.fullmatch(f"{sign * value:.15g}") for value in top)
        width, distance = np.ptp(others), top[0] - others[-1]
        crosses = sign < 0 and top[0] > 0 >= others[-1]  # It is negative, and no other value is.
        if not (distance > width or crosses):
            continue
        rows = np.count_nonzero(known > others[-1] + distance / 2)
        is_scale = width == len(others) - 1 and len(others) > 2 and not (others % 1).any()
        if coded and len(others) < 10 and not is_scale:
            found = distance > 20 * width
        elif coded and crosses:
            found = (rows > 2 and distance > 1) or distance > width * (1 if rows > 1 else 5)
        elif coded:
            found = distance > width * (1 if rows > 1 + is_scale else 5)
        else:
            common = count == 1 and len(others) >= 20 and rows >= max(5, 0.02 * len(known))
            found = (
                common
                and top[0] != 0
                and (distance > 2 * width or (crosses and distance > width / 2))
            )
        if found:
            return list(top.tolist())
    return []
