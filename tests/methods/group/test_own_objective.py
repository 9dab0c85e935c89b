from functools import partial

import numpy as np
import pytest

from gnn_pl import BPSO, MSBPSO, GradientSearch, InputError, find_structure
from gnn_pl.methods.group.kernels.swarm import thin
from tests.helpers import blobs


def find(search, **options):
    return find_structure(search, blobs(), progress=False, **options)


@pytest.mark.parametrize("kind", [MSBPSO, partial(GradientSearch, connections=20)])
def test_a_search_climbs_the_users_objective(kind):
    for column in (2, 5):  # The cache must not take one for the other.
        search = kind(neurons=4, generations=40, objective=lambda m, d, r, c=column: m[:, c].sum())
        found = find(search, cache_dir="cache")
        assert found.mask.toarray()[:, column].all() and found.findings["objective"] == 7


def test_an_objective_must_give_a_number():
    with pytest.raises(InputError, match="objective's result must be a number"):
        find(BPSO(neurons=2, objective=lambda mask, density, relevance: density))


@pytest.mark.parametrize("kind", [BPSO, MSBPSO])
def test_the_swarm_keeps_to_its_budget(kind):
    found = find(kind(neurons=16, generations=100, connections=40))
    assert found.connections <= 40 and found.mask.sum(1).all()
    history = found.findings["history"]
    assert history[-1] > history[0] and history[-1] == pytest.approx(found.findings["objective"])


def test_thinning_is_exact_and_even():
    masks = np.ones((2000, 3, 8), np.uint8)
    for key, mask in enumerate(masks):
        thin(mask, counts := np.full(3, 8, np.int32), 6, key)
        assert counts.tolist() == mask.sum(1).tolist() and counts.sum() == 6 and counts.all()
    np.testing.assert_allclose(masks.mean(0), 0.25, atol=0.04)
