import numpy as np
import pytest
from scipy import ndimage

from gnn_pl import BundleSearch, InputError, Rows, Structure, find_structure
from gnn_pl.methods.bundles.sizes import count, default_connections, default_field, plan_layers

SIDE = 16


def find(x, y, task="classes", **settings):
    return find_structure(BundleSearch(**settings), Rows.from_arrays(x, y, task), progress=False)


def clouds(rows=1500):
    """Smooth images, and the class of each: whether it is bright as a whole."""
    x = np.random.default_rng(0).normal(size=(rows, SIDE, SIDE))
    x = ndimage.gaussian_filter(x, (0, 1.5, 1.5), mode="wrap").reshape(rows, -1)
    return x.astype(np.float32), (x.mean(1) > 0).astype(int)


def widths(fields):
    """The greatest distance along an axis within each field. The images wrap around."""
    places = np.stack(np.divmod(fields, SIDE))
    gaps = np.abs(places[..., None] - places[..., None, :])
    return np.minimum(gaps, SIDE - gaps).max((0, 2, 3))


def test_fields_are_patches_wherever_the_pixels_are_stored():
    (x, y), order = clouds(), np.random.default_rng(1).permutation(SIDE**2)
    found = find(x[:, order], y)
    fields = order[found.layers()[0].fields]
    assert widths(fields).max() <= 3
    assert len(np.unique(fields)) > 0.97 * SIDE**2
    assert found.neurons == find(x, y).neurons
    assert np.median(widths(order[found.shuffled().layers()[0].fields])) >= 7


def test_inputs_of_noise_get_no_fields():
    x, y = clouds()
    x = np.hstack([np.random.default_rng(1).normal(size=(len(x), 300)), np.ones((len(x), 9)), x])
    assert find(x, y).layers()[0].fields.min() >= 309
    blind = find(x, y, relevance=False).layers()[0].fields
    assert (blind < 300).mean() > 0.3
    assert not ((blind >= 300) & (blind < 309)).any()


@pytest.mark.parametrize("task", ["regression", "labels"])
def test_other_tasks_with_gaps_and_a_u_shape(task):
    x = np.random.default_rng(0).normal(size=(2000, 30))
    y = np.stack([x[:, 3], np.abs(x[:, 20])], 1)
    y = (y > 0.7).astype(float) if task == "labels" else y
    y[::7, 0] = np.nan
    assert np.unique(find(x, y, task).layers()[0].fields).tolist() == [3, 20]


@pytest.mark.parametrize("inputs", [1, 2, 9, 64, 784, 3072, 12_288, 49_152])
@pytest.mark.parametrize("outputs", [1, 10, 200])
def test_sizes_fill_the_budget_and_never_pass_it(inputs, outputs):
    for budget in (20_000, default_connections(inputs), 9_000_000):
        layers = plan_layers(inputs, outputs, budget, default_field(inputs))
        assert 0.85 * budget < count(layers, outputs) <= budget


def test_more_inputs_get_more_layers():
    depths = [
        len(plan_layers(n, 10, default_connections(n), default_field(n))) for n in (64, 12_288)
    ]
    assert depths == [2, 3]


@pytest.mark.parametrize("shape", [(3, 1), (10, 2), (12, 40), (200, 13)])
def test_tiny_and_constant_data_get_a_structure_that_saves(shape):
    for x in (np.random.default_rng(0).random(shape), np.ones(shape)):
        found = find(x, np.arange(len(x)) % 2, connections=2000)
        found.save("found.npz")
        assert Structure.load("found.npz").to_bytes() == found.to_bytes()
        assert found.shuffled().connections == found.connections <= 2000


def test_too_few_connections_are_refused_with_the_least():
    with pytest.raises(InputError, match=r"at least \d+ for this data"):
        find(*clouds(100), connections=5)
