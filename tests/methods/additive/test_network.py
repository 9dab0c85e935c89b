import numpy as np
import onnxruntime
import pytest
import torch
from scipy import sparse

from gnn_pl import (
    BSNN,
    MLP,
    AdditiveNetwork,
    GroupNetwork,
    InteractionSearch,
    RandomSearch,
    Run,
    Structure,
    Task,
    TrainingModule,
    export_onnx,
    find_structure,
    load_model,
)
from gnn_pl.methods.additive.structure import TermStructure
from gnn_pl.nn.adapted import Curves, Link
from tests.helpers import clinic, table_data

OWNERS, FIELDS = np.array([0, 1, 1, 2, 3]), np.array([[[0, 1], [1, 2]], [[0, 1], [2, 3]]])


def test_only_columns_that_share_a_field_interact():
    network = AdditiveNetwork(TermStructure.from_terms(OWNERS, FIELDS, 1)).double()
    hessian = torch.autograd.functional.hessian(
        lambda x: network(x[None]).sum(), torch.randn(5).double()
    )
    together = np.eye(4, dtype=bool)
    for field in FIELDS.reshape(-1, 2):
        together[np.ix_(field, field)] = True
    np.testing.assert_array_equal(hessian != 0, together[OWNERS][:, OWNERS])


def test_sparse_rows_give_what_dense_ones_do():
    network, x = (
        AdditiveNetwork(TermStructure.from_terms(OWNERS, FIELDS, 2)),
        torch.randn(50, 5).relu(),
    )
    network.adapt(x.to_sparse(), np.zeros(50), Task("classes", ("a", "b")))
    torch.nn.init.normal_(network.curves.weight)
    torch.testing.assert_close(network(x.to_sparse()), network(x))


def test_the_control_keeps_the_columns_and_draws_the_fields():
    structure = TermStructure.from_terms(np.arange(30), np.tile(np.arange(3), (2, 4, 1)), 1)
    owners, fields = Structure.from_bytes(structure.shuffled().to_bytes()).terms()
    assert owners.tolist() == list(range(30)) and fields.shape == (2, 4, 3) and fields.max() > 20


def test_curves_are_linear_between_quantiles_and_skip_flags():
    x = torch.stack([torch.arange(145.0) ** 2, torch.arange(145.0) % 2], 1)
    curves = Curves.fit(x, np.arange(2), 1)
    curves.weight.data[:] = torch.tensor([1.0, -2, 3, 0.5])
    at = torch.linspace(-100, 22000, 50)
    knots = [0, 1280, 5120, 11264, 20480]  # The quartiles are 0, 1296, 5184, 11664 and 20736.
    expected = np.interp(at, knots, np.cumsum([-2.5, 2, -4, 6, 1]))
    assert curves.places.tolist() == [0]
    np.testing.assert_allclose(curves(at[None])[0, 0].detach(), expected, atol=1e-4)


def test_the_link_is_a_log_link_up_to_the_largest_target():
    y = np.random.default_rng(0).lognormal(size=(500, 2)) * [1, -1]
    task = Task("regression", ("a", "b")).fitted(y, False)
    link, sums = Link.fit(y, task), torch.tensor([[-9.0], [0], [1], [30], [60], [90]]).repeat(1, 2)
    found = task.decode(link(sums).numpy())[:, 0]
    mean, deviation = y[:, 0].mean(), y[:, 0].std()
    np.testing.assert_allclose(
        found[:3], mean * np.exp(sums[:3, 0].numpy() * deviation / mean), atol=1e-4
    )
    assert found[5] - found[4] == pytest.approx(found[4] - found[3], rel=1e-4)
    assert torch.equal(link(sums)[:, 1], sums[:, 1])


@pytest.mark.parametrize("form", [np.asarray, lambda x: x + 1e9])
def test_the_search_finds_the_columns_that_act(form):
    x = np.random.default_rng(0).normal(size=(1500, 12))
    y = x[:, 1] * (x[:, 7] > 0) + np.abs(x[:, 3]) * (x[:, 10] > 0)
    search = InteractionSearch(members=1, fields=1, field_size=4, trees=30)
    found = find_structure(search, form(x), y, progress=False).terms()[1][0].tolist()
    assert found == [[1, 3, 7, 10]]  # 7 has no effect of its own.


def test_counts_are_one_column():
    x = sparse.random_array((200, 300), density=0.05, rng=0).tocsr()
    found = find_structure(InteractionSearch(trees=2), x, np.arange(200) % 2, progress=False)
    assert AdditiveNetwork(found).direct is not None and found.terms()[1].max() == 0


@pytest.mark.parametrize(
    ("network", "search"),
    [
        (AdditiveNetwork, InteractionSearch(trees=3, fields=2, field_size=2)),
        (GroupNetwork, RandomSearch()),
        (BSNN, None),
        (MLP, None),
    ],
)
def test_an_adapted_ensemble_loads_and_exports_as_it_trained(network, search):
    rows = clinic()
    rows = [rows[0]] + [[*row[:-1], 1.07 ** int(row[1])] for row in rows[1:]]
    run = Run(data=table_data(rows), search=search, ensemble=2, folder="run", progress=False)
    model = run.fit(network, max_epochs=2)
    first, second = model.network.networks
    assert (
        first.link
        and first.curves.weight.any()
        and len(model.held_out.misses[0]) == 2 * len(run.data.val)
    )
    new = dict(zip(rows[0], zip(*rows[1:9], strict=True), strict=True))
    expected, x = model.predict(new), torch.from_numpy(model.encode(new))
    torch.testing.assert_close(model.outputs(new), (first(x) + second(x)).detach() / 2)
    np.testing.assert_array_equal(load_model("run").predict(new), expected)
    assert torch.equal(
        TrainingModule.load_from_checkpoint("run/model.ckpt").eval()(x), model.outputs(new)
    )
    export_onnx(model, "raw.onnx", raw=True)
    session = onnxruntime.InferenceSession("raw.onnx")
    fed = {
        i.name: np.array([float(v or "nan") if "double" in i.type else v for v in new[i.name]])[
            :, None
        ]
        for i in session.get_inputs()
    }
    np.testing.assert_allclose(session.run(["predictions"], fed)[0], expected, rtol=1e-3, atol=1e-2)


def test_a_sparse_batch_has_the_slopes_of_the_dense_one():
    x = torch.randn(200, 5) * (torch.rand(200, 5) < 0.6)
    y = x[:, :1].double().numpy()
    network = AdditiveNetwork(TermStructure.from_terms(np.arange(5), np.array([[[0, 3]]]), 1))
    network.adapt(x, y, Task("regression", ("y",)).fitted(y, False))
    for weight in network.curves.parameters():
        weight.data.normal_()
    entries = x.to_sparse()
    values = entries.values().requires_grad_()
    network(torch.sparse_coo_tensor(entries.indices(), values, x.shape)).sum().backward()
    network(x.requires_grad_()).sum().backward()
    torch.testing.assert_close(values.grad, x.grad[x != 0], atol=1e-4, rtol=1e-4)
