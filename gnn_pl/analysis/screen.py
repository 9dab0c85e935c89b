"""The screen: feature selection for wide data, where a search would miss the few useful columns."""

import logging
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import torch
from scipy import sparse, stats
from torch import nn

from gnn_pl.core.errors import InputError
from gnn_pl.data import disk
from gnn_pl.data.module import DataModule
from gnn_pl.data.preprocessing.text_column import MAX_WORDS, Words
from gnn_pl.data.rows import MAX_BYTES_LOADED, Rows
from gnn_pl.methods.baselines.mlp import MLP
from gnn_pl.methods.defaults import default_lr

_MAX_VALUES, _MIN_ROWS = 20_000_000, 2000  # Limits on the sample of rows that is ranked.
_PERMUTATIONS, _ROUNDS = 15, 3
_TRIAL_STEPS, _TRIAL_CHECKS = 30, 10
_SIGNIFICANT_Z = 1.65  # The one-sided 5% level, in standard errors.
_MANY_PASSED = 8  # By chance about one input passes.
log = logging.getLogger(__name__)


def screen(data: DataModule, max_inputs: int | None = None, wide: int = 50) -> DataModule:
    """Return the data with only the inputs that are worth searching, whatever the run's seed.

    A user's own wide, dense data keeps the inputs that pass `rank_inputs`. That test misses pure
    interactions, so it applies only if it significantly lowers a small MLP's validation loss.
    """
    inputs = len(data.train.inputs)
    limit = min(max_inputs or inputs, inputs)
    automatic = data.is_user_data and not data.is_sparse and inputs >= wide
    if limit == inputs and not automatic:
        return data
    if data.train.inputs.image_shape:
        raise InputError("search.max_inputs does not apply to images. Leave it out.")
    order, passed = rank_inputs(data.train)
    chosen = data if limit == inputs else data.select_inputs(np.sort(order[:limit]))
    if automatic and 0 < passed < limit:
        fewer = data.select_inputs(np.sort(order[:passed]))
        # With far more inputs than rows, there are too few validation rows to show significance.
        is_very_wide = passed >= _MANY_PASSED and limit > 10 * len(data.train)
        is_clear = is_very_wide and data.rules.screen_trusts_wide_tables
        if _is_better(fewer, chosen, 0 if is_clear else _SIGNIFICANT_Z):
            chosen = fewer
    kept = len(chosen.train.inputs)
    log.info("%d of %d inputs passed the screen, and %d are kept.", passed, inputs, kept)
    return chosen


def without_extra_words(data: DataModule) -> DataModule:
    """Keep only each text's commonest words, for a search whose cost grows with every input."""
    inputs = data.train.inputs
    texts = [column for column in data.preprocessor.columns if isinstance(column, Words)]
    extra = {
        word if inputs.kind == "words" else name
        for column in texts
        for place, (word, name) in enumerate(zip(column.words, column.inputs(), strict=True))
        if " " in word or place >= getattr(data, "words", MAX_WORDS)
    }
    kept = np.flatnonzero([name not in extra for name in inputs.names])
    return data.select_inputs(kept) if extra and data.kept is None else data


def rank_inputs(rows: Rows) -> tuple[np.ndarray, int]:
    """Rank all inputs, best first, and count those that pass a permutation test.

    An input's score is the squared correlation of the targets with its rank, or with its squared
    rank, which detects a U shape. It passes if it beats the median best score under permuted
    targets. Later rounds score the residuals of a linear fit to the inputs that have passed.
    """
    random = np.random.default_rng(0)
    if disk.is_sparse(rows.x):
        rows = rows.in_memory(MAX_BYTES_LOADED)
    else:
        count = max(_MAX_VALUES // len(rows.inputs), _MIN_ROWS)
        rows = rows.take(random.permutation(len(rows))[:count])
    bases, targets = _bases(rows.x), _targets(rows)
    residuals, passed, first_scores = targets, np.zeros(0, int), None
    for _ in range(_ROUNDS):
        scores = _scores(bases, residuals)
        first_scores = scores if first_scores is None else first_scores
        chance = [_scores(bases, random.permutation(residuals)).max() for _ in range(_PERMUTATIONS)]
        order = np.argsort(-scores, kind="stable")
        new = order[(scores[order] > np.median(chance)) & ~np.isin(order, passed)]
        passed = np.r_[passed, new]
        if not len(new) or len(passed) > min(len(rows) / 8, 500) or sparse.issparse(rows.x):
            break
        known = np.hstack([basis[:, passed] for basis in bases])
        residuals = _normalize(targets - known @ np.linalg.lstsq(known, targets)[0])
    assert first_scores is not None
    order = np.argsort(-first_scores, kind="stable")
    return np.r_[passed, order[~np.isin(order, passed)]], len(passed)


def _bases(x: Any) -> list[Any]:
    if sparse.issparse(x):
        # The targets are centred, so the columns need not be, and they stay sparse.
        squares = x.multiply(x).sum(0) - x.sum(0) ** 2 / x.shape[0]
        return [sparse.csr_array(x.multiply(squares.clip(min=1e-12) ** -0.5))]
    ranks = _normalize(stats.rankdata(x, axis=0))
    return [ranks, _normalize(ranks**2 * len(x))]


def _targets(rows: Rows) -> np.ndarray:
    if rows.task.has_classes:
        return _normalize(rows.y[:, None] == np.arange(len(rows.task.outputs)))
    ranks = stats.rankdata(rows.y, axis=0, nan_policy="omit")
    # A missing target takes the middle rank, where it correlates with nothing.
    return _normalize(np.where(np.isnan(ranks), ((~np.isnan(ranks)).sum(0) + 1) / 2, ranks))


def _normalize(columns: np.ndarray) -> np.ndarray:
    """Centre each column, and scale it to length 1. A constant column becomes zeros."""
    columns = (columns - columns.mean(0, dtype=np.float64)).astype(np.float32)
    lengths = np.linalg.norm(columns, axis=0)
    return columns / np.where(lengths > 1e-4, lengths, np.inf).astype(np.float32)


def _scores(bases: list[Any], targets: np.ndarray) -> np.ndarray:
    return np.max([np.square(basis.T @ targets).sum(1) for basis in bases], axis=0)


def _is_better(fewer: DataModule, more: DataModule, min_z: float) -> bool:
    """Test whether `fewer` inputs beat both `more` and no inputs, by `min_z` standard errors."""
    losses, other_losses = _trial_losses(fewer), _trial_losses(more)
    if not fewer.rules.screen_needs_clear_gain:
        return bool(losses.sum() < other_losses.sum())
    gains = [other - losses for other in (other_losses, _trial_losses(fewer, zero_inputs=True))]
    return len(losses) > 1 and all(g.mean() > min_z * g.std(ddof=1) / len(g) ** 0.5 for g in gains)


def _trial_losses(data: DataModule, zero_inputs: bool = False) -> np.ndarray:
    """Train a small MLP briefly, and return each validation row's loss at its best checkpoint."""
    loss, losses = data.train.task.loss, []
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.manual_seed(0)
        network: nn.Module = MLP(data.train.inputs, data.train.task, [64], dropout=0.3)
        optimizer = torch.optim.AdamW(network.parameters(), default_lr(data), fused=True)
        batches = chain.from_iterable(repeat(data.with_seed(0).train_dataloader()))
        for _ in range(_TRIAL_CHECKS):
            for x, y in islice(batches, _TRIAL_STEPS):
                optimizer.zero_grad()
                loss(network.train()(x * (not zero_inputs)), y).mean().backward()
                optimizer.step()
            with torch.no_grad():
                held_out = islice(data.val_dataloader(), 4)
                each = [loss(network.eval()(x * (not zero_inputs)), y) for x, y in held_out]
                losses.append(torch.cat(each).numpy())
    return min(losses, key=np.sum)
