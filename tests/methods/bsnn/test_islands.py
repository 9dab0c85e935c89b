"""Progressive EM and the BIC test, against enumeration of every state."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from scipy import sparse

from gnn_pl.methods.bsnn.search import progressive
from gnn_pl.methods.bsnn.search.islands import Patterns, find_islands, two_latent_gain
from gnn_pl.methods.bsnn.search.progressive import A, B, W, X, Y, Z
from tests.helpers import draw_hierarchy

TRUTH = np.array([[0.3, 0.3], [0.1, 0.8], [0.85, 0.2], [0.2, 0.7], [0.05, 0.9], [0.1, 0.75]])


def joint(model):
    """P(y, z, a, b, w, x)."""
    p = np.stack([1 - model, model], axis=-1)
    return np.einsum("y,ya,yb,yz,zw,zx->yzabwx", p[Y, 0], *p[[A, B, Z, W, X]])


def islands_of(x, delta=3, **settings):
    return find_islands(sparse.csr_array(x.astype(np.float32)), delta, **settings).parents


def partition(labels):
    return {frozenset(np.flatnonzero(labels == label)) for label in set(labels)}


def test_expected_counts_match_enumeration():
    counts = np.random.default_rng(0).integers(0, 9, (2, 2, 2, 2)).astype(float)
    posterior = joint(TRUTH) / joint(TRUTH).sum((0, 1)) * counts
    found = np.empty((6, 2, 2))
    progressive.expected_counts(counts, TRUTH, found)
    for variable, axes in {A: "ya", B: "yb", Z: "yz", W: "zw", X: "zx"}.items():
        np.testing.assert_allclose(found[variable], np.einsum(f"yzabwx->{axes}", posterior))
    np.testing.assert_allclose(found[Y, 0], np.einsum("yzabwx->y", posterior))


def test_each_fit_recovers_the_model_that_made_its_counts():
    counts = 1e7 * joint(TRUTH).sum((0, 1))
    x_given_y = (1 - TRUTH[Z]) * TRUTH[X, 0] + TRUTH[Z] * TRUTH[X, 1]
    seeds = progressive.fit_seeds(np.stack([counts.sum(2), np.zeros((2, 2, 2))], axis=2))
    np.testing.assert_allclose(seeds[[Y, A, B, X]], [*TRUTH[[Y, A, B]], x_given_y], atol=0.005)
    np.testing.assert_allclose(progressive.fit_one_latent(counts, seeds)[X], x_given_y, atol=0.005)
    np.testing.assert_allclose(progressive.fit_two_latents(counts, seeds), TRUTH, atol=0.01)


def test_patterns_are_counted_exactly_also_after_clearing():
    x = np.random.default_rng(0).random((500, 16)) < 0.2
    patterns = Patterns(sparse.csc_array(x))
    for members in (list(range(16)), [9, 2, 5]):
        patterns.clear()
        for member in members:
            patterns.add(member)
        expected = Counter(x[:, members] @ 2 ** np.arange(len(members)))
        assert {p: patterns.counts[p] for p in patterns.seen} == expected
    assert patterns.table(w=3, x=2)[1, 0, 0, 1] == (x[:, 9] & ~x[:, 2] & x[:, 5]).sum()


def test_the_gain_is_the_difference_of_the_two_log_likelihoods():
    random = np.random.default_rng(0)
    x, leaves, w = random.random((80, 6)) < 0.4, random.uniform(0.1, 0.9, (6, 2)), 3
    patterns = Patterns(sparse.csc_array(x))
    for member in range(6):
        patterns.add(member)

    def bernoulli(on, state):
        return np.where(state, on, 1 - on)

    one = two = 0
    for y, z in product((0, 1), repeat=2):
        prior = bernoulli(TRUTH[Y, 0], y) * bernoulli(TRUTH[Z, y], z)
        moved = leaves[:, y].copy()
        moved[[w, 5]] = TRUTH[[W, X], z]
        one += prior * bernoulli(leaves[:, y], x).prod(1)
        two += prior * bernoulli(moved, x).prod(1)
    found = two_latent_gain(patterns.seen, patterns.counts, leaves[:5], leaves[5], TRUTH, w)
    assert found == pytest.approx(np.log(two / one).sum())


@pytest.mark.parametrize("per_top", [None, 4])
@pytest.mark.parametrize("seed", range(3))
def test_forty_clear_islands_are_recovered_exactly(seed, per_top):
    sizes = np.random.default_rng(seed).integers(3, 16, 40)
    x, truth = draw_hierarchy(10_000, sizes, per_top, seed)
    assert partition(islands_of(x)) == partition(truth)


def test_delta_and_the_cap_decide_when_an_island_closes():
    x, _ = draw_hierarchy(2000, [6, 6])
    assert np.bincount(islands_of(x)).tolist() == [6, 6]
    assert np.bincount(islands_of(x, delta=1e9)).tolist() == [12]
    assert np.bincount(islands_of(x, most=3)).tolist() == [3] * 4
