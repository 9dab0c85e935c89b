"""Screening wide data: no search finds a few useful columns among thousands by itself."""

import logging
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import torch
from scipy import sparse, stats
from torch import nn

from gnn_pl.core.errors import InputError
from gnn_pl.data.module import DataModule
from gnn_pl.data.preprocessing.text_column import MAX_WORDS, Words
from gnn_pl.data.rows import Rows
from gnn_pl.methods.baselines.mlp import MLP
from gnn_pl.methods.defaults import default_lr

_MOST_VALUES, _FEWEST_ROWS = 20_000_000, 2000  # Rows are sampled down to the first, if they can be.
_PERMUTATIONS, _ROUNDS = 15, 3
_TRIAL_STEPS, _TRIAL_CHECKS = 30, 10
_SURE = 1.65  # Standard errors: chance gets there one time in twenty.
_MANY = 8  # By chance about one input passes.
log = logging.getLogger(__name__)


def screen(data: DataModule, max_inputs: int | None = None, wide: int = 50) -> DataModule:
    """The data with only the inputs that are worth a search. It does not depend on the run's seed.

    A user's own wide, dense data keeps the inputs that pass `rank_inputs`. That test cannot see a
    pure interaction, so it stands only if a small network then does better on validation rows,
    by more than their noise.
    """
    inputs = len(data.train.inputs)
    most = min(max_inputs or inputs, inputs)
    automatic = data.is_user_data and not data.is_sparse and inputs >= wide
    if most == inputs and not automatic:
        return data
    if data.train.inputs.image_shape:
        raise InputError("search.max_inputs does not apply to images. Leave it out.")
    order, passed = rank_inputs(data.train)
    chosen = data if most == inputs else data.select_inputs(np.sort(order[:most]))
    if automatic and 0 < passed < most:
        fewer = data.select_inputs(np.sort(order[:passed]))
        # Nothing is learnt from all of so wide a table, and its few validation rows prove little.
        plain = (
            passed >= _MANY and most > 10 * len(data.train) and data.rules.screen_trusts_wide_tables
        )
        if _gains(fewer, chosen, 0 if plain else _SURE):
            chosen = fewer
    kept = len(chosen.train.inputs)
    log.info("%d of %d inputs passed the screen, and %d are kept.", passed, inputs, kept)
    return chosen


def without_extra_words(data: DataModule) -> DataModule:
    """Only each text's commonest words, for a search whose cost grows with every input."""
    inputs, texts = (
        data.train.inputs,
        [c for c in data.preprocessor.columns if isinstance(c, Words)],
    )
    extra = {
        word if inputs.kind == "words" else name
        for column in texts
        for place, (word, name) in enumerate(zip(column.words, column.inputs(), strict=True))
        if " " in word or place >= getattr(data, "words", MAX_WORDS)
    }
    kept = np.flatnonzero([name not in extra for name in inputs.names])
    return data.select_inputs(kept) if extra and data.kept is None else data


def rank_inputs(rows: Rows) -> tuple[np.ndarray, int]:
    """All inputs, best first, and how many beat the typical best under permuted targets.

    An input's score is its squared correlation with the targets, by its rank or by its rank's
    square, which sees a U shape. Later rounds score what those that passed leave unexplained.
    """
    random = np.random.default_rng(0)
    if not sparse.issparse(rows.x):
        count = max(_MOST_VALUES // len(rows.inputs), _FEWEST_ROWS)
        rows = rows.take(random.permutation(len(rows))[:count])
    bases, targets = _bases(rows.x), _targets(rows)
    left, passed, first_scores = targets, np.zeros(0, int), None
    for _ in range(_ROUNDS):
        scores = _scores(bases, left)
        first_scores = scores if first_scores is None else first_scores
        chance = [_scores(bases, random.permutation(left)).max() for _ in range(_PERMUTATIONS)]
        order = np.argsort(-scores, kind="stable")
        new = order[(scores[order] > np.median(chance)) & ~np.isin(order, passed)]
        passed = np.r_[passed, new]
        if not len(new) or len(passed) > min(len(rows) / 8, 500) or sparse.issparse(rows.x):
            break
        known = np.hstack([basis[:, passed] for basis in bases])
        left = _unit(targets - known @ np.linalg.lstsq(known, targets)[0])
    assert first_scores is not None
    order = np.argsort(-first_scores, kind="stable")
    return np.r_[passed, order[~np.isin(order, passed)]], len(passed)


def _bases(x: Any) -> list[Any]:
    if sparse.issparse(x):
        # The targets are centred, so the columns need not be, and they stay sparse.
        squares = x.multiply(x).sum(0) - x.sum(0) ** 2 / x.shape[0]
        return [sparse.csr_array(x.multiply(squares.clip(min=1e-12) ** -0.5))]
    ranks = _unit(stats.rankdata(x, axis=0))
    return [ranks, _unit(ranks**2 * len(x))]


def _targets(rows: Rows) -> np.ndarray:
    if rows.task.has_classes:
        return _unit(rows.y[:, None] == np.arange(len(rows.task.outputs)))
    ranks = stats.rankdata(rows.y, axis=0, nan_policy="omit")
    # A gap takes the middle rank, where it correlates with nothing.
    return _unit(np.where(np.isnan(ranks), ((~np.isnan(ranks)).sum(0) + 1) / 2, ranks))


def _unit(columns: np.ndarray) -> np.ndarray:
    """Centred, and of length 1. A constant column becomes zeros."""
    columns = (columns - columns.mean(0, dtype=np.float64)).astype(np.float32)
    lengths = np.linalg.norm(columns, axis=0)
    return columns / np.where(lengths > 1e-4, lengths, np.inf).astype(np.float32)


def _scores(bases: list[Any], targets: np.ndarray) -> np.ndarray:
    return np.max([np.square(basis.T @ targets).sum(1) for basis in bases], axis=0)


def _gains(fewer: DataModule, more: DataModule, sure: float) -> bool:
    """Whether the `fewer` inputs beat the `more`, and a network that reads none, beyond chance."""
    ours, theirs = _trial_losses(fewer), _trial_losses(more)
    if not fewer.rules.screen_needs_clear_gain:
        return bool(ours.sum() < theirs.sum())
    gains = [rival - ours for rival in (theirs, _trial_losses(fewer, blind=True))]
    return len(ours) > 1 and all(g.mean() > sure * g.std(ddof=1) / len(g) ** 0.5 for g in gains)


def _trial_losses(data: DataModule, blind: bool = False) -> np.ndarray:
    """Each validation row's loss under a small MLP, at the best moment of a short training."""
    energy, losses = data.train.task.loss, []
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.manual_seed(0)
        network: nn.Module = MLP(data.train.inputs, data.train.task, [64], dropout=0.3)
        optimizer = torch.optim.AdamW(network.parameters(), default_lr(data), fused=True)
        batches = chain.from_iterable(repeat(data.with_seed(0).train_dataloader()))
        for _ in range(_TRIAL_CHECKS):
            for x, y in islice(batches, _TRIAL_STEPS):
                optimizer.zero_grad()
                energy(network.train()(x * (not blind)), y).mean().backward()
                optimizer.step()
            with torch.no_grad():
                held_out = islice(data.val_dataloader(), 4)
                each = [energy(network.eval()(x * (not blind)), y) for x, y in held_out]
                losses.append(torch.cat(each).numpy())
    return min(losses, key=np.sum)
