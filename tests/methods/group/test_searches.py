import numpy as np
import pytest

from gnn_pl import (
    BPSO,
    MSBPSO,
    DenseSearch,
    GradientSearch,
    InputError,
    RandomSearch,
    Rows,
    find_structure,
)
from gnn_pl.data.datasets.builtin import Toy
from gnn_pl.data.datasets.mnist import Mnist
from tests.helpers import blobs

LEARNED = [BPSO, MSBPSO, GradientSearch]


def find(search, rows, seed=0):
    return find_structure(search, rows, seed=seed, progress=False)


@pytest.mark.parametrize("kind", LEARNED)
@pytest.mark.parametrize(("inputs", "neurons"), [(8, 5), (70, 67), (130, 1)])
def test_the_reported_j_is_that_of_the_returned_mask(kind, inputs, neurons):
    search = kind(neurons=neurons, generations=60, density_penalty=0.5)
    found = find(search, blobs(inputs=inputs)).findings
    # The history comes from the search's own arithmetic, the objective from torch in float64.
    assert found["history"][-1] == pytest.approx(found["objective"], abs=1e-5)


@pytest.mark.parametrize("kind", LEARNED)
@pytest.mark.parametrize("task", ["classes", "labels", "regression"])
def test_a_search_beats_both_controls(kind, task):
    rows = blobs(inputs=20)
    y = {"classes": rows.y, "labels": np.eye(3)[rows.y], "regression": rows.x[:, 0]}[task]
    rows = Rows.from_arrays(rows.x, y, task)
    controls = [find(c(neurons=8), rows).findings["objective"] for c in (DenseSearch, RandomSearch)]
    found = find(kind(neurons=8, generations=200), rows)
    assert found.findings["objective"] > max(controls) + 0.02


@pytest.mark.parametrize("kind", LEARNED)
def test_on_the_toy_set_the_third_attribute_gets_least_and_no_density_is_lost(kind):
    data = Toy()
    data.setup()
    structure = find(kind(generations=300), data.train)
    density = structure.findings["density"]
    assert (density[:, 2] < density[:, :2].min(axis=1)).all()
    np.testing.assert_allclose(density.sum(axis=1), 1, atol=1e-6)
    assert structure.mask.sum(axis=1).min() >= 1  # So every neuron has a path from an input.


@pytest.mark.parametrize("kind", LEARNED)
def test_the_seed_alone_fixes_the_result(kind, one_thread_then_two):
    search, rows = kind(neurons=12, generations=30), blobs()
    one, two = one_thread_then_two(lambda: find(search, rows))
    assert (one.mask != two.mask).nnz == 0
    assert (one.mask != find(search, rows, seed=1).mask).nnz > 0


def test_particles_start_as_independent_coin_tosses():
    search = BPSO(neurons=60, generations=1)
    search.start(blobs(inputs=200), seed=0)
    search.step(0)
    bits = search.position[:, search.allowed()]
    assert bits.mean() == pytest.approx(0.5, abs=0.005)
    assert np.abs(np.corrcoef(bits) - np.eye(20)).max() < 0.04
    assert not search.position[:, ~search.allowed()].any()


def test_stages_double_the_cells_up_to_any_number_of_neurons():
    search = MSBPSO(neurons=100, generations=10)
    search.start(blobs(), seed=0)
    assert search.cells_by_stage() == [7, 13, 25, 50, 100]
    assert search.stage_starts == (2, 4, 6, 8)


def test_a_split_gives_both_halves_their_cells_connections():
    search = MSBPSO(neurons=8, generations=10, stages=2)
    search.start(blobs(), seed=0)
    search.step(0)
    before = search.best.copy()
    search.split()
    for half in (0, 1):
        assert np.array_equal(search.best[:, half:8:2, :8], before[:, :4, :8])
        assert np.array_equal(search.best[:, 8:, 8 + half :: 2], before[:, 4:, 8:])
    assert not search.best[:, ~search.allowed()].any()


@pytest.mark.parametrize("kind", [GradientSearch, RandomSearch])
@pytest.mark.parametrize("budget", [13, 60, 179])
def test_a_budget_is_met_exactly(kind, budget):
    search = kind(neurons=10, connections=budget)
    search.generations = 10
    assert find(search, blobs()).connections == budget


def test_the_dense_control_is_fully_wired():
    assert find(DenseSearch(neurons=10), blobs()).connections == 13 * 8 + 45 + 30


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MSBPSO(neurons=0), "neurons must be a whole number of at least 1, but is 0"),
        (lambda: MSBPSO(generations=1.5), "generations must be a whole number"),
        (lambda: MSBPSO(density_penalty=-1), "density_penalty must be a number of at least 0"),
        (lambda: MSBPSO(bins=257), "at most 256"),
        (lambda: BPSO(max_velocity=40), "from 0 to 10"),
        (lambda: MSBPSO(neurons=5_000_000), r"needs about .* GB .* Lower search.neurons"),
        (lambda: RandomSearch(neurons=10, connections=180), r"from 13 .* to 179 \(fully wired\)"),
    ],
)
def test_impossible_settings_are_named(make, message):
    with pytest.raises(InputError, match=message):
        find(make(), blobs())


def test_j_on_mnist(real_data):
    data = Mnist(data_dir=real_data("mnist"))
    data.setup()
    assert find(DenseSearch(), data.train).findings["objective"] == pytest.approx(0.518, abs=0.002)
    assert find(GradientSearch(generations=200), data.train).findings["objective"] > 0.65
