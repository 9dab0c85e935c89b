"""Exact inference in a latent tree, compiled. Tiles of rows make each step vectorised."""

import numpy as np
from numba import prange

from gnn_pl.kernels.compiling import kernel, parallel_kernel

Array = np.ndarray
# `above`, `order`, `links` and `parents` as in `LatentTree`. Then the odds that each latent gets
# from leaves that are all off, and the factor on them from each leaf that is on.
Model = tuple[Array, Array, Array, Array, Array, Array]
_TILE = 32
_PARTS = 32  # A fixed number of partial sums makes the result independent of the thread count.
_MAX_ODDS = 1e100  # Odds are clipped to this, so that their products cannot overflow.


@parallel_kernel
def expected_counts(starts: Array, columns: Array, model: Model) -> tuple[Array, Array, Array]:
    """Sum P(latent on), P(latent and parent on) and P(leaf and parent on) over CSR rows."""
    rows, above, parents = len(starts) - 1, model[0], model[3]
    on, with_parent = np.zeros((_PARTS, len(above))), np.zeros((_PARTS, len(above)))
    with_leaf = np.zeros((_PARTS, len(parents)))
    for part in prange(_PARTS):
        posterior, joint = np.empty((len(above) + 1, _TILE)), np.empty((len(above), _TILE))
        for top in range(part * _TILE, rows, _PARTS * _TILE):
            tile = starts[top : top + _TILE + 1]
            _infer(tile, columns, model, posterior, joint)
            _add_rows(posterior, len(tile) - 1, on[part])
            _add_rows(joint, len(tile) - 1, with_parent[part])
            for lane in range(len(tile) - 1):
                for k in range(tile[lane], tile[lane + 1]):
                    with_leaf[part, columns[k]] += posterior[parents[columns[k]], lane]
    return on.sum(axis=0), with_parent.sum(axis=0), with_leaf.sum(axis=0)


@parallel_kernel
def states(starts: Array, columns: Array, model: Model) -> Array:
    """Find the latents that are more probably on than off, as `(rows, latents)` of booleans."""
    rows, latents = len(starts) - 1, len(model[0])
    result = np.empty((rows, latents), np.bool_)
    for part in prange(_PARTS):
        posterior, joint = np.empty((latents + 1, _TILE)), np.empty((latents, _TILE))
        for top in range(part * _TILE, rows, _PARTS * _TILE):
            tile = starts[top : top + _TILE + 1]
            _infer(tile, columns, model, posterior, joint)
            for latent in range(latents):
                for lane in range(len(tile) - 1):
                    result[top + lane, latent] = posterior[latent, lane] > 0.5
    return result


@kernel
def _infer(starts: Array, columns: Array, model: Model, values: Array, joint: Array) -> None:
    """Fill `values` with P(latent on), and `joint` with P(latent and its parent on)."""
    above, order, links, parents, absent, present = model
    for latent in range(len(above)):
        for lane in range(_TILE):
            values[latent, lane] = absent[latent]
    for lane in range(len(starts) - 1):
        for k in range(starts[lane], starts[lane + 1]):
            values[parents[columns[k]], lane] *= present[columns[k]]
    for step in range(len(order) - 1, -1, -1):
        latent = order[step]
        _send_up(values[latent], joint[latent], values[above[latent]], links[latent])
    for lane in range(_TILE):
        values[-1, lane] = 0
    for latent in order:
        _send_down(values[latent], joint[latent], values[above[latent]])


@kernel
def _send_up(own: Array, if_on: Array, parent: Array, link: Array) -> None:
    """Send the odds in `own` to the parent, and store P(on | evidence below, parent off or on)."""
    off, on = link[0], link[1]
    for lane in range(len(own)):
        odds = min(own[lane], _MAX_ODDS)
        given_off, given_on = 1 - off + off * odds, 1 - on + on * odds
        inverse = 1 / (given_off * given_on)
        own[lane] = off * odds * given_on * inverse
        if_on[lane] = on * odds * given_off * inverse
        updated = parent[lane] * (given_on * given_on * inverse)
        parent[lane] = max(min(updated, _MAX_ODDS), 1 / _MAX_ODDS)


@kernel
def _send_down(own: Array, if_on: Array, parent: Array) -> None:
    for lane in range(len(own)):
        both = parent[lane] * if_on[lane]
        own[lane], if_on[lane] = both + (1 - parent[lane]) * own[lane], both


@kernel
def _add_rows(values: Array, lanes: int, sums: Array) -> None:
    for latent in range(len(sums)):
        total, row = 0.0, values[latent]
        for lane in range(lanes):
            total += row[lane]
        sums[latent] += total
