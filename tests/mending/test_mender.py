"""The mender repairs what it has never seen, leaves clean rows alone, and knows no positions."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from gnn_pl import InputError, Mender
from gnn_pl.mending import kernel, plain
from gnn_pl.mending.neighbours import locality_order, nearest_inputs
from tests.mending.images import blobs, fitted, noisy_versions, smooth_images

CLEAN = smooth_images(203, seed=1)
NOISY = noisy_versions(CLEAN)


def error(x, clean=CLEAN):
    return (x.nan_to_num(0) - clean).square().mean()


@pytest.mark.parametrize(
    ("kind", "most_left"),
    [
        ("salt and pepper", 0.02),
        ("gaussian", 0.25),
        ("grey", 0.5),
        ("random values", 0.1),
        ("black lines", 0.1),
        ("gaps", 0.01),
    ],
)
def test_it_removes_most_of_the_squared_error(kind, most_left):
    assert error(fitted()(NOISY[kind])) < most_left * error(NOISY[kind])


def test_a_noisy_background_is_flattened():
    clean = blobs(50, seed=1)
    noisy = noisy_versions(clean)["background"]
    mended = fitted(blobs)(noisy)
    assert error(mended, clean) < 0.15 * error(noisy, clean)
    assert not mended[..., 0, 0].any()


@pytest.mark.parametrize("images", [smooth_images, blobs])
def test_clean_rows_pass_bit_for_bit(images):
    clean = images(400, seed=2)
    assert (fitted(images)(clean) == clean).flatten(1).all(1).float().mean() > 0.94


@pytest.mark.parametrize("images", [smooth_images, blobs])
def test_the_kernel_matches_its_plain_twin_on_any_number_of_threads(images, one_thread_then_two):
    x = torch.cat([*noisy_versions(images(5, seed=3)).values(), images(3, seed=3)]).flatten(1)
    x[0, :3] = torch.tensor([torch.inf, -torch.inf, 1e30])
    clean = fitted(images).clean_model
    first, second = one_thread_then_two(lambda: kernel.mend(x, list(clean)))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    torch.testing.assert_close(first, plain.mend(x, clean), atol=1e-4, rtol=1e-3)
    assert first[0].isfinite().all()
    assert torch.equal(kernel.mend(x[7:8], list(clean))[0], first[0][7:8])


@pytest.mark.parametrize("images", [smooth_images, blobs])
def test_permuting_the_inputs_changes_nothing(images):
    rows, noisy = images(1500).flatten(1), noisy_versions(images(9, seed=1))["gaussian"].flatten(1)
    order = torch.randperm(rows.shape[1])
    permuted = Mender().fit(rows[:, order])(noisy[:, order])
    assert torch.equal(permuted, fitted(images)(noisy)[:, order])


@pytest.mark.parametrize(
    ("scale", "shift"),
    [
        (255, 0),
        (torch.tensor([4.4, 4.0, 3.6])[:, None, None], torch.tensor([[[-2.1]], [[-2]], [[-1.7]]])),
    ],
)
def test_it_works_in_any_units(scale, shift):
    mender, noisy = Mender().fit(smooth_images(1500) * scale + shift), NOISY["salt and pepper"]
    assert error((mender(noisy * scale + shift) - shift) / scale) < 0.02 * error(noisy)


def test_columns_may_each_have_their_own_units():
    scale = 10 ** torch.linspace(-3, 3, 432).view(3, 12, 12)
    mender, noisy = Mender().fit(smooth_images(1500) * scale), NOISY["random values"]
    assert error(mender(noisy * scale) / scale) < 0.2 * error(noisy)


def test_arrays_and_batches_give_the_same_mender():
    x, noisy = smooth_images(1500), NOISY["gaussian"][:4]
    loader = DataLoader(TensorDataset(x, torch.zeros(len(x))), 100)
    for given in (
        x.double().numpy(),
        loader,
        loader.dataset,
        ({"x": rows} for rows in x.split(77)),
    ):
        assert np.array_equal(Mender().fit(given)(noisy.numpy()), fitted()(noisy))


def test_a_sorted_stream_is_sampled_from_end_to_end():
    batches = (torch.rand(1000, 16) + number for number in range(20))
    clean = Mender().fit(batches).clean_model
    assert (clean.origin + clean.span * clean.mean).mean() == pytest.approx(10, abs=0.3)


def test_the_neighbour_search_finds_nearly_all_of_the_exact_neighbours():
    signals = smooth_images(400, side=40).flatten(1).T[torch.randperm(4800)]
    signals = nn.functional.normalize(signals - signals.mean(1, keepdim=True), dim=1)
    signals = signals[locality_order(signals)]
    found, exact = nearest_inputs(signals, 24), (signals @ signals.T).topk(24).indices
    assert (found[:, :, None] == exact[:, None]).any(2).float().mean() > 0.95


def test_it_says_how_much_it_mended_and_what_it_cannot_vouch_for():
    odd = [torch.rand(1, 3, 12, 12), torch.full((1, 3, 12, 12), 0.7), 255 * CLEAN[:1]]
    found = fitted().inspect(torch.cat(odd))
    for reason, words in zip(
        found.unfamiliar, ("pure noise", "no detail", "far from"), strict=True
    ):
        assert words in reason
    for kind, share in (("salt and pepper", 0.3), ("gaps", 0.1)):
        found = fitted().inspect(NOISY[kind])
        assert found.share.mean() == pytest.approx(share, abs=0.06)
        assert (found.unfamiliar != "").mean() < 0.15
    assert fitted().inspect(CLEAN).share.mean() < 0.03


def test_it_goes_in_front_of_a_model_and_into_its_state():
    first = nn.Sequential(fitted(), nn.Flatten(), nn.Linear(432, 2))
    second, x = nn.Sequential(Mender(), nn.Flatten(), nn.Linear(432, 2)), NOISY["gaussian"][:5]
    second.load_state_dict(first.state_dict())
    assert torch.equal(second(x), first(x)) and second(x[:0]).shape == (0, 2)
    torch.testing.assert_close(second.bfloat16()(x.bfloat16()).float(), first(x), atol=0.05, rtol=0)
    first(x := x.clone().requires_grad_())[:, 0].sum().backward()
    torch.testing.assert_close(x.grad[0].flatten(), first[2].weight[0])


def test_torch_export_takes_any_number_of_rows():
    x, rows = NOISY["salt and pepper"], torch.export.Dim("rows")
    program = torch.export.export(fitted(), (x[:3],), dynamic_shapes=[{0: rows}])
    torch.testing.assert_close(program.module()(x[:9]), fitted()(x[:9]), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_onnx_and_torch_compile_give_the_same():
    x = torch.cat([rows[:2] for rows in NOISY.values()])
    torch.onnx.export(fitted().eval(), (x[:3],), "m.onnx", dynamic_shapes=[{0: "rows"}])
    (served,) = onnxruntime.InferenceSession("m.onnx").run(None, {"x": x.numpy()})
    compiled = torch.compile(fitted(), fullgraph=True, backend="aot_eager")(x)
    for found in (torch.from_numpy(served), compiled):
        torch.testing.assert_close(found, fitted()(x), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (torch.rand(99, 20), "at least 100 clean rows, but got 99"),
        (torch.ones(200, 20), "only 0 of these 20"),
        (torch.rand(200, 20).index_fill(0, torch.tensor(7), torch.nan), "input 0 of row 7 is nan"),
        (torch.rand(200), r"shape \(rows, ...\)"),
        ([torch.rand(200, 20), torch.rand(200, 21)], "one has 20 values and another 21"),
        (torch.zeros(1).expand(200, 200_001), "up to 200,000 inputs"),
        (np.full((200, 20), "a"), "arrays of numbers"),
        ([], "got none"),
    ],
)
def test_bad_rows_are_refused_by_cause(x, cause):
    with pytest.raises(InputError, match=cause):
        Mender().fit(x)


def test_a_wrong_width_no_fit_and_a_damaged_state_are_refused():
    with pytest.raises(InputError, match=r"rows of 432 values.*got \(2, 431\)"):
        fitted()(torch.rand(2, 431))
    with pytest.raises(InputError, match="has not been fitted"):
        Mender()(CLEAN)
    state = fitted().state_dict()
    for damage in ({"fields": state["fields"] + 1}, {"bases": state["bases"][1:]}):
        with pytest.raises(InputError, match="damaged"):
            Mender().load_state_dict(state | damage)


def test_a_value_that_one_row_has_is_not_stored():
    menders = []
    for secret in (73129.37, 71000.11):
        x = np.random.default_rng(0).normal(size=(200, 20))
        x[:, 0] = np.where(np.arange(200) == 5, secret, 0)
        menders.append(Mender().fit(x).state_dict())
    torch.testing.assert_close(*menders, atol=0, rtol=0)
