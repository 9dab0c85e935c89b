"""Finding outliers in a training table, and codes such as -999 that stand for a missing value."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from gnn_pl.core.errors import InputError, short_list
from gnn_pl.core.tasks import Task
from gnn_pl.data.preprocessing.ranges import inlier_span, subsample
from gnn_pl.data.rows import Rows

Finding = tuple[str, str]  # What is wrong, and advice that needs config keys.
_MAX_COLUMNS = 2000
_FAR_SPANS = 50  # An outlier is reported if it lies this many spans away from the other values.
_MAX_CODES = 4  # Surveys have several: refused, not known, not asked.
_CODE = re.compile(r"-[1-9]|9|-?9+[5-9](\.9+)?|-?(7{2,}|8{2,})|32767|-32768|65535")


def require_real_targets(y: np.ndarray, task: Task, real: Collection[str]) -> None:
    """Raise if numeric targets hold a code such as -999, unless it is listed in `real`."""
    if task.has_classes or y.dtype != np.float64:
        return
    for name, values in zip(task.target_columns, y.reshape(len(y), -1).T, strict=False):
        known = values[~np.isnan(values)]
        found = (f"{code:.15g}" for code in (_missing_codes(known) if len(known) >= 20 else ()))
        if codes := [
            code
            for code in found
            if _CODE.fullmatch(code) and code not in _without_zero_decimal(real)
        ]:
            rows, listed = np.isin(known, list(map(float, codes))).sum(), ",".join(codes)
            target = f'The target "{name}"' if task.columns else "The target"
            fix = f"set data.missing=[{listed}]" if task.columns else "leave those rows out"
            raise InputError(
                f"{target} is {listed} in {rows:,} rows, far from its other values, like a code "
                f"for a missing value. If it is one, {fix}. If it is real, set "
                f"data.not_missing=[{listed}]."
            )


def _without_zero_decimal(values: Collection[str]) -> set[str]:
    return {value.removesuffix(".0") for value in values}


def _missing_codes(known: np.ndarray) -> list[float]:
    return _high_codes(known) or [-code for code in _high_codes(-known, sign=-1)]


def outlier_warnings(
    train: Rows, columns: Mapping[str, Any], dates: Collection[str], real: Collection[str]
) -> Iterator[Finding]:
    """Yield a finding for each likely code for a missing value, and each column with outliers."""
    columns_of_code: dict[str, list[str]] = {}
    for name, values in _numbers(train, columns):
        if len(known := values[~np.isnan(values)].astype(np.float64, copy=False)) < 20:
            continue
        as_text = _as_date if name in dates else "{:.15g}".format
        if codes := _missing_codes(known):
            if set(map(as_text, codes)) <= _without_zero_decimal(real):
                continue
            columns_of_code.setdefault(",".join(map(as_text, codes)), []).append(f'"{name}"')
        elif span := inlier_span(known):
            far = known[(known < span[0]) | (known > span[1])]
            if np.abs(far - span[0]).max() >= _FAR_SPANS * (span[1] - span[0]):
                yield (
                    f'"{name}" lies from {as_text(span[0])} to {as_text(span[1])}, except for '
                    f"{len(far):,} far values, such as {as_text(far[0])}.",
                    "Correct them, or add them to data.missing if they mean a missing value.",
                )
    for value, names in columns_of_code.items():
        yield (
            f"In {short_list(names, 5)}, {value} {'lie' if ',' in value else 'lies'} far from the "
            f"other values, and may stand for a missing value.",
            f"If so, set data.missing=[{value}].",
        )


def _numbers(train: Rows, columns: Mapping[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the numeric columns, and the targets if they are numeric too."""
    numbers = (
        (name, values)
        for name, values in columns.items()
        if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "fiu"
    )
    yield from islice(numbers, _MAX_COLUMNS)
    if train.task.has_classes and train.task.columns:
        with suppress(ValueError):
            yield train.task.columns[0], np.array(train.task.outputs, float)[train.y]
    elif train.y.dtype == np.float64:
        yield from zip(train.task.target_columns, train.y.T, strict=False)


def _as_date(days: float) -> str:
    return str(np.datetime64(int(days // 1), "D"))


def _high_codes(known: np.ndarray, sign: int = 1) -> list[float]:
    """Return the highest values, if they lie apart and either look like codes or are frequent.

    Args:
        sign: -1 if `known` has been negated, to look at the lowest.

    >>> _high_codes(np.array([1, 2, 3, 998, 999] * 5)), _high_codes(np.array([9, 19, 29, 99] * 5))
    ([998.0, 999.0], [])
    """
    distinct = np.unique(np.r_[subsample(known), known.max()]).astype(float)
    for count in range(min(_MAX_CODES, len(distinct) - 2), 0, -1):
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
