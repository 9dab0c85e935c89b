"""Learning a `CleanModel` from clean rows, in closed form."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from gnn_pl.core.errors import InputError
from gnn_pl.core.privacy import MIN_ROWS_PER_NAME, MIN_ROWS_PER_STATISTIC, rounded, rounded_span
from gnn_pl.mending import familiarity
from gnn_pl.mending.model import BAND, BLUR, FIRST_BAND, OUTLIERS, STUCK, CleanModel
from gnn_pl.mending.neighbours import locality_order, nearest_inputs

MIN_FIT_ROWS, MAX_FIT_ROWS = 100, 6000  # Limits on the rows, of which a third are held out.
MIN_VARYING = 2 * BAND  # The fewest inputs that must vary from row to row.
_FIELD_SIZE, _NEIGHBOURS, _AVERAGED = 48, 24, 12  # The last two are for the regression and mean.
_VOTES = 5  # The most fields from which one input takes its filtered value.
_SEARCHED = 2000  # How many rows are used to find the neighbours.
_RIDGE = 1e-3
# The share of held-out clean rows that a repair leaves alone. Sharpening a clean row does no harm.
_LEFT_ALONE, _LEFT_UNSHARPENED = 0.997, 0.985


def fit_clean_model(
    x: np.ndarray, find_neighbours: Callable[[Tensor, int], Tensor] = nearest_inputs
) -> CleanModel:
    """Fit a `CleanModel` to clean rows.

    Args:
        x: `(rows, inputs)` of finite float32 values, with the rows in random order. It may
            be modified in place.
        find_neighbours: A replacement for `nearest_inputs`, such as a benchmark's random control.
    """
    if len(x) < MIN_FIT_ROWS:
        raise InputError(f"A mender needs at least {MIN_FIT_ROWS} clean rows, but got {len(x)}.")
    # Sorting the inputs by their values makes the result independent of the order they came in.
    keys = np.einsum("ri,r->i", x, np.random.default_rng(0).normal(size=len(x)), dtype=np.float64)
    _round_rare_values(x)
    low, high = x.min(0), x.max(0)
    if (n := int(np.count_nonzero(low < high))) < MIN_VARYING:
        raise InputError(
            f"A mender needs at least {MIN_VARYING} inputs that vary from row to row, but only "
            f"{n} of these {x.shape[1]} do."
        )
    origin, span, ends = _ranges(x, low, high)
    order = np.lexsort((keys, low == high))
    held_out, fitted = (torch.from_numpy(part) for part in np.split(x, [len(x) // 3]))

    def scale(rows: Tensor, inputs: np.ndarray) -> Tensor:
        values = rows.T[torch.from_numpy(inputs)].contiguous()
        return values.sub_(_floats(origin[inputs, None])).div_(_floats(span[inputs, None]))

    signals = _as_signals(scale(fitted[:_SEARCHED], order[:n]))
    places = locality_order(signals)
    order[:n] = varying = order[places.numpy()]
    size = BAND * max(min(_FIELD_SIZE, n, len(fitted) // 4) // BAND, 2)
    nearest = find_neighbours(signals[places], size)
    del signals

    scaled = scale(fitted, varying)
    parts = _background(scaled) | {"mean": scaled.mean(1)}
    scaled -= parts["mean"][:, None]
    parts |= _predictors(scaled, nearest[:, : _NEIGHBOURS + 1]) | _fields(scaled, nearest)
    at_ends = np.array([(x <= ends[0]).mean(0), (x >= ends[1]).mean(0)])
    symptoms = FIRST_BAND + size // BAND - 1
    uncalibrated = CleanModel(
        order=torch.from_numpy(order),
        origin=_floats(origin[order]),
        span=_floats(span[order]),
        ends=_floats(ends[:, varying]),
        end_shares=_floats(at_ends[:, varying] + 1e-3),
        usual=torch.zeros(symptoms),
        thresholds=torch.full((2, symptoms), 1e30),
        familiar=torch.zeros(3),
        **parts,
    )
    return _calibrated(uncalibrated, held_out)


def _round_rare_values(x: np.ndarray) -> None:
    """Round inputs in which only a few rows differ, since the mean would reveal their values."""
    median = np.median(x[:MIN_FIT_ROWS], axis=0)
    rare = np.flatnonzero(np.count_nonzero(x != median, axis=0) < MIN_ROWS_PER_STATISTIC)
    steps = x[:, rare].astype(np.float64) - median[rare]
    x[:, rare] = median[rare] + rounded(steps, 8 * steps)


def _floats(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, np.float32))


def _ranges(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, ...]:
    """Compute each input's origin and span, and `(2, inputs)` of the values where it saturates."""
    varies = low < high
    shares_scale = np.median((high - low)[varies]) > (high.max() - low.min()) / 10
    ends = [-_upper_ends(x == low, -low, varies), _upper_ends(x == high, high, varies)]
    bounds = (low[varies].min(), high[varies].max()) if shares_scale else (low, high)
    start, stop = rounded_span(*(np.asarray(bound, np.float64) for bound in bounds))
    span = np.broadcast_to(np.where(stop > start, stop - start, 1), low.shape)
    return np.where(varies, start, low), span, np.array(ends)


def _upper_ends(at_maximum: np.ndarray, maxima: np.ndarray, varies: np.ndarray) -> np.ndarray:
    """Find the value at which each input saturates, or infinity.

    A maximum is such a value if several rows and many inputs stop just there. Colour channels may
    each have their own. An input that has not reached any gets the highest.
    """
    repeated = varies & (np.count_nonzero(at_maximum, axis=0) >= MIN_ROWS_PER_NAME)
    values, counts = np.unique(maxima[repeated], return_counts=True)
    common = values[counts >= max(varies.sum() / 10, 2)]
    highest = common.max(initial=-np.inf)
    others = np.where(maxima <= highest, highest, np.inf)
    return np.where(repeated & np.isin(maxima, common), maxima, others)


def _as_signals(scaled: Tensor) -> Tensor:
    """Scale `(inputs, rows)` in place, so that dot products are correlations within a row."""
    scaled -= scaled.mean(1, keepdim=True)
    scaled -= scaled.mean(0)  # Overall brightness would make all inputs look like neighbours.
    return scaled.div_((scaled.norm(dim=1, keepdim=True) ** 2 + 1e-4 * scaled.shape[1]).sqrt())


def _covariances(centred: Tensor, groups: Tensor) -> Tensor:
    """Compute `(groups, size, size)`, the covariance within each group of inputs."""
    blocks = (centred[some] for some in groups.split(8))
    return torch.cat([block @ block.transpose(1, 2) for block in blocks]) / centred.shape[1]


def _background(scaled: Tensor) -> dict[str, Tensor]:
    """Find the inputs that always show the background, if the rows have a flat one."""
    level = scaled[:, :100].median()
    is_flat = (scaled.var(1) < 1e-3) & ((scaled.mean(1) - level).abs() < 0.05)
    if is_flat.sum() < 16 or ((scaled[:, :100] - level).abs() < 0.05).float().mean() < 0.5:
        return {"background": torch.zeros(len(scaled)), "level": torch.zeros(1)}
    return {"background": is_flat / is_flat.sum(), "level": scaled[is_flat].mean()[None]}


def _predictors(centred: Tensor, nearest: Tensor) -> dict[str, Tensor]:
    """Fit two predictions of each input from its neighbours: a mean, and a ridge regression."""
    covariances = _covariances(centred, nearest)
    own, shared, others = covariances[:, 0, 0], covariances[:, 0, 1:], covariances[:, 1:, 1:]
    regression = torch.linalg.solve(others + _RIDGE * torch.eye(shared.shape[1]), shared)
    error = own - (regression * (shared + _RIDGE * regression)).sum(1)
    distances = own[:, None] + others.diagonal(dim1=1, dim2=2) - 2 * shared + 1e-4
    closeness = distances[:, :_AVERAGED] ** -2
    return {
        "neighbours": nearest[:, 1:].contiguous(),
        "closeness": closeness / closeness.sum(1, keepdim=True),
        "regression": regression.contiguous(),
        "tolerance": 4 * error.relu() + 1e-5,
    }


def _fields(centred: Tensor, nearest: Tensor) -> dict[str, Tensor]:
    """Cover the inputs with overlapping fields, and find each field's principal components."""
    (n, size), seeds = nearest.shape, []
    is_central, centres = np.zeros(n, bool), nearest[:, : size // 2].numpy()
    for seed in np.random.default_rng(0).permutation(n).tolist():
        if not is_central[seed]:
            seeds.append(seed)
            is_central[centres[seed]] = True
    fields = nearest[seeds]
    variances, bases = torch.linalg.eigh(_covariances(centred, fields).double())

    # Each input takes its value from the few fields in which it is most central.
    members = fields.flatten().numpy()
    by_input = np.lexsort((np.arange(len(members)) % size, members))
    counts = np.bincount(members, minlength=n)[:, None]
    ranks = np.minimum(np.arange(_VOTES), counts - 1)
    return {
        "fields": fields,
        "bases": bases.float().contiguous(),
        "variances": variances.float().clamp(min=1e-6),
        "slots": torch.from_numpy(by_input[counts.cumsum(0) - counts + ranks]),
        "votes": _floats(np.arange(_VOTES) < counts),
    }


def _calibrated(clean: CleanModel, held_out: Tensor) -> CleanModel:
    """Set the thresholds from held-out clean rows, so that clean rows pass unchanged."""
    from gnn_pl.mending import kernel

    symptoms = kernel.mend(held_out, list(clean))[1]
    start = symptoms.quantile(_LEFT_ALONE, 0) + 1e-5
    start[:FIRST_BAND] += 1e-4
    start[[STUCK, OUTLIERS]] += 1e-3  # Dense noise gives a few outliers by chance.
    start[BLUR] = symptoms[:, BLUR].quantile(_LEFT_UNSHARPENED) + 1e-4
    width = start.clone()
    width[BLUR:] *= 0.3
    measures = torch.cat([familiarity.measures(clean, rows) for rows in held_out.split(64)])
    return clean._replace(
        usual=symptoms.median(0).values,
        thresholds=torch.stack([start, width]),
        familiar=familiarity.limits(measures, len(clean.mean)),
    )
