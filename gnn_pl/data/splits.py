"""Splitting rows, stratified by class, with each group and each set of duplicates on one side."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gnn_pl.core.errors import InputError
from gnn_pl.data.rows import Rows
from gnn_pl.formats.rules import Rules

_MIN_UNITS = 5


def held_out_mask(rows: Rows, fraction: float, seed: int, setting: str, rules: Rules) -> np.ndarray:
    """Return a mask of the rows to hold out. A class's only row or group stays for training."""
    unit_of_row, order, labels = _shuffled_units(rows, seed)
    count = max(round(len(order) * fraction), 1)
    candidates = order[np.bincount(labels)[labels[order]] > 1]
    if count > len(candidates) or count >= len(order) - 1:
        if len(order) < _MIN_UNITS or len(candidates) == 0:
            raise InputError(
                f"There are too few {_unit_name(rows)} to train, validate and test on. It takes "
                f"at least {_MIN_UNITS}, and some class must have several."
            )
        raise InputError(
            f"{setting}={fraction} sets aside {count} of {len(order)} {_unit_name(rows)}, and too "
            "few are left to train on. Lower it, or give more of each class."
        )
    chosen = candidates[((np.arange(count) + 0.5) * len(candidates) / count).astype(int)]
    if np.ptp(sizes := np.bincount(unit_of_row)) and rules.balances_group_sizes:
        chosen = _choose_by_size(candidates, labels, sizes, fraction * len(rows))
    return np.isin(unit_of_row, chosen, kind="table")


def _choose_by_size(
    candidates: np.ndarray, labels: np.ndarray, sizes: np.ndarray, wanted: float
) -> np.ndarray:
    """Choose groups of unequal size. Each is taken if it brings its class nearer to its share."""
    chosen, owed, share = [], 0.0, wanted / sizes[candidates].sum()
    for units in np.split(candidates, np.flatnonzero(np.diff(labels[candidates])) + 1):
        owed, left = owed + share * sizes[units].sum(), len(units)
        # First those that fit, so that a large group cannot overshoot while small ones wait.
        for slack in (1, 2):
            waiting = []
            for unit, size in zip(units.tolist(), sizes[units].tolist(), strict=True):
                if size <= slack * owed and left > 1:
                    chosen.append(unit)
                    owed, left = owed - size, left - 1
                else:
                    waiting.append(unit)
            units = np.array(sorted(waiting, key=sizes.__getitem__))
    return np.array(chosen or [candidates[sizes[candidates].argmin()]])


def latest_mask(times: np.ndarray, fraction: float, setting: str) -> np.ndarray:
    """Return a mask of about this share of the latest rows, keeping equal times together."""
    values, counts = np.unique(times, return_counts=True)
    if len(values) < 2:
        raise InputError(f"data.time has too few different values to set {setting} aside.")
    later = len(times) - counts.cumsum()[:-1]
    return np.asarray(times > values[np.abs(later - fraction * len(times)).argmin()])


def period_numbers(times: np.ndarray, count: int) -> np.ndarray:
    """Number the rows by `count` consecutive periods of about equal size. Equal times share one.

    >>> period_numbers(np.array([5, 1, 1, 9, 7, 3]), 3).tolist()
    [1, 0, 0, 2, 2, 1]
    """
    values, places, sizes = np.unique(times, return_inverse=True, return_counts=True)
    periods = ((sizes.cumsum() - sizes / 2) * count / len(times)).astype(int)
    if len(np.unique(periods)) < count:
        raise InputError(
            f"folds={count - 1} needs {count} periods of about equal size, and the {len(values):,} "
            "different times do not give them. Lower it."
        )
    return np.asarray(periods[places])


def fold_mask(rows: Rows, folds: int, fold: int, seed: int, rules: Rules) -> np.ndarray:
    """Return a mask of the rows in one fold. Each row is in exactly one of the `folds`."""
    unit_of_row, order, labels = _shuffled_units(rows, seed)
    if folds > len(order):
        raise InputError(
            f"folds={folds} is more than the {len(order)} {_unit_name(rows)}. Lower it."
        )
    if not np.ptp(sizes := np.bincount(unit_of_row)) or not rules.balances_group_sizes:
        return np.isin(unit_of_row, order[fold::folds])
    # The largest groups first, each to the part with the fewest rows, counting its class's twice.
    filled, part = np.zeros((labels.max() + 1, folds)), np.zeros(len(order), int)
    total = np.zeros(folds)
    for unit in order[np.argsort(-sizes[order], kind="stable")]:
        part[unit] = emptiest = (filled[labels[unit]] + total).argmin()
        filled[labels[unit], emptiest] += sizes[unit]
        total[emptiest] += sizes[unit]
    return np.asarray(part[unit_of_row] == fold)


def _shuffled_units(rows: Rows, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's split unit, the units shuffled within each class, and their classes."""
    first_rows = unit_of_row = np.arange(len(rows))
    if (joined := split_units(rows)) is not None:
        _, first_rows, unit_of_row = np.unique(joined, return_index=True, return_inverse=True)
    labels = rows.y[first_rows] if rows.task.has_classes else np.zeros(len(first_rows), int)
    order = np.random.default_rng(seed).permutation(len(labels))
    narrow = labels.astype(np.min_scalar_type(labels.max(initial=0)))  # These sort in linear time.
    return unit_of_row, order[np.argsort(narrow[order], kind="stable")], labels


def split_units(rows: Rows) -> np.ndarray | None:
    """Number the units that no split may divide: rows linked by shared groups or duplicates."""
    if rows.groups is None or rows.copies is None:
        return rows.copies if rows.groups is None else rows.groups
    groups, copies = (np.unique(v, return_inverse=True)[1] for v in (rows.groups, rows.copies))
    links = np.ones(len(rows)), (groups, len(rows) + copies)
    graph = sparse.coo_array(links, shape=(2 * len(rows),) * 2)
    joined = connected_components(graph, directed=False)[1][groups]
    # Texts or molecules that most groups share would chain them into one. The groups then decide.
    is_chained = np.bincount(joined).max() > max(2 * np.bincount(groups).max(), len(rows) / 5)
    return rows.groups if is_chained else np.asarray(joined)


def _unit_name(rows: Rows) -> str:
    if rows.groups is None:
        return "rows" if rows.copies is None else "different rows"
    return "groups"
