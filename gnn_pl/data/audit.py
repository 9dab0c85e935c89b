"""Looking in a user's training table for what would make its scores false."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse, stats

from gnn_pl.core.errors import some
from gnn_pl.data.rows import Rows
from gnn_pl.preprocessing.counted import Counted
from gnn_pl.preprocessing.ranges import sample, usual_span

_MOST_ROWS, _MOST_CELLS = 5000, 10_000_000  # Of the sample in which a column may give y away.
_MOST_COLUMNS = 2000  # Of the first, which are looked at for odd values.
_WIDTHS = 50  # Of the other values' span. Short of that, a far value is likely a true one.
_NINES = re.compile(r"-9|-?9{2,}[89]?(\.9+)?|-?(77|88)\d*|32767|-32768|65535")


def audit(train: Rows, val: Rows, test: Rows, columns: Mapping[str, Any]) -> list[str]:
    """What is wrong, in a sentence or two each.

    Args:
        train, val, test: Encoded.
        columns: The training rows' values before that: numbers, text or counts, by name.
    """
    numbers = {
        name: values
        for name, values in columns.items()
        if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "fiu"
    }
    numbers = dict(list(numbers.items())[:_MOST_COLUMNS])
    if not train.task.has_classes and train.y.dtype == np.float64:
        numbers |= dict(zip(train.task.target_columns, train.y.T, strict=False))
    return [
        *_giveaways(train, columns),
        *_repeats(train, test if len(test) else val, columns),
        *_odd_values(numbers),
        *_untrained_classes(train, test),
    ]


def _giveaways(train: Rows, columns: Mapping[str, Any]) -> Iterator[str]:
    """Sorted by such a column, nearly every row has the same target as its neighbour."""
    count = min(_MOST_ROWS, max(_MOST_CELLS // max(len(columns), 1), 200))
    rows = np.random.default_rng(0).permutation(len(train))[:count]
    keys = {name: _codes(values[rows]) for name, values in columns.items()}
    y = train.y[rows].reshape(len(rows), -1)
    for target, values in zip(train.task.target_columns, y.T, strict=False):
        known = ~np.isnan(values)
        levels, codes, counts = np.unique(values[known], return_inverse=True, return_counts=True)
        unordered = train.task.has_classes or len(levels) == 2
        if unordered:  # Changes of class, less those that no order avoids.
            usual, least = len(codes) * (1 - ((counts / len(codes)) ** 2).sum()), len(levels) - 1
        else:
            codes = stats.rankdata(codes)
            usual, least = 2 * len(codes) * codes.var() if len(codes) else 0, 0
        if len(codes) < 40 or usual - least < 25:  # Too few for chance to be ruled out.
            continue
        found = []
        for name, key in keys.items():
            steps = np.diff(codes[np.argsort(key[known], kind="stable")])
            changes = np.count_nonzero(steps) if unordered else steps @ steps
            if changes - least < (0.03 if unordered else 0.005) * (usual - least):
                found.append(f'"{name}"')
        if found:
            named = f'"{target}"' if train.task.columns else "the target"
            yield (
                f"{some(found, 5)} alone all but gives {named}. If it is known only afterwards, or "
                "follows the order of the rows, the scores are false. Add it to "
                "data.ignore."
            )


def _repeats(train: Rows, held_out: Rows, columns: Mapping[str, Any]) -> Iterator[str]:
    if not (len(held_out) and train.y.size):
        return
    asked = _row_keys(held_out.take(slice(None, None, -(-len(held_out) // _MOST_ROWS))))
    known = pa.array(_row_keys(train))
    seen = np.isin(asked, known.filter(pc.is_in(known, pa.array(asked))))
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
            f"{share:.0%} of the held-out rows repeat a training row, so the scores may be too "
            "high. Drop the copies, or keep them together with data.group."
        )


def _row_keys(rows: Rows) -> np.ndarray:
    """Equal for equal rows. Sums of whole numbers wrap around exactly, whatever their order."""
    random, x = np.random.default_rng(0), rows.x
    weights = random.integers(2**63, size=x.shape[1], dtype=np.int64)
    if sparse.issparse(x):
        keys = sparse.csr_array((_bits(x.data), x.indices, x.indptr), x.shape) @ weights
    else:
        step = max(_MOST_CELLS // 10 // x.shape[1], 1)
        keys = np.concatenate([_bits(x[i : i + step]) @ weights for i in range(0, len(x), step)])
    y = _bits(np.nan_to_num(rows.y.reshape(len(rows), -1), nan=0.5))
    return np.asarray(keys + y @ random.integers(2**63, size=y.shape[1], dtype=np.int64))


def _bits(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32, copy=False).view(np.int32).astype(np.int64)


def _codes(values: Any) -> np.ndarray:
    """One number for each row, equal for equal values. Numbers keep their order."""
    values = values.x if isinstance(values, Counted) else values
    if sparse.issparse(values) or np.ndim(values) > 1:
        return np.asarray(np.nan_to_num(values @ np.random.default_rng(0).random(values.shape[1])))
    if np.asarray(values).dtype.kind in "fiub":
        return np.asarray(values)
    return np.asarray(pa.array(map(str, values), pa.string()).dictionary_encode().indices)


def _odd_values(numbers: Mapping[str, np.ndarray]) -> Iterator[str]:
    stand_ins: dict[str, list[str]] = {}
    for name, values in numbers.items():
        if len(known := values[~np.isnan(values)].astype(np.float64, copy=False)) < 20:
            continue
        if (value := _stand_in(known)) is not None:
            stand_ins.setdefault(value, []).append(f'"{name}"')
        elif span := usual_span(known):
            far = known[(known < span[0]) | (known > span[1])]
            if np.abs(far - span[0]).max() < _WIDTHS * (span[1] - span[0]):
                continue
            yield (
                f'"{name}" lies from {span[0]:g} to {span[1]:g}, but for {len(far):,} far values, '
                f"such as {far[0]:.15g}. Mend them, or add them to data.missing if they are gaps."
            )
    for value, names in stand_ins.items():
        yield (
            f"In {some(names, 5)}, {value} lies far from the other values, and may stand for a "
            f"gap. If so, set data.missing=[{value}]."
        )


def _stand_in(known: np.ndarray) -> str | None:
    """A row of nines beyond the others' whole width, or a -1 that is common among positives."""
    for extreme in (known.min(), known.max()):
        text = f"{extreme:.15g}"
        if not (_NINES.fullmatch(text) or text == "-1"):
            continue
        others = known[known != extreme]
        if len(np.unique(sample(others) if len(others) else others)) < 4:
            continue
        low, high, count = others.min(), others.max(), len(known) - len(others)
        distance = max(low - extreme, extreme - high)
        if distance > (high - low) * (1 if count > 1 else 5) or (extreme < 0 < low and count > 2):
            return text
    return None


def _untrained_classes(train: Rows, test: Rows) -> Iterator[str]:
    if train.task.has_classes and len(unseen := np.setdiff1d(test.y, train.y)):
        yield (
            f"No training row has the classes {some([train.task.outputs[i] for i in unseen])}, so "
            f"the {np.isin(test.y, unseen).sum():,} test rows that do will be wrong."
        )
