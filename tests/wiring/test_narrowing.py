"""Narrowing: exact where units are redundant, and refused where it would change the function."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel

from gnn_pl import InputError, accept_wiring, wire
from gnn_pl.wiring import copies, forms
from gnn_pl.wiring.layer_types import input_rows, matrix_of, output_rows
from gnn_pl.wiring.least_squares import rank_units


def narrowed(model, batches, **settings):
    return wire(model, batches, **{"search": "units", "progress": False} | settings)


def with_repeated_units(layer, distinct):
    """Each unit becomes a positive multiple of one of the first few."""
    places, factors = torch.arange(len(layer.bias)) % distinct, 0.5 + torch.rand(len(layer.bias))
    layer.bias.data = layer.bias.data[places] * factors
    layer.weight.data = layer.weight.data[places] * factors.view(-1, *[1] * (layer.weight.ndim - 1))
    return layer


def mlp(first=5, second=15):
    hidden = (
        with_repeated_units(nn.Linear(12, 40), first),
        with_repeated_units(nn.Linear(40, 40), second),
    )
    return nn.Sequential(hidden[0], nn.ReLU(), hidden[1], nn.ReLU(), nn.Linear(40, 6))


def relative_error(first, second):
    return float(((first - second).norm() / (second - second.mean(0)).norm()).detach())


def test_units_that_others_stand_in_for_go_without_loss():
    model, x = mlp(8, 8), torch.randn(9, 200, 12)
    dense = copy.deepcopy(model)
    summary = narrowed(model, x, density=0.2, evenly=True)
    assert [tuple(model[i].weight.shape) for i in (0, 2, 4)] == [(8, 12), (8, 8), (6, 8)]
    assert (model[2].in_features, model[2].out_features) == (8, 8)
    assert relative_error(model(x[0]), dense(x[0])) < 0.06
    assert summary.parameters == (40 * 13 + 40 * 41 + 6 * 41, 8 * 13 + 8 * 9 + 6 * 9)
    assert summary.bytes.after == 4 * summary.parameters.after and summary.seconds.after > 0
    before, after = dense(x[-1]), model(x[-1])
    assert summary.error == pytest.approx(
        ((after - before).norm() / before.norm()).item(), rel=1e-3
    )
    assert summary.agreement == pytest.approx((before.argmax(1) == after.argmax(1)).float().mean())


def test_one_budget_goes_where_the_units_differ():
    class Branches(nn.Module):
        def __init__(self):
            super().__init__()
            self.parts = nn.ModuleList(
                nn.Sequential(
                    with_repeated_units(nn.Linear(12, 40), n), nn.ReLU(), nn.Linear(40, 6)
                )
                for n in (3, 13)
            )

        def forward(self, x):
            return self.parts[0](x) + self.parts[1](x)

    narrowed(model := Branches(), torch.randn(9, 200, 12), density=0.2)
    assert [part[0].out_features for part in model.parts] == [3, 13]


def test_the_ranking_has_the_errors_of_least_squares():
    x, weights = (
        torch.randn(300, 12).double() @ torch.randn(12, 12).double(),
        torch.randn(3, 12).double(),
    )
    ranking = rank_units(x.T @ x, weights, block=2)
    for gone in range(1, 6):
        kept = x.view(300, 6, 2)[:, ranking.order[gone:]].flatten(1)
        residual = np.linalg.lstsq(kept, x @ weights.T, rcond=None)[1].sum()
        assert ranking.errors[:gone].sum() == pytest.approx(residual)


@pytest.mark.parametrize(
    "settings",
    [
        {"kernel_size": 3, "padding": 1, "stride": 2},
        {"kernel_size": (2, 3), "padding": "same", "dilation": (1, 2)},
        {"kernel_size": 3, "padding": (2, 1), "padding_mode": "reflect"},
    ],
)
def test_a_convolution_is_a_matrix_on_its_patches(settings):
    layer, x = nn.Conv2d(3, 4, bias=False, **settings), torch.randn(2, 3, 7, 8)
    outputs = output_rows(layer, y := layer(x))
    index = torch.unravel_index(torch.arange(outputs[..., 0].numel()), outputs.shape[:-1])
    torch.testing.assert_close(input_rows(layer, x, y, index) @ matrix_of(layer).T, outputs[index])


def convolutional():
    return nn.Sequential(
        *(with_repeated_units(nn.Conv2d(3, 16, 3, padding=1), 4), nn.BatchNorm2d(16), nn.ReLU()),
        *(with_repeated_units(nn.Conv2d(16, 16, 3, stride=2), 4), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(16 * 9, 5)),
    )


def test_channels_go_with_their_norms_and_load_again():
    model, x = convolutional().eval(), torch.randn(9, 100, 3, 8, 8)
    dense = copy.deepcopy(model)
    narrowed(model, x, density=0.25, evenly=True)
    assert (model[0].out_channels, model[1].num_features, model[6].in_features) == (4, 4, 36)
    assert relative_error(model(x[0]), dense(x[0])) < 0.1
    (fresh := accept_wiring(convolutional().eval())).load_state_dict(model.state_dict())
    assert torch.equal(fresh(x[0]), model(x[0])) and repr(fresh) == repr(model)


def test_a_depthwise_convolution_follows_its_channels():
    model = nn.Sequential(nn.Conv2d(3, 12, 1), nn.Conv2d(12, 12, 3, groups=12), nn.Conv2d(12, 2, 1))
    narrowed(model, x := torch.randn(4, 16, 3, 6, 6), density=0.5)
    assert model[1].groups == 6 and model(x[0]).shape == (16, 2, 4, 4)


def test_torchs_own_transformer_and_a_second_round():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 64, batch_first=True), 2)
    for density, units in ((0.5, 64), (0.5, 64), (0.25, 32)):
        narrowed(model, x := torch.randn(4, 8, 9, 16), density=density)
        assert sum(block.linear1.out_features for block in model.layers) == units
    assert model.training
    with torch.no_grad():
        assert model.eval()(x[0]).shape == (8, 9, 16)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.last = (nn.Linear(12, 12) for _ in range(3))

    def forward(self, x):
        return self.last((hidden := self.first(x)) + self.second(hidden))


def between(middle):
    return lambda: nn.Sequential(nn.Linear(12, 40), middle, nn.Linear(40, 3))


@pytest.mark.parametrize(
    ("build", "settings", "shape", "cause"),
    [
        (Residual, {"layers": "first"}, (4, 50), "reach both .* residual path"),
        (Residual, {}, (4, 50), "No layer of this model can be narrowed"),
        (between(nn.LayerNorm(40)), {"layers": "0"}, (4, 50), "cannot be narrowed safely"),
        (between(nn.Softmax(1)), {"layers": ["0", "2"]}, (4, 50), "computes something else"),
        (mlp, {"layers": "*.ffn"}, (4, 50), "names nothing"),
        (mlp, {}, (1, 50), "at least two batches"),
        (mlp, {}, (0, 50), "no batch"),
        (mlp, {}, (3, 2), "saw 4 rows, which are too few"),
        (mlp, {"step": lambda batch: None}, (4, 50), "never called the model"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_the_model_as_it_was(build, settings, shape, cause):
    model = build()
    before, text = copy.deepcopy(model.state_dict()), repr(model)
    with pytest.raises(InputError, match=cause):
        narrowed(model, torch.randn(*shape, 12), **settings)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert repr(model) == text and model.training


def test_an_interruption_midway_leaves_the_model_as_it_was():
    model, calls = mlp(), []
    before = copy.deepcopy(model.state_dict())

    def step(batch):
        calls.append(model[0].out_features)
        if len(calls) > 20 and calls[-1] < 40:
            raise KeyboardInterrupt
        return model(batch)

    with pytest.raises(KeyboardInterrupt):
        narrowed(model, torch.randn(9, 50, 12), step=step)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert all(weight.grad is None for weight in model.parameters())


def test_a_later_block_makes_up_for_errors_on_the_residual_path():
    class Blocks(nn.Module):
        """The second block can pass on any linear function of its input, and the first cannot."""

        def __init__(self):
            super().__init__()
            self.first, self.second = (
                nn.Sequential(nn.Linear(4, n), nn.Linear(n, 4)) for n in (4, 8)
            )

        def forward(self, x):
            x = x + nn.functional.dropout(self.first(x), training=self.training)
            return self.second(x) + x

    dense, x = Blocks().eval(), torch.randn(9, 200, 4)
    narrowed(model := copy.deepcopy(dense), x, density=0.5, evenly=True)
    assert relative_error(model.first(x[0]), dense.first(x[0])) > 0.1
    assert relative_error(model(x[0]), dense(x[0])) < 0.05


def test_every_output_counts():
    class TwoHeads(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = mlp(8, 8), mlp(8, 8)

        def forward(self, x):
            return 100 * self.first(x), self.second(x)

    model, x = TwoHeads(), torch.randn(9, 200, 12)
    before = model(x[-1])
    summary = narrowed(model, x, density=0.1)
    errors = [(a - b).norm() / b.norm() for a, b in zip(model(x[-1]), before, strict=True)]
    assert summary.error == pytest.approx(max(errors).item(), rel=1e-3)
    assert min(model.first[2].out_features, model.second[2].out_features) > 1


def test_the_summary_ignores_dropout_and_cached_weights():
    model, x = nn.Sequential(mlp(), nn.Dropout(0.5)), torch.randn(9, 200, 12)
    assert narrowed(model, x, density=1).error == 0 and model.training
    model = nn.Sequential(nn.Linear(12, 40), nn.ReLU(), nn.Linear(40, 1))
    with torch.autocast("cpu"):
        before = model(x[-1]).float()
        summary = narrowed(model, x, density=0.1)
        error = (model(x[-1]) - before).norm() / before.norm()
    assert summary.error == pytest.approx(error.item(), rel=0.05) and summary.error > 0.02
    assert summary.agreement is None


def test_a_model_narrowed_under_inference_mode_still_trains():
    model = nn.Sequential(nn.Embedding(9, 12), mlp())
    with torch.inference_mode():
        narrowed(model, torch.randint(9, (9, 50)), density=0.5)
    model(torch.arange(9)).sum().backward()
    assert model[1][0].weight.grad.any()


def test_a_stack_with_padding_and_a_frozen_block_is_narrowed():
    stack = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 32, batch_first=True), 2)
    stack.layers[0].requires_grad_(False)
    padding = torch.arange(10) >= torch.randint(4, 11, (16, 1))
    batches = [{"src": x, "src_key_padding_mask": padding} for x in torch.randn(5, 16, 10, 8)]
    narrowed(stack, batches, layers=["layers.1.linear1"], density=0.25)
    assert [block.linear1.out_features for block in stack.layers] == [32, 8]


def test_units_that_the_code_splits_in_two_are_refused():
    class Halves(nn.Module):
        def forward(self, x):
            return x.view(len(x), 2, -1).relu().flatten(1)

    model = nn.Sequential(nn.Linear(12, 64), Halves(), nn.Linear(64, 3))
    with pytest.raises(InputError, match="cannot be narrowed safely"):
        narrowed(model, torch.randn(9, 50, 12), layers=["0"], density=0.3)


def test_enough_batches_are_read_for_a_head_that_sees_one_row_of_each_image():
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 200), nn.ReLU(), nn.Linear(200, 3)
    model = nn.Sequential(nn.Conv2d(1, 8, 1), nn.ReLU(), *head)
    narrowed(model, torch.randn(20, 8, 1, 32, 32), density=0.5, evenly=True)
    assert model[4].out_features == 100


@pytest.mark.parametrize("search", ["units", "refit"])
def test_a_teacher_stays_dense(search):
    model, x = nn.ModuleDict({"student": mlp(2, 2)}), torch.randn(9, 200, 12)
    model["teacher"] = copy.deepcopy(model.student).requires_grad_(False)
    before = model.teacher(x)

    def distil(batch):
        return (model.student(batch) - 2 * model.teacher(batch)).square().mean()

    narrowed(model, x, layers=["*.2"], density=0.1, search=search, step=distil)
    assert model.student[2].weight.numel() == 160 and torch.equal(model.teacher(x), before)


@pytest.mark.parametrize(
    ("batches", "cause"),
    [({"input": torch.ones(9, 12)}, "one dictionary"), ([{"x": torch.ones(9, 12)}] * 2, "step=")],
)
def test_batches_of_another_form_say_what_is_wanted(batches, cause):
    with pytest.raises(InputError, match=cause):
        narrowed(mlp(), batches)


@pytest.mark.parametrize("search", ["units", "refit"])
def test_an_average_is_reshaped_only_when_its_source_has_changed_form(search, monkeypatch):
    model, x = nn.ModuleDict({"body": mlp()}), torch.randn(9, 200, 12)
    model["average"], loads = AveragedModel(model.body), []

    def set_states(module, states):
        for name, state in states.items():
            loads.append(module.get_submodule(name).weight.shape != state["weight"].shape)
        forms.set_states(module, states)

    def step(batch):
        model.average.update_parameters(model.body)  # It fails if the shapes differ.
        return model.body(batch)

    monkeypatch.setattr(copies, "set_states", set_states)
    layers = ["body.0", "body.2"]
    summary = narrowed(model, x, layers=layers, density=0.2, search=search, step=step)
    during_the_search = loads[:-2]  # The last two give the average its final weights.
    assert during_the_search and all(during_the_search) and "average.module" in summary.layers
    torch.testing.assert_close(model.average.module[0].state_dict(), model.body[0].state_dict())
