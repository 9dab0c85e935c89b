"""Auditing a user's training table for problems that would make its scores misleading."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse, stats

from gnn_pl.core.errors import short_list
from gnn_pl.data import disk
from gnn_pl.data.outliers import Finding, outlier_warnings
from gnn_pl.data.preprocessing.count_matrix import CountMatrix
from gnn_pl.data.rows import Rows

_MAX_ROWS, _MAX_CELLS = 5000, 10_000_000  # The size of the sample that is checked for leaks.
_NEAR_SHARE = 0.3
_MAX_COMPARED = 20_000, 60  # The rows and columns that are checked for near copies.


def audit(
    train: Rows,
    val: Rows,
    test: Rows,
    columns: Mapping[str, Any],
    dates: Collection[str] = (),
    real: Collection[str] = (),
) -> list[Finding]:
    """Return each problem that is found, with advice on the settings that would fix it.

    Args:
        train, val, test: The encoded rows.
        columns: The training rows' values before encoding: numbers, text or counts, by name.
        dates: The names of the columns whose numbers are days.
        real: Values that look like codes for a missing value, and are known to be real.
    """
    repeats = list(_repeats(train, test if len(test) else val, columns))
    repeats = repeats or list(_near_copies(train, columns))
    return [
        *_leaks(train, columns, groups=not repeats and train.groups is train.copies is None),
        *repeats,
        *outlier_warnings(train, columns, dates, real),
        *_untrained_classes(train, test),
    ]


def _leaks(train: Rows, columns: Mapping[str, Any], groups: bool) -> Iterator[Finding]:
    """Find columns that leak the target: sorted by one, neighbouring rows share their target."""
    count = min(_MAX_ROWS, max(_MAX_CELLS // max(len(columns), 1), 200))
    rows = np.random.default_rng(0).permutation(len(train))[:count]
    keys = {name: _codes(values[rows]) for name, values in columns.items()}
    y = train.y[rows].reshape(len(rows), -1)
    for target, values in zip(train.task.target_columns, y.T, strict=False):
        known = ~np.isnan(values)
        levels, codes, counts = np.unique(values[known], return_inverse=True, return_counts=True)
        unordered = train.task.has_classes or len(levels) == 2
        if unordered:  # Changes of class, less those that no order avoids.
            expected, least = len(codes) * (1 - ((counts / len(codes)) ** 2).sum()), len(levels) - 1
        else:
            codes = stats.rankdata(codes)
            expected, least = 2 * len(codes) * codes.var() if len(codes) else 0, 0
        found, shared, spare = [], [], expected - least
        for name, key in keys.items() if len(codes) >= 40 else ():
            order = np.argsort(key := key[known], kind="stable")
            steps, tied = np.diff(codes[order]), np.diff(key[order]) == 0
            changes = steps != 0 if unordered else steps**2
            # With fewer changes to expect, chance could not be ruled out.
            close = spare >= 25 and changes.sum() - least < (0.03 if unordered else 0.005) * spare
            if close or (unordered and _is_pure(np.r_[0, np.cumsum(~tied)], codes[order])):
                found.append(f'"{name}"')
            elif (
                groups
                and tied.mean() > 0.4
                and (~tied).sum() >= 15
                and expected * tied.mean() >= 25
            ):
                shared += [f'"{name}"'] * bool(changes[tied].sum() < 0.01 * expected * tied.mean())
        named = f'"{target}"' if train.task.columns else "the target"
        if shared and not found:
            yield (
                f"Rows with the same {short_list(shared, 3)} have the same "
                f"{named.removeprefix('the ')}. "
                "If they belong together, as a patient's do, the scores are too high.",
                "Then set data.group.",
            )
        if found:
            yield (
                f"{short_list(found, 5)} alone predicts {named} almost perfectly. If it is known "
                "only afterwards, or follows the order of the rows, the scores are false.",
                "Then add it to data.ignore.",
            )


def _is_pure(levels: np.ndarray, classes: np.ndarray) -> bool:
    """Return whether a few levels remove 95% of the errors of guessing the commonest class."""
    if levels[-1] >= min(20, len(levels) / 20):
        return False
    counts = sparse.coo_array((np.ones(len(levels)), (levels, classes))).toarray()
    before, after = len(levels) - counts.sum(0).max(), len(levels) - counts.max(1).sum()
    return bool(before >= 8 and after < 0.05 * before)


def _near_copies(train: Rows, columns: Mapping[str, Any]) -> Iterator[Finding]:
    """Find rows that differ in only one column, such as a replicate's number or a time stamp."""
    if not (train.y.size and train.groups is None and 2 < len(columns) <= _MAX_COMPARED[1]):
        return
    if train.copies is not None:
        firsts = np.sort(np.unique(train.copies, return_index=True)[1])
        train, columns = train.subset(firsts), {name: v[firsts] for name, v in columns.items()}
    rows, random = np.arange(min(len(train), _MAX_COMPARED[0])), np.random.default_rng(0)
    values = [_codes(v[rows]) for v in (*columns.values(), np.nan_to_num(train.y, nan=0.5))]
    codes = np.array([np.unique(v, return_inverse=True)[1] for v in values])
    if np.count_nonzero(codes[:-1].max(1) > (1 - _NEAR_SHARE) * len(rows)) > 1:
        return  # Whichever column is left out, another tells the rows apart.
    parts = codes * random.integers(2**63, size=(len(codes), 1), dtype=np.int64)
    apart = random.permuted(parts, axis=1)
    for number, name in enumerate(columns):
        share, chance = (
            np.mean(np.diff(np.sort(p.sum(0) - p[number])) == 0) for p in (parts, apart)
        )
        if share > _NEAR_SHARE and chance < share / 10:
            yield (
                f'{share:.0%} of the rows repeat another except for "{name}", so the scores may '
                "be too high.",
                "Drop the copies, or keep them together with data.group.",
            )
            return


def _repeats(train: Rows, held_out: Rows, columns: Mapping[str, Any]) -> Iterator[Finding]:
    if not (len(held_out) and train.y.size):
        return
    sampled = _row_keys(held_out.subset(slice(None, None, -(-len(held_out) // _MAX_ROWS))))
    known = pa.array(_row_keys(train))
    seen = np.isin(sampled, known.filter(pc.is_in(known, pa.array(sampled))))
    if (share := seen.mean()) < 0.05 or seen.sum() < 3:
        return
    # A few columns of a few levels give equal rows by chance, as they do when shuffled apart.
    random, keys = np.random.default_rng(0), np.zeros(len(train))
    for values in columns.values():
        keys += random.random() * random.permutation(
            np.unique(_codes(values), return_inverse=True)[1]
        )
    if 1 - len(np.unique(keys)) / len(keys) < share / 4:
        yield (
            f"{share:.0%} of the held-out rows repeat a training row, and were taken for common "
            "cases. If they are copies, the scores are too high.",
            "Drop them, or set data.group.",
        )


def _row_keys(rows: Rows) -> np.ndarray:
    """Hash each row. Integer sums wrap around exactly, so their order does not matter."""
    random, x = np.random.default_rng(0), rows.x
    weights = random.integers(2**63, size=x.shape[1], dtype=np.int64)

    def keys_of(x: Any) -> np.ndarray:
        if sparse.issparse(x):
            return sparse.csr_array((_bits(x.data), x.indices, x.indptr), x.shape) @ weights
        step = max(_MAX_CELLS // 10 // x.shape[1], 1)
        return np.concatenate([_bits(x[i : i + step]) @ weights for i in range(0, len(x), step)])

    keys = disk.per_row(x, keys_of)
    y = _bits(np.nan_to_num(rows.y.reshape(len(rows), -1), nan=0.5))
    return np.asarray(keys + y @ random.integers(2**63, size=y.shape[1], dtype=np.int64))


def _bits(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32, copy=False).view(np.int32).astype(np.int64)


def _codes(values: Any) -> np.ndarray:
    """Return one number for each row, equal for equal values. Numbers keep their order."""
    values = values.x if isinstance(values, CountMatrix) else values
    if sparse.issparse(values) or np.ndim(values) > 1:
        return np.asarray(np.nan_to_num(values @ np.random.default_rng(0).random(values.shape[1])))
    if np.asarray(values).dtype.kind in "fiub":
        return np.asarray(values)
    return np.asarray(pa.array(map(str, values), pa.string()).dictionary_encode().indices)


def _untrained_classes(train: Rows, test: Rows) -> Iterator[Finding]:
    if train.task.has_classes and len(unseen := np.setdiff1d(test.y, train.y)):
        yield (
            "No training row has the classes "
            f"{short_list([train.task.outputs[i] for i in unseen])}, "
            f"so the {np.isin(test.y, unseen).sum():,} test rows that do will be wrong.",
            "",
        )
