import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import mutual_info_score

from gnn_pl.methods.bsnn.search import binary
from gnn_pl.methods.bsnn.search.expansion import expand
from gnn_pl.methods.bsnn.search.information import (
    conditional_information,
    mutual_information,
    soft_information,
)


def ones(x):
    return sparse.csr_array(x.astype(np.float32))


def draw(rows, columns, seed=0):
    """Columns of every density, with both constants and a duplicate."""
    random = np.random.default_rng(seed)
    x = (
        random.random((rows, columns)) ** 2 + random.random((rows, 1))
        < random.random(columns) * 1.5
    )
    x[:, 0], x[:, 1], x[:, 2] = False, True, x[:, 3]
    return x


def conditional_by_definition(v, x, z):
    parts = [z == state for state in (False, True) if (z == state).any()]
    return sum(part.mean() * mutual_info_score(v[part], x[part]) for part in parts)


@pytest.fixture(params=[0, 10**9], ids=["sparse product", "dense product"])
def either_product(request, monkeypatch):
    monkeypatch.setattr(binary, "_DENSE_SPEED_UP", request.param)
    monkeypatch.setattr(binary, "_BLOCK_VALUES", 500)


def test_products_are_exact(either_product):
    left, right = draw(90, 70), draw(90, 11, seed=1)
    assert np.array_equal(binary.products(ones(left), ones(right)), left.T.astype(int) @ right)


def test_mutual_information_matches_scikit_learn(either_product):
    x = draw(200, 9)
    expected = [[mutual_info_score(a, b) for a in x.T] for b in x.T]
    np.testing.assert_allclose(mutual_information(ones(x)), expected, atol=1e-6)
    some = np.array([1, 4, 8])
    np.testing.assert_allclose(
        mutual_information(ones(x), some), np.array(expected)[some], atol=1e-6
    )
    np.testing.assert_allclose(soft_information(x.T @ (x / 200), x.mean(0)), expected, atol=1e-9)


def test_conditional_information_matches_the_definition(either_product):
    both, parents = draw(150, 14), np.arange(9) % 5
    latents, x = both[:, :5], np.c_[both[:, 5:12], both[:, :2]]
    expected = [
        [conditional_by_definition(v, x[:, j], latents[:, parents[j]]) for j in range(9)]
        for v in latents.T
    ]
    found = conditional_information(ones(x), ones(latents), parents)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert not found[parents, np.arange(9)].any()


def test_expansion_takes_children_first_and_then_the_most_informative():
    both, parents = draw(300, 20)[:, 4:], np.array([0] * 7 + [1] * 2 + [2] * 4)
    latents, x = both[:, :3], both[:, 3:]
    block = expand(ones(x), ones(latents), parents, sources=5).toarray()
    assert block[parents, np.arange(13)].all()
    assert block.sum(1).tolist() == [7, 5, 5]
    scores = [
        conditional_by_definition(latents[:, 1], x[:, j], latents[:, parents[j]]) for j in range(13)
    ]
    assert set(np.flatnonzero(block[1])) == {7, 8, *np.argsort(scores)[-3:]}


def test_counts_become_present_and_numbers_above_the_mean(either_product):
    x = np.tile([[0, 0.1, -5], [1, 0.1, -1], [8, 0.1, -1]], (100, 1))
    assert binary.binarize(x).toarray()[-3:].tolist() == [[0, 0, 0], [0, 0, 1], [1, 0, 1]]
    assert binary.binarize(sparse.csr_array(x)).toarray()[:3, 0].tolist() == [0, 1, 1]
