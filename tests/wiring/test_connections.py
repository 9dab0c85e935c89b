"""The default search suits the weights that it finds."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gnn_pl import InputError, SparseLinear, wire
from gnn_pl.wiring.initialization import looks_trained
from gnn_pl.wiring.least_squares import sparse_fit
from tests.lightning.own_module import rows

X, Y = rows(2048)


def network():
    return nn.Sequential(
        nn.Linear(48, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 4)
    )


def trained():
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for x, y in list(zip(X.split(64), Y.split(64), strict=True)) * 3:
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    return model


@pytest.mark.parametrize("density", [0.5, 0.1])
def test_on_trained_weights_the_default_keeps_the_function_best(density):
    dense = trained()
    found = {
        search: wire(
            copy.deepcopy(dense), X.split(128), ["0", "2"], density, search, progress=False
        )
        for search in (None, "magnitude", "random")
    }
    assert found[None].search == "refit" and found[None].agreement > 0.9
    assert found[None].error < 0.5 * min(found["magnitude"].error, found["random"].error)
    assert found[None].layers["0"] == f"{round(density * 3072):,} of 3,072 connections"


def test_on_fresh_weights_it_is_fields_also_after_a_trained_body():
    assert wire(network(), X.split(128), "0", progress=False).search == "fields"
    model = nn.Sequential(trained()[:2], nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 4))
    assert wire(model, X.split(128), ["0.0", "1"], progress=False).search == "refit and fields"


@pytest.mark.parametrize("shape", [(16, 12), (64, 48), (4, 300), (700, 200)])
def test_the_usual_initialisations_count_as_fresh(shape):
    init = nn.init
    for draw in (
        init.normal_,
        init.xavier_uniform_,
        init.trunc_normal_,
        init.orthogonal_,
        init.zeros_,
    ):
        assert not any(looks_trained(draw(torch.empty(shape))) for _ in range(10))


def test_a_sparse_matrix_is_recovered_from_correlated_inputs():
    weights = (torch.rand(20, 48) < 0.15) * (1 + torch.rand(20, 48))
    weights[:, 0] = 1
    noisy, allowed = weights + 0.01 * torch.randn(20, 48), torch.ones(20, 48, dtype=torch.bool)
    mask, fitted = sparse_fit(X.T.cov(), noisy, int(weights.count_nonzero()), allowed)
    assert torch.equal(mask, weights != 0)
    torch.testing.assert_close(fitted, weights, atol=0.1, rtol=0)


@pytest.mark.parametrize("search", ["refit", "magnitude", "fields", "random"])
def test_a_second_round_only_removes_connections(search):
    wire(model := trained(), X.split(128), "0", 0.5, search, progress=False)
    first = model[0].mask
    wire(model, X.split(128), "0", 0.25, search, progress=False)
    assert model[0].mask.sum() == 768 and not (model[0].mask & ~first).any()


def test_a_search_that_needs_the_loss_gets_it_from_the_step():
    model, batches = network(), list(zip(X.split(128), Y.split(128), strict=True))
    with pytest.raises(InputError, match="Give a step that returns a loss"):
        wire(model, batches, "0", search="snip")
    summary = wire(
        model, batches, "0", search="snip", step=lambda b: F.cross_entropy(model(b[0]), b[1])
    )
    assert summary.parameters.before - summary.parameters.after == 3072 - 307


@pytest.mark.parametrize("has_mask", [True, False])
def test_a_search_sees_no_padding(has_mask):
    model, seen = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 8)), []
    ids = torch.randint(1, 9, (4, 5, 12)) * (torch.arange(12) < 3)
    batches = [{"ids": each} | ({"attention_mask": each > 0} if has_mask else {}) for each in ids]

    def step(batch):
        return (model(batch["ids"]) * (batch["ids"] > 0)[..., None]).square().mean()

    wire(model, batches, "1", 0.5, lambda layer: seen.append(layer) or layer.weight, step=step)
    assert torch.equal(torch.from_numpy(seen[0].inputs), model[0](ids[:3, :, :3].flatten()))


@torch.no_grad()
def test_one_weight_changed_behind_autograds_back_is_used():
    layer, x = SparseLinear(torch.rand(300, 300) < 0.05), torch.ones(1, 300)
    before = layer(x).sum()
    layer.weight.data[5] += 100
    assert layer(x).sum() - before == pytest.approx(100, abs=0.01)
