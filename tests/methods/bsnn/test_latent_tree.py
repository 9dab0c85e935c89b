from itertools import product

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree

from gnn_pl.methods.bsnn.search.islands import Islands, find_islands
from gnn_pl.methods.bsnn.search.latent_tree import LatentTree, posterior_moments, spanning_tree


def random_tree(seed, latents=5):
    random = np.random.default_rng(seed)
    order, above = random.permutation(latents), np.full(latents, latents)
    for i in range(1, latents):
        above[order[i]] = order[random.integers(i)]
    links, leaves = (random.uniform(0.02, 0.98, (n, 2)) for n in (latents, 3 * latents))
    return LatentTree(above, order, links, np.arange(3 * latents) % latents, leaves)


def enumerate_states(tree, x):
    """Every joint state of the latents, and `(rows, states)` of its probability with each row."""
    states = np.array(list(product((0, 1), repeat=len(tree.above))))
    parent_states = np.c_[states, np.zeros(len(states), int)][:, tree.above]
    on = tree.links[np.arange(len(tree.above)), parent_states]
    leaf_on = tree.leaves[np.arange(len(tree.parents)), states[:, tree.parents]]
    likelihood = np.where(x[:, None], leaf_on, 1 - leaf_on).prod(2)
    return states, parent_states, likelihood * np.where(states, on, 1 - on).prod(1)


def sample(tree, rows):
    random, states = np.random.default_rng(0), np.zeros((rows, len(tree.above) + 1), int)
    for latent in tree.order:
        states[:, latent] = random.random(rows) < tree.links[latent, states[:, tree.above[latent]]]
    on = tree.leaves[np.arange(len(tree.parents)), states[:, tree.parents]]
    return random.random(on.shape) < on


def ones(x):
    return sparse.csr_array(x.astype(np.float32))


@pytest.mark.parametrize(("seed", "rows"), [(0, 1), (1, 32), (2, 33), (3, 1100)])
def test_inference_matches_enumeration(seed, rows):
    tree = random_tree(seed)
    x = sample(tree, rows)
    states, parent_states, joint = enumerate_states(tree, x)
    posterior = joint / joint.sum(1, keepdims=True)
    marginals = posterior @ states
    on, with_parent, with_leaf = tree.expected_counts(ones(x))
    np.testing.assert_allclose(on, marginals.sum(0))
    np.testing.assert_allclose(with_parent, (posterior @ (states * parent_states)).sum(0))
    np.testing.assert_allclose(with_leaf, (marginals[:, tree.parents] * x).sum(0))
    assert np.array_equal(tree.complete(ones(x)).toarray(), marginals > 0.5)


def test_em_raises_the_likelihood_at_every_step():
    x, tree, likelihoods = sample(random_tree(0), 2000), random_tree(1), []
    for _ in range(6):
        likelihoods.append(np.log(enumerate_states(tree, x)[2].sum(1)).sum())
        tree.refine(ones(x), steps=1)
    assert (np.diff(likelihoods) > 0).all()


def test_a_known_tree_is_recovered_with_its_probabilities():
    truth = random_tree(3, latents=7)
    truth.links[:], truth.leaves[:] = (0.15, 0.8), (0.05, 0.85)
    x = ones(sample(truth, 20_000))
    tree = LatentTree.link(find_islands(x, 3), x)
    tree.refine(x, steps=50)
    name = np.r_[tree.parents[:7], 7]

    def edges(pairs):
        return {frozenset(pair) for pair in pairs if 7 not in pair}

    assert edges(enumerate(tree.above)) == edges(zip(name[:7], name[truth.above], strict=True))
    np.testing.assert_allclose(tree.leaves, truth.leaves, atol=0.02)


def test_posterior_moments_match_bayes_rule():
    tree = random_tree(0)
    x, priors = sample(tree, 200), tree.links[:, 0]
    likelihood = np.where(x[..., None], tree.leaves, 1 - tree.leaves).reshape(200, 3, 5, 2).prod(1)
    weighted = likelihood * np.c_[1 - priors, priors]
    posterior = weighted[..., 1] / weighted.sum(2)
    both, means = posterior_moments(Islands(tree.parents, priors, tree.leaves), ones(x))
    np.testing.assert_allclose(both, posterior.T @ posterior / 200)
    np.testing.assert_allclose(means, posterior.mean(0))


def test_the_spanning_tree_matches_scipy():
    weights = np.random.default_rng(0).random((30, 30))
    weights += weights.T
    above, order = spanning_tree(weights)
    assert weights[order[1:], above[order[1:]]].sum() == pytest.approx(
        -minimum_spanning_tree(-weights).sum()
    )


def test_overwhelming_evidence_does_not_overflow():
    sure = np.tile([1e-7, 1 - 1e-7], (3000, 1))
    tree = LatentTree(
        np.r_[200, np.zeros(199, int)], np.arange(200), sure[:200], np.arange(3000) % 200, sure
    )
    on, *_ = tree.expected_counts(ones(np.array([[True], [False]]).repeat(3000, axis=1)))
    np.testing.assert_allclose(on, 1)
