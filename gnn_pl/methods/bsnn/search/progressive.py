"""Progressive EM: fitting only what is new in an island, on a table of 16 counts.

One small model serves every fit. The seeds a and b are children of the island's latent Y, and w
and x of a second latent Z below Y. With Z a copy of Y, it is the one-latent model.

A model is a `(6, 2)` array: the probability that each variable is on, given its parent's state.
Counts are indexed `[a, b, w, x]`. Initial values follow from the counts, so no fit is random.
"""

import numpy as np

from gnn_pl.kernels.compiling import serial_kernel

Array = np.ndarray
Y, A, B, Z, W, X = range(6)
_TOLERANCE = 1e-4  # Relative to each probability, since those of rare words are tiny.
_MAX_STEPS = 300


@serial_kernel
def fit_seeds(counts: Array) -> Array:
    """Fit an island's first latent to its members a, b and x. All counts must have w = 0."""
    model, total = np.zeros((6, 2)), counts.sum()
    on = np.array([counts[1].sum(), counts[:, 1].sum(), counts[:, :, :, 1].sum()])
    with_a = np.array([on[0], counts[1, 1].sum(), counts[1, :, :, 1].sum()])
    model[Y, 0] = model[Y, 1] = (on[0] + 1) / (total + 2)
    model[Z, 1] = 1
    # Y starts as a blurred copy of a.
    for i, variable in enumerate((A, B, X)):
        mean = (on[i] + 1) / (total + 2)
        model[variable, 0] = 0.2 * mean + 0.8 * (on[i] - with_a[i] + 1) / (total - on[0] + 2)
        model[variable, 1] = 0.2 * mean + 0.8 * (with_a[i] + 1) / (on[0] + 2)
    _converge(counts, model, np.array([Y, A, B, X]))
    return model


@serial_kernel
def fit_one_latent(counts: Array, seeds: Array) -> Array:
    """Fit x as a child of Y, with the seeds' model fixed, and ignoring w."""
    model, without_w = seeds.copy(), np.zeros_like(counts)
    for a, b, w, x in np.ndindex(2, 2, 2, 2):
        without_w[a, b, 0, x] += counts[a, b, w, x]
    model[X, 0] = model[X, 1] = (counts[:, :, :, 1].sum() + 1) / (counts.sum() + 2)
    _converge(without_w, model, np.array([X]))
    return model


@serial_kernel
def fit_two_latents(counts: Array, seeds: Array) -> Array:
    """Fit w and x as children of a new latent below Y, with the seeds' model fixed."""
    model, total = seeds.copy(), counts.sum()
    w, x, both = counts[:, :, 1].sum(), counts[:, :, :, 1].sum(), counts[:, :, 1, 1].sum()
    # Z starts as a blurred copy of w.
    mean_w, mean_x = (w + 1) / (total + 2), (x + 1) / (total + 2)
    model[Z, 0] = model[Z, 1] = mean_w
    model[W, 0], model[W, 1] = 0.2 * mean_w, 0.2 * mean_w + 0.8
    model[X, 0] = 0.2 * mean_x + 0.8 * (x - both + 1) / (total - w + 2)
    model[X, 1] = 0.2 * mean_x + 0.8 * (both + 1) / (w + 2)
    _converge(counts, model, np.array([Z, W, X]))
    return model


@serial_kernel
def bernoulli(on: float, state: int) -> float:
    """Return the probability of `state`, for a variable that is 1 with probability `on`."""
    return on if state else 1 - on


@serial_kernel
def _converge(counts: Array, model: Array, free: Array) -> None:
    expected = np.empty((6, 2, 2))
    for _ in range(_MAX_STEPS):
        expected_counts(counts, model, expected)
        change = 0.0
        for variable in free:
            for parent in range(2):
                off, on = expected[variable, parent, 0], expected[variable, parent, 1]
                new = (on + 1) / (on + off + 2)
                change = max(change, abs(new - model[variable, parent]) / min(new, 1 - new))
                model[variable, parent] = new
        if change < _TOLERANCE:
            return


@serial_kernel
def expected_counts(counts: Array, model: Array, expected: Array) -> None:
    """Fill `expected[variable, parent's state, own state]`. Y, the root, has equal rows."""
    expected.fill(0)
    for a, b, w, x in np.ndindex(2, 2, 2, 2):
        if counts[a, b, w, x] == 0:
            continue
        y0 = (1 - model[Y, 0]) * bernoulli(model[A, 0], a) * bernoulli(model[B, 0], b)
        y1 = model[Y, 0] * bernoulli(model[A, 1], a) * bernoulli(model[B, 1], b)
        z0 = bernoulli(model[W, 0], w) * bernoulli(model[X, 0], x)
        z1 = bernoulli(model[W, 1], w) * bernoulli(model[X, 1], x)
        joint = (
            (y0 * (1 - model[Z, 0]) * z0, y0 * model[Z, 0] * z1),
            (y1 * (1 - model[Z, 1]) * z0, y1 * model[Z, 1] * z1),
        )
        scale = counts[a, b, w, x] / (joint[0][0] + joint[0][1] + joint[1][0] + joint[1][1])
        for state in range(2):
            of_y = scale * (joint[state][0] + joint[state][1])
            of_z = scale * (joint[0][state] + joint[1][state])
            expected[Y, 0, state] += of_y
            expected[Y, 1, state] += of_y
            expected[A, state, a] += of_y
            expected[B, state, b] += of_y
            expected[Z, state, 0] += scale * joint[state][0]
            expected[Z, state, 1] += scale * joint[state][1]
            expected[W, state, w] += of_z
            expected[X, state, x] += of_z
