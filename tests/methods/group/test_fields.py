import numpy as np
import pytest
from scipy import sparse

from gnn_pl import FieldSearch, InputError, Rows, find_structure
from tests.helpers import blobs, draw_hierarchy


def find(rows, seed=0, **settings):
    return find_structure(FieldSearch(**settings), rows, seed=seed, progress=False)


def fields(structure, count):
    return [np.flatnonzero(row) for row in structure.mask.toarray()[:count]]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_fields_are_the_islands_of_shuffled_columns_and_later_neurons_keep_to_one(form):
    x, islands = draw_hierarchy(3000, [6] * 8)
    rows = Rows.from_arrays(form(x.astype(np.float32)), np.arange(3000) % 2)
    budget = 48 * 6 + 16 * 4 + 64 * 2
    found = fields(find(rows, neurons=64, field_size=6, connections=budget, focus=0), 64)
    assert all(len(field) == 6 and len(set(islands[field])) == 1 for field in found[:48])
    below = np.array([islands[field[0]] for field in found[:48]])
    assert all(len(field) == 4 and len(set(below[field - 48])) == 1 for field in found[48:])


@pytest.mark.parametrize("task", ["classes", "labels", "regression"])
def test_neurons_look_at_relevant_inputs_wherever_those_stand(task):
    rows, order = blobs(3000, inputs=60), np.random.default_rng(0).permutation(60)
    y = {"classes": rows.y, "labels": np.eye(3)[rows.y], "regression": rows.y * 1.0}[task]
    for columns in (np.arange(60), order):
        structure = find(Rows.from_arrays(rows.x[:, columns], y, task), neurons=40, field_size=3)
        readers = structure.mask[:, :60].sum(axis=0)
        assert set(columns[np.argsort(readers)[-3:]]) == {0, 1, 2}


@pytest.mark.parametrize("seed", range(12))
def test_a_budget_is_never_passed_and_every_unit_has_a_source(seed):
    random = np.random.default_rng(seed)
    inputs, neurons, layers = map(int, random.integers([3, 1, 1], [40, 90, 5]))
    budget = 4 * neurons + int(random.integers(2000)) * (seed % 3)
    structure = find(blobs(inputs=inputs), neurons=neurons, layers=layers, connections=budget)
    assert structure.connections <= budget
    assert structure.mask.sum(axis=1).min() >= 1


def test_a_budget_is_used_up_to_less_than_one_source_for_each_neuron():
    assert 3000 - 100 < find(blobs(inputs=80), neurons=100, connections=3000).connections <= 3000


def test_the_seed_alone_fixes_the_result(one_thread_then_two):
    rows = blobs(inputs=40)
    one, two = one_thread_then_two(lambda: find(rows))
    assert (one.mask != two.mask).nnz == 0 < (one.mask != find(rows, seed=1).mask).nnz


def test_constant_columns_give_a_working_structure():
    structure = find(Rows.from_arrays(np.ones((30, 2)), np.arange(30) % 2))
    assert structure.mask.sum(axis=1).min() >= 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layers": 0}, "layers must be a whole number"),
        ({"field_size": 2.5}, "field_size must be a whole number"),
        ({"neurons": 8, "field_size": 4, "connections": 49}, "at least 50"),
    ],
)
def test_impossible_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        find(blobs(), **settings)
