import numpy as np
import pytest
import torch
from scipy import sparse

from gnn_pl import Rows
from gnn_pl.methods.group.search import bins as binning
from gnn_pl.methods.group.search.objective import connecting_density, objective
from gnn_pl.methods.group.search.relevance import measure_relevance
from tests.helpers import blobs, random_mask


def density_forwards(mask, inputs):
    """Equation 5 as written: each unit takes the mean of its sources' densities."""
    densities = list(np.eye(inputs))
    for row in mask:
        sources = [densities[j] for j in np.flatnonzero(row)]
        densities.append(np.mean(sources, axis=0) if sources else np.zeros(inputs))
    return np.array(densities[mask.shape[1] :])


def relevance_by_row(x, targets):
    """Equations 6 and 7, one row at a time, scaled to unit length. `x` holds bin numbers."""
    result = np.zeros((len(x), targets.shape[1], x.shape[1]))
    for row, i, j in np.ndindex(result.shape):
        known = ~np.isnan(targets[:, i])
        same_x, same_y = x[known, j] == x[row, j], targets[known, i] == targets[row, i]
        if 0 < (joint := np.mean(same_x & same_y)) < 1:
            result[row, i, j] = max(
                np.log(joint / same_x.mean() / same_y.mean()) / -np.log(joint), 0
            )
    return result / np.linalg.norm(result, axis=(1, 2), keepdims=True).clip(min=1e-12)


def bin_numbers(rows, bins):
    return np.concatenate([block for _, block in binning.binned_inputs(rows, bins)]).T


def test_the_papers_figure_2():
    # The output reads four inputs and a neuron, which reads the first two of them.
    mask = torch.tensor([[1.0, 1, 0, 0, 0], [1, 1, 1, 1, 1]])
    assert connecting_density(mask, 4)[0].tolist() == pytest.approx([0.3, 0.3, 0.2, 0.2])


@pytest.mark.parametrize("seed", range(6))
def test_density_matches_the_definition(seed):
    mask = random_mask(6, 9, 3, density=0.1 + 0.15 * seed, seed=seed)
    found = connecting_density(torch.tensor(mask, dtype=torch.float64), 6)
    np.testing.assert_allclose(found, density_forwards(mask, 6), atol=1e-12)


def test_relevance_of_classes_matches_the_definition(monkeypatch):
    monkeypatch.setattr(binning, "_BLOCK_VALUES", 1)  # Several blocks of columns.
    rows = blobs(rows=70, inputs=19)
    exact = relevance_by_row(bin_numbers(rows, 4), np.eye(3)[rows.y])
    found = measure_relevance(rows, 4)
    np.testing.assert_allclose(
        found.means, [exact[rows.y == c].mean(0) for c in range(3)], atol=1e-6
    )
    np.testing.assert_allclose(found.shares, np.bincount(rows.y) / 70)


def test_many_classes_share_their_means_and_keep_the_overall_one(monkeypatch):
    rows = blobs(rows=70, inputs=9, classes=7)
    apart = measure_relevance(rows, 4)
    monkeypatch.setattr("gnn_pl.methods.group.search.relevance._MAX_CLASS_GROUPS", 3)
    pooled = measure_relevance(rows, 4)
    np.testing.assert_allclose(
        pooled.means, [apart.means[i::3].mean(0) for i in range(3)], atol=1e-6
    )
    np.testing.assert_allclose(pooled.overall, apart.overall, atol=1e-6)


@pytest.mark.parametrize("task", ["labels", "regression"])
def test_relevance_leaves_missing_targets_out(task):
    random = np.random.default_rng(0)
    x = random.normal(size=(90, 5))
    y = x[:, :2] + random.normal(size=(90, 2))
    y = (y > 0).astype(float) if task == "labels" else y
    y[random.random(y.shape) < 0.3] = np.nan
    rows, codes = Rows.from_arrays(x, y, task), y.copy()
    if task == "regression":
        for column in codes.T:
            column[~np.isnan(column)] = binning.quantile_bins(column[~np.isnan(column)], 8)
    exact = relevance_by_row(bin_numbers(rows, 3), codes)
    np.testing.assert_allclose(measure_relevance(rows, 3).overall, exact.mean(0), atol=1e-6)


def test_sparse_counts_are_present_or_absent():
    random = np.random.default_rng(0)
    x, y = random.poisson(0.4, (80, 6)), np.arange(80) % 2
    found = measure_relevance(Rows.from_arrays(sparse.csr_array(x), y), 2)
    np.testing.assert_allclose(
        found.overall, relevance_by_row(x > 0, np.eye(2)[y]).mean(0), atol=1e-6
    )


def test_a_constant_column_has_no_relevance():
    rows = blobs()
    rows.x[:, 5] = 7
    assert not measure_relevance(rows, 8).means[..., 5].any()


def test_j_from_class_means_is_close_to_the_mean_over_rows():
    rows, mask = blobs(rows=150), random_mask(8, 6, 3)
    density = density_forwards(mask, 8)
    by_row = relevance_by_row(bin_numbers(rows, 4), np.eye(3)[rows.y])
    cosines = (by_row * density).sum((1, 2)) / np.linalg.norm(density)
    exact = np.exp(cosines - 1).mean() - 0.5 * (density**2).sum()
    found = objective(torch.from_numpy(density), measure_relevance(rows, 4), 0.5)
    assert float(found) == pytest.approx(exact, abs=2e-3)
