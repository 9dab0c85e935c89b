"""Setting rows aside: evenly from each class, and with each group whole on one side."""

import numpy as np

from gnn_pl.core.errors import InputError
from gnn_pl.data.rows import Rows


def set_aside(rows: Rows, fraction: float, seed: int, setting: str) -> np.ndarray:
    """Which rows to set aside. A class's only row, or only group, stays for training."""
    unit_of_row, order, labels = _units(rows, seed)
    count = max(round(len(order) * fraction), 1)
    spare = order[np.bincount(labels)[labels[order]] > 1]
    if count > len(spare) or count >= len(order) - 1:
        raise InputError(
            f"{setting}={fraction} sets aside {count} of {len(order)} {_called(rows)}, and too few "
            "are left to train on. Lower it, or give more of each class."
        )
    return np.isin(unit_of_row, spare[((np.arange(count) + 0.5) * len(spare) / count).astype(int)])


def in_fold(rows: Rows, folds: int, fold: int, seed: int) -> np.ndarray:
    """Which rows are in one of `folds` parts. Each row is in exactly one."""
    unit_of_row, order, _ = _units(rows, seed)
    if folds > len(order):
        raise InputError(f"folds={folds} is more than the {len(order)} {_called(rows)}. Lower it.")
    return np.isin(unit_of_row, order[fold::folds])


def _units(rows: Rows, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's group or own number, those units shuffled within each class, and their classes."""
    groups = np.arange(len(rows)) if rows.groups is None else rows.groups
    _, first_rows, unit_of_row = np.unique(groups, return_index=True, return_inverse=True)
    labels = rows.y[first_rows] if rows.task.has_classes else np.zeros(len(first_rows), int)
    order = np.random.default_rng(seed).permutation(len(labels))
    return unit_of_row, order[np.argsort(labels[order], kind="stable")], labels


def _called(rows: Rows) -> str:
    return "rows" if rows.groups is None else "groups"
