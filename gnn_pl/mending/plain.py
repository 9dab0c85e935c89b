"""Mending in plain torch. It runs on any device, can be exported, and is the kernel's reference.

The batch is transposed here: values are `(n, rows)`, and a statistic of each row is `(rows,)`.
"""

import torch
from torch import Tensor

from gnn_pl.mending import model as constants
from gnn_pl.mending.model import BAND, FIRST_BAND, CleanModel


def mend(x: Tensor, clean: CleanModel) -> tuple[Tensor, Tensor]:
    """Repair `(rows, inputs)` of float32. Also return each row's symptoms, `(rows, symptoms)`."""
    n, given = clean.mean.shape[0], x.T[clean.order]
    origin, span = clean.origin[:, None], clean.span[:, None]
    scaled = (given - origin) / span
    is_known = (scaled - 0.5).abs() <= 1.5
    known = is_known[:n].float()
    values = torch.where(is_known[:n], scaled[:n] - clean.mean[:, None], 0)
    low, high = clean.ends[0, :, None], clean.ends[1, :, None]
    at_ends = (given[:n] <= low).float() * known, (high <= given[:n]).float() * known

    values, faults = _replace_outliers(clean, values, known, *at_ends)
    values, background = _flatten_background(clean, values)
    values, noise = _filter_noise(clean, values)
    symptoms = torch.cat([faults, background[None], noise])
    strengths = _strength(clean, slice(None), symptoms)
    sharpening = constants.SHARPENING * strengths[constants.BLUR]
    sharpening = sharpening.maximum(constants.DENOISED_SHARPENING * strengths[FIRST_BAND:].amax(0))
    values = values + sharpening * (values - neighbour_mean(clean, values))

    strength = strengths.amax(0)
    varying = (origin[:n] + span[:n] * (values + clean.mean[:, None])).maximum(low).minimum(high)
    varying = torch.where((strength > 0) | ~is_known[:n], varying, given[:n])
    constant = torch.where(is_known[n:], given[n:], origin[n:])
    constant = constant + strength * (origin[n:] - constant)
    return torch.cat([varying, constant])[clean.order.argsort()].T, symptoms.T


def neighbour_mean(clean: CleanModel, values: Tensor) -> Tensor:
    """Average each input's nearest neighbours in `(n, rows)`."""
    return _gathered_sum(values, clean.neighbours[:, : clean.closeness.shape[1]], clean.closeness)


def _gathered_sum(values: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    return (weights[:, None] @ values[index])[:, 0]


def _strength(clean: CleanModel, kind: int | slice, symptom: Tensor) -> Tensor:
    """Map a symptom to the strength of its repair: 0 in the range of clean rows, rising to 1."""
    start, width = clean.thresholds[0, kind, None], clean.thresholds[1, kind, None]
    return ((symptom - start) / width).clamp(0, 1)


def _replace_outliers(
    clean: CleanModel, values: Tensor, known: Tensor, at_low: Tensor, at_high: Tensor
) -> tuple[Tensor, Tensor]:
    """Move each input towards its neighbours' prediction, the more so the more they disagree."""
    # A value at an end of the range is suspect if this row has more of them than clean rows do.
    low_share, high_share = clean.end_shares[0, :, None], clean.end_shares[1, :, None]
    odds = at_low * (at_low - low_share).mean(0).relu() / low_share
    odds = odds + at_high * (at_high - high_share).mean(0).relu() / high_share
    suspicion = odds * odds / (odds * odds + 4)
    penalty = (1 + constants.STUCK_PENALTY * suspicion) / constants.OUTLIER**2

    trust = (1 - 0.99 * suspicion) * known + 1e-4
    guess = neighbour_mean(clean, trust * values) / neighbour_mean(clean, trust)
    repaired = values
    for number in range(constants.ROUNDS + 1):
        if number:
            predicted = _gathered_sum(repaired, clean.neighbours, clean.regression)
            guess = guess + constants.STEP * (predicted - guess)
        error = values - guess
        local = neighbour_mean(clean, trust * error * error) / neighbour_mean(clean, trust)
        surprise = penalty * error * error / (local + clean.tolerance[:, None])
        trust = known / (1 + surprise * surprise) + 1e-4
        repaired = guess + trust * error

    # The edge of a saturated area is no fault, so only isolated stuck values count as a symptom.
    side = at_high - at_low
    isolation = (1 - 1.5 * side * neighbour_mean(clean, side)).clamp(0, 1)
    # The tails of dense noise do not count either. The Wiener filter handles them better.
    noise = constants.DENSE_NOISE * (trust * error * error).mean(0).sqrt()
    moved = (5 * ((repaired - values).abs() - noise) - 0.5).clamp(0, 1) * known
    stuck, outliers = (moved * suspicion * isolation).mean(0), (moved * (1 - suspicion)).mean(0)
    symptoms = torch.stack([stuck, outliers])
    strength = _strength(clean, slice(2), symptoms).amax(0)
    return values + strength.maximum(1 - known) * (repaired - values), symptoms


def _flatten_background(clean: CleanModel, values: Tensor) -> tuple[Tensor, Tensor]:
    """Fade the values that are within the noise measured on the background's inputs."""
    heights = values + (clean.mean - clean.level)[:, None]
    weights = clean.background[:, None]
    raised = (weights * heights.abs()).sum(0)
    deviation = ((weights * heights * heights).sum(0) - raised * raised).clamp(min=1e-4).sqrt()
    strength = _strength(clean, constants.RAISED_BACKGROUND, raised)
    kept = ((heights.abs() - raised) / (constants.BACKGROUND * deviation)).clamp(0, 1)
    faded = strength * (1 - kept * kept) * heights
    return values - faded - strength * (weights * (heights - faded)).sum(0), raised


def _filter_noise(clean: CleanModel, values: Tensor) -> tuple[Tensor, Tensor]:
    """Apply a Wiener filter to each field's principal components, and average the fields."""
    fields, size = clean.fields.shape
    bands, variances = size // BAND, clean.variances[:, :, None]
    components = clean.bases.transpose(1, 2) @ values[clean.fields]
    energies = components * components
    by_band = energies.reshape(fields, bands, BAND, -1).mean(2)

    # A harmonic mean follows the quietest fields, which show the noise without the signal.
    floors = BAND / (BAND - 2) / (1 / (by_band[:, :-1] + 1e-6)).mean(0)
    local = (energies - variances)[:, : BAND * max(bands // 3, 1)].mean(1).relu()
    fine = energies[:, size // 2 : 2 * size // 3].sum(1).mean(0)
    blur = energies[:, size - BAND : size - 1].sum(1).mean(0) / (fine + 1e-6)
    roughness = local.mean(0)

    strength = _strength(clean, FIRST_BAND, floors[0])
    levels = [(floors[0] - clean.usual[FIRST_BAND]).relu() * strength]
    for band in range(1, bands):
        # A band has more noise than the weakest only if it is far above that one's level. Noise
        # that shows in a band is also in the stronger bands, where the signal hides it.
        kind = FIRST_BAND + min(band, bands - 2)
        beyond = floors[kind - FIRST_BAND] - 2 * levels[0]
        excess = (beyond - clean.usual[kind]).relu() * _strength(clean, kind, beyond)
        levels.append(levels[-1].maximum(levels[0] + constants.HIDDEN_NOISE * excess))
    white = levels[0].maximum(local / constants.LOCAL_NOISE).minimum(local * constants.LOCAL_NOISE)
    white = white * strength.maximum(_strength(clean, constants.ROUGHNESS, roughness))
    coloured = torch.stack([levels[k // BAND] for k in range(size)]) - levels[0]
    noise = white[:, None] + coloured

    # Scale each field's clean variances to this row, leaving out the strongest component.
    inverse = 1 / (variances + noise)[:, :-1]
    weights = variances[:, :-1] * inverse * inverse
    scale = (weights * (energies - noise)[:, :-1]).sum(1) / (weights * variances[:, :-1]).sum(1)
    signal = scale.clamp(min=constants.MIN_SIGNAL)[:, None] * variances
    signal = signal + 0.2 * (energies - constants.CLEAR_SIGNAL * noise).relu()
    removed = noise / (signal + noise)
    # A field that keeps few components lets little noise through, so its vote counts more.
    weight = 1 / (size + 1 - removed.sum(1))
    changes = (clean.bases @ (removed * components * weight[:, None])).flatten(0, 1)
    change = _gathered_sum(changes, clean.slots, clean.votes)
    change = change / _gathered_sum(weight, clean.slots // size, clean.votes)
    return values - change, torch.cat([roughness[None], blur[None], floors])
