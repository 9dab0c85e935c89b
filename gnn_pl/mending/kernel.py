"""Mending as one fused CPU kernel. `plain.py` has the same steps, and explains them.

A thread mends a tile of 16 rows at a time. Each work array is `(n, 16)`, so that one input of all
those rows is one vector, and a tile stays in the cache from its first step to its last.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from gnn_pl.kernels.compiling import kernel, parallel_kernel, share_threads
from gnn_pl.kernels.registration import operator
from gnn_pl.kernels.simd import as_array, scratch, store
from gnn_pl.kernels.vectors import WIDTH, full, get, sqrt
from gnn_pl.mending.model import (
    BACKGROUND,
    BAND,
    BLUR,
    CLEAR_SIGNAL,
    DENOISED_SHARPENING,
    DENSE_NOISE,
    FIRST_BAND,
    HIDDEN_NOISE,
    LOCAL_NOISE,
    MIN_SIGNAL,
    OUTLIER,
    OUTLIERS,
    RAISED_BACKGROUND,
    ROUGHNESS,
    ROUNDS,
    SHARPENING,
    STEP,
    STUCK,
    STUCK_PENALTY,
    CleanModel,
)

Array = np.ndarray
Vector = Any  # One float for each row of a tile.
_WORK_ARRAYS = 10


def _new_results(x: Tensor, parts: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(x.shape[0], CleanModel(*parts).usual.shape[0])


@operator(_new_results)
def mend(x: Tensor, parts: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Repair `(rows, inputs)` of float32, given a list of the parts of a `CleanModel`.

    Also return each row's symptoms, `(rows, symptoms)`.
    """
    clean, tiles = CleanModel(*map(as_array, parts)), -(-len(x) // WIDTH)
    threads = min(share_threads(), tiles)
    mended, symptoms = scratch(*x.shape), scratch(tiles, len(clean.usual), WIDTH)
    work = scratch(threads, _WORK_ARRAYS, len(clean.mean), WIDTH)
    components = scratch(threads, clean.fields.size, WIDTH)
    _mend_tiles(clean, as_array(x), mended, symptoms, work, components)
    by_row = symptoms.transpose(0, 2, 1).reshape(-1, len(clean.usual))[: len(x)].copy()
    return torch.from_numpy(mended), torch.from_numpy(by_row)


@parallel_kernel
def _mend_tiles(
    clean: Any, x: Array, mended: Array, symptoms: Array, work: Array, components: Array
) -> None:
    for thread in prange(len(work)):
        for tile in range(thread, len(symptoms), len(work)):
            rows = slice(tile * WIDTH, (tile + 1) * WIDTH)
            _mend_tile(
                clean, x[rows], mended[rows], symptoms[tile], work[thread], components[thread]
            )


@kernel
def _mend_tile(
    clean: Any, x: Array, mended: Array, symptoms: Array, work: Array, components: Array
) -> None:
    values, known, side, result = work[0], work[1], work[2], work[3]
    _read(clean, x, values, known, side)
    _replace_outliers(clean, values, known, side, symptoms, work[3:])
    _flatten_background(clean, values, symptoms)
    _measure_noise(clean, values, components, symptoms, work[3])
    strength = full(0)
    for kind in range(len(symptoms)):
        strength = max(strength, _strength(clean, symptoms, kind))
    strengths = side  # That array is free again.
    store(strengths, 0, strength)
    if np.sum(strengths[0]) > 0:
        _filter_noise(clean, values, components, symptoms, work[3:])
    sharpening = SHARPENING * _strength(clean, symptoms, BLUR)
    for kind in range(FIRST_BAND, len(symptoms)):
        sharpening = max(sharpening, DENOISED_SHARPENING * _strength(clean, symptoms, kind))
    for i in range(len(values)):
        value = get(values, i)
        value += sharpening * (value - _neighbour_mean(clean, values, i)) + clean.mean[i]
        value = clean.origin[i] + clean.span[i] * value
        store(result, i, min(max(value, clean.ends[0, i]), clean.ends[1, i]))
    _write(clean, x, mended, result, known, strengths[0])


@kernel
def _read(clean: Any, x: Array, values: Array, known: Array, side: Array) -> None:
    """Scale and transpose a tile. `side` is -1 at an input's minimum, and 1 at its maximum."""
    for i in range(len(values)):
        for lane in range(WIDTH):
            values[i, lane] = x[min(lane, len(x) - 1), clean.order[i]]
    for i in range(len(values)):
        given = get(values, i)
        scaled = (given - clean.origin[i]) / clean.span[i]
        is_known = abs(scaled - 0.5) <= 1.5
        store(known, i, is_known)
        store(side, i, ((clean.ends[1, i] <= given) - (given <= clean.ends[0, i])) * is_known)
        store(values, i, (min(max(scaled, -1), 2) - clean.mean[i]) * is_known)


@kernel
def _write(
    clean: Any, x: Array, mended: Array, result: Array, known: Array, strengths: Array
) -> None:
    for lane in range(len(x)):
        for i in range(len(result)):
            changed = strengths[lane] > 0 or known[i, lane] == 0
            mended[lane, clean.order[i]] = result[i, lane] if changed else x[lane, clean.order[i]]
        for i in range(len(result), len(clean.order)):
            given, constant = x[lane, clean.order[i]], clean.origin[i]
            if not abs((given - constant) / clean.span[i] - 0.5) <= 1.5:
                given = constant
            mended[lane, clean.order[i]] = given + strengths[lane] * (constant - given)


@kernel
def _gathered_sum(values: Array, index: Array, weights: Array, i: int) -> Vector:
    total = full(0)
    for k in range(weights.shape[1]):
        total += weights[i, k] * get(values, index[i, k])
    return total


@kernel
def _neighbour_mean(clean: Any, values: Array, i: int) -> Vector:
    return _gathered_sum(values, clean.neighbours, clean.closeness, i)


@kernel
def _trusted_mean(clean: Any, weighted: Array, trust: Array, i: int) -> Vector:
    total, weight = full(0), full(0)
    for k in range(clean.closeness.shape[1]):
        total += clean.closeness[i, k] * get(weighted, clean.neighbours[i, k])
        weight += clean.closeness[i, k] * get(trust, clean.neighbours[i, k])
    return total / weight


@kernel
def _unit_interval(value: Vector) -> Vector:
    return min(max(value, 0), 1)


@kernel
def _ramp(clean: Any, kind: int, symptom: Vector) -> Vector:
    return _unit_interval((symptom - clean.thresholds[0, kind]) / clean.thresholds[1, kind])


@kernel
def _strength(clean: Any, symptoms: Array, kind: int) -> Vector:
    return _ramp(clean, kind, get(symptoms, kind))


@kernel
def _replace_outliers(
    clean: Any, values: Array, known: Array, side: Array, symptoms: Array, work: Array
) -> None:
    suspicions, guesses, repaired, weighted = work[0], work[1], work[2], work[3]
    trust, next_trust, squares, n = work[4], work[5], work[6], len(values)
    more_low, more_high = full(0), full(0)
    for i in range(n):
        more_low += max(0 - get(side, i), 0) - clean.end_shares[0, i]
        more_high += max(get(side, i), 0) - clean.end_shares[1, i]
    more_low, more_high = max(more_low / n, 0), max(more_high / n, 0)
    for i in range(n):
        odds = max(0 - get(side, i), 0) * more_low / clean.end_shares[0, i]
        odds += max(get(side, i), 0) * more_high / clean.end_shares[1, i]
        store(suspicions, i, odds * odds / (odds * odds + 4))
        store(trust, i, (1 - 0.99 * get(suspicions, i)) * get(known, i) + 1e-4)
        store(weighted, i, get(trust, i) * get(values, i))

    for number in range(ROUNDS + 1):
        for i in range(n):
            if number:
                predicted = _gathered_sum(repaired, clean.neighbours, clean.regression, i)
                guess = get(guesses, i) + STEP * (predicted - get(guesses, i))
            else:
                guess = _trusted_mean(clean, weighted, trust, i)
            error = get(values, i) - guess
            store(guesses, i, guess)
            store(squares, i, get(trust, i) * error * error)
        for i in range(n):
            error = get(values, i) - get(guesses, i)
            penalty = (1 + STUCK_PENALTY * get(suspicions, i)) * OUTLIER**-2
            local = _trusted_mean(clean, squares, trust, i)
            surprise = penalty * error * error / (local + clean.tolerance[i])
            store(next_trust, i, get(known, i) / (1 + surprise * surprise) + 1e-4)
            store(repaired, i, get(guesses, i) + get(next_trust, i) * error)
        trust, next_trust = next_trust, trust

    stuck, outliers, noise = full(0), full(0), full(0)
    for i in range(n):
        error = get(values, i) - get(guesses, i)
        noise += get(trust, i) * error * error
    noise = DENSE_NOISE * sqrt(noise / n)
    for i in range(n):
        isolation = _unit_interval(1 - 1.5 * get(side, i) * _neighbour_mean(clean, side, i))
        change = abs(get(repaired, i) - get(values, i))
        moved = _unit_interval(5 * (change - noise) - 0.5) * get(known, i)
        stuck += moved * get(suspicions, i) * isolation
        outliers += moved * (1 - get(suspicions, i))
    store(symptoms, STUCK, stuck / n)
    store(symptoms, OUTLIERS, outliers / n)
    strength = max(_strength(clean, symptoms, STUCK), _strength(clean, symptoms, OUTLIERS))
    for i in range(n):
        change = get(repaired, i) - get(values, i)
        store(values, i, get(values, i) + max(strength, 1 - get(known, i)) * change)


@kernel
def _flatten_background(clean: Any, values: Array, symptoms: Array) -> None:
    raised, square, left = full(0), full(0), full(0)
    for i in range(len(values)):
        height = get(values, i) + (clean.mean[i] - clean.level[0])
        raised += clean.background[i] * abs(height)
        square += clean.background[i] * height * height
    store(symptoms, RAISED_BACKGROUND, raised)
    strength = _strength(clean, symptoms, RAISED_BACKGROUND)
    scale = 1 / (BACKGROUND * sqrt(max(square - raised * raised, 1e-4)))
    for i in range(len(values)):
        height = get(values, i) + (clean.mean[i] - clean.level[0])
        kept = _unit_interval((abs(height) - raised) * scale)
        faded = strength * (1 - kept * kept) * height
        store(values, i, get(values, i) - faded)
        left += clean.background[i] * (height - faded)
    for i in range(len(values)):
        store(values, i, get(values, i) - strength * left)


@kernel
def _multiply(matrix: Array, source: Array, target: Array) -> None:
    """Compute `target = matrix @ source`, with four running sums in registers."""
    for i in range(0, len(matrix), 4):
        first, second, third, fourth = full(0), full(0), full(0), full(0)
        for k in range(len(matrix)):
            value = get(source, k)
            first += matrix[i, k] * value
            second += matrix[i + 1, k] * value
            third += matrix[i + 2, k] * value
            fourth += matrix[i + 3, k] * value
        store(target, i, first)
        store(target, i + 1, second)
        store(target, i + 2, third)
        store(target, i + 3, fourth)


@kernel
def _energy(components: Array, start: int, stop: int) -> Vector:
    total = full(0)
    for k in range(start, stop):
        total += get(components, k) * get(components, k)
    return total


@kernel
def _local_noise(components: Array, variances: Array) -> Vector:
    weak = BAND * max(len(variances) // BAND // 3, 1)
    return max((_energy(components, 0, weak) - np.sum(variances[:weak])) / weak, 0)


@kernel
def _measure_noise(
    clean: Any, values: Array, components: Array, symptoms: Array, gathered: Array
) -> None:
    fields, size = clean.fields.shape
    roughness, fine, coarse = full(0), full(0), full(0)
    for kind in range(FIRST_BAND, len(symptoms)):
        store(symptoms, kind, full(0))
    for field in range(fields):
        scores = components[field * size : (field + 1) * size]
        for k in range(size):
            store(gathered, k, get(values, clean.fields[field, k]))
        _multiply(clean.bases[field].T, gathered, scores)
        for band in range(size // BAND - 1):
            energy = _energy(scores, band * BAND, (band + 1) * BAND) * (1 / BAND)
            store(
                symptoms, FIRST_BAND + band, get(symptoms, FIRST_BAND + band) + 1 / (energy + 1e-6)
            )
        roughness += _local_noise(scores, clean.variances[field])
        fine += _energy(scores, size // 2, 2 * size // 3)
        coarse += _energy(scores, size - BAND, size - 1)
    for kind in range(FIRST_BAND, len(symptoms)):
        store(symptoms, kind, BAND / (BAND - 2) * fields / get(symptoms, kind))
    store(symptoms, ROUGHNESS, roughness / fields)
    store(symptoms, BLUR, coarse / (fine + 1e-6 * fields))


@kernel
def _filter_noise(
    clean: Any, values: Array, components: Array, symptoms: Array, work: Array
) -> None:
    levels, noise_parts, field_weights = work[0], work[1], work[2]
    fields, size = clean.fields.shape
    weakest = max(get(symptoms, FIRST_BAND) - clean.usual[FIRST_BAND], 0)
    store(levels, 0, weakest * _strength(clean, symptoms, FIRST_BAND))
    for band in range(1, size // BAND):
        kind = min(FIRST_BAND + band, len(symptoms) - 1)
        beyond = get(symptoms, kind) - 2 * get(levels, 0)
        excess = max(beyond - clean.usual[kind], 0) * _ramp(clean, kind, beyond)
        store(levels, band, max(get(levels, band - 1), get(levels, 0) + HIDDEN_NOISE * excess))
    strength = max(_strength(clean, symptoms, FIRST_BAND), _strength(clean, symptoms, ROUGHNESS))

    for field in range(fields):
        scores = components[field * size : (field + 1) * size]
        variances = clean.variances[field]
        local = _local_noise(scores, variances)
        white = min(max(get(levels, 0), local / LOCAL_NOISE), local * LOCAL_NOISE) * strength
        found, expected, all_removed = full(0), full(0), full(0)
        for k in range(size - 1):
            noise = white + (get(levels, k // BAND) - get(levels, 0))
            weight = variances[k] / ((variances[k] + noise) * (variances[k] + noise))
            found += weight * (get(scores, k) * get(scores, k) - noise)
            expected += weight * variances[k]
        scale = max(found / expected, MIN_SIGNAL)
        for k in range(size):
            noise = white + (get(levels, k // BAND) - get(levels, 0))
            clear = 0.2 * max(get(scores, k) * get(scores, k) - CLEAR_SIGNAL * noise, 0)
            removed = noise / (scale * variances[k] + clear + noise)
            store(noise_parts, k, removed * get(scores, k))
            all_removed += removed
        store(field_weights, field, 1 / (size + 1 - all_removed))
        _multiply(clean.bases[field], noise_parts, scores)

    for i in range(len(values)):
        change, total = full(0), full(0)
        for k in range(clean.slots.shape[1]):
            weight = clean.votes[i, k] * get(field_weights, clean.slots[i, k] // size)
            change += weight * get(components, clean.slots[i, k])
            total += weight
        store(values, i, get(values, i) - change / total)
