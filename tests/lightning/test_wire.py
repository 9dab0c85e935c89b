import sys

import lightning
import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from lightning.pytorch.cli import LightningCLI
from torch import nn
from torch.optim.swa_utils import AveragedModel
from torchmetrics import SumMetric

from gnn_pl import MSBPSO, FieldSearch, InputError, Rewire, SparseLinear, Wire, load_model
from gnn_pl.wiring.searches import WatchedLayer, snip, synflow
from tests.helpers import ROOT, run_process
from tests.lightning.own_module import KIND, QUIET, Batch, Own, fit, loader, module_class, rows

BOTH = ["body.0", "body.2"]


@pytest.mark.parametrize("search", ["fields", "psa", "snip", "synflow", "magnitude", "random"])
def test_each_search_keeps_the_density_and_trains(search):
    module = fit(Wire(BOTH, 0.125, search), max_epochs=6)
    assert [len(module.body[i].weight) for i in (0, 2)] == [192, 64]
    assert all(module.body[i].mask.any(1).all() for i in (0, 2))
    assert module.losses[-1] < 0.6 * module.losses[0]
    if search in ("fields", "psa"):
        # At random, the commonest kind among a unit's six sources would have 2.3 of them.
        assert np.mean([KIND[row].bincount().max() for row in module.body[0].mask]) > 4


def test_fields_leave_out_inputs_that_do_not_bear_on_the_loss():
    def noisy(x, y):
        return torch.where(KIND > 3, torch.randn_like(x), x), y

    mask = fit(Wire("body.0", 0.125, FieldSearch(jitter=0)), data=loader(noisy)).body[0].mask
    assert mask[:, KIND > 3].sum() < 0.1 * mask.sum()


@pytest.mark.parametrize(
    ("package", "pack"), [(lightning, Batch), (pl, lambda x, y: {"x": x, "y": y})]
)
def test_packages_and_batches_make_no_difference(package, pack):
    usual, other = fit(Wire(BOTH)), fit(Wire(BOTH), package=package, data=loader(pack))
    torch.testing.assert_close(usual.state_dict(), other.state_dict(), atol=0, rtol=0)


def test_watching_leaves_no_trace():
    plain, wired = (fit(*c, data=loader(shuffle=True)) for c in ([], [Wire(BOTH, density=1)]))
    assert wired.losses == pytest.approx(plain.losses, rel=1e-3)
    assert wired.body[3].num_batches_tracked == 4


def test_metrics_hooks_lambdas_and_lists_of_weights_stay_the_modules_own():
    class Busy(Own):
        def __init__(self):
            super().__init__()
            self.count, self.seen, self.kept = SumMetric(), torch.zeros(()), {}
            self.weights, self.step = (
                list(self.parameters()),
                lambda b: Own.training_step(self, b, 0),
            )
            self.body[0].register_forward_hook(lambda _, __, y: self.kept.update(h=y.clone()))

        def training_step(self, batch, index):
            self.count.update(len(batch[1]))
            self.seen += len(batch[1])
            return self.step(batch) + 0.01 * self.kept["h"].abs().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.weights, 0.02)

    module = fit(Wire(BOTH, 0.2), module=fit(module=Busy()))
    assert module.count.compute() == module.seen == 128 * len(module.losses) == 1024
    assert list(map(id, module.weights)) == list(map(id, module.parameters()))


@pytest.mark.parametrize("held_by", ["ema", "swa", "module"])
def test_an_average_of_the_weights_follows_the_wiring(held_by):
    class Averaging(Own):
        def __init__(self):
            super().__init__()
            self.average = AveragedModel(self.body, use_buffers=True)

        def on_train_batch_start(self, *_):
            self.average.update_parameters(self.body)

    module, others = {
        "ema": (Own(), [pl.callbacks.EMAWeightAveraging(decay=0.8)]),
        "swa": (Own(), [pl.callbacks.StochasticWeightAveraging(0.02, 2)]),
        "module": (Averaging(), []),
    }[held_by]
    fit(*others, Wire(BOTH, 0.2), Rewire(every=5), module=module, max_epochs=8)
    module.trainer.save_checkpoint("last.ckpt")
    loaded, (x, y) = type(module).load_from_checkpoint("last.ckpt").eval(), rows()
    averaged = getattr(loaded, "average", loaded)
    assert torch.equal(getattr(averaged, "module", loaded.body)[0].mask, module.body[0].mask)
    assert (averaged(x).argmax(1) == y).float().mean() > 0.8


def test_what_cannot_be_watched_says_why():
    fit().trainer.save_checkpoint("dense.ckpt")
    with pytest.raises(InputError, match="is dense in"):
        fit(Wire(BOTH), path="dense.ckpt", max_epochs=2)
    with pytest.raises(InputError, match="no batch"):
        fit(Wire(BOTH), limit_train_batches=0)


def test_a_search_of_ones_own_sees_the_inputs_and_the_errors():
    seen = []
    torch.manual_seed(0)
    reference, (x, y) = Own(), rows()
    for part in zip(x.split(128), y.split(128), strict=True):
        nn.functional.cross_entropy(reference(part[0]), part[1]).backward()
    module = fit(Wire("body.0", search=lambda layer: seen.append(layer) or torch.eye(32, 48) > 0))
    assert torch.equal(module.body[0].mask, torch.eye(32, 48) > 0)
    np.testing.assert_array_equal(seen[0].inputs, x)
    gradient, weight = reference.body[0].weight.grad, reference.body[0].weight.detach()
    np.testing.assert_allclose(snip(seen)[0], (gradient * weight).abs(), atol=1e-6)


def test_synflow_keeps_the_strongest_whole_paths():
    weights = np.array([[9, 1], [1, 5]], "f4"), np.array([[0.01, 2]], "f4")
    layers = [WatchedLayer("", w, w, w, n, None) for w, n in zip(weights, (2, 1), strict=True)]
    assert [m.tolist() for m in synflow(layers)] == [[[1, 0], [0, 1]], [[0, 1]]]


def test_resuming_and_loading():
    def callbacks(search="fields"):
        return Wire(BOTH, 0.2, search), Rewire(every=3)

    saving = pl.callbacks.ModelCheckpoint(".", "{epoch}", save_top_k=-1)
    whole = fit(*callbacks(), saving, max_epochs=4, enable_checkpointing=True)
    resumed = fit(*callbacks(pytest.fail), path="epoch=0.ckpt", max_epochs=4)
    loaded = Own.load_from_checkpoint("epoch=3.ckpt")
    for other in (resumed, loaded):
        torch.testing.assert_close(other.state_dict(), whole.state_dict(), atol=0, rtol=0)
    assert torch.equal(loaded.eval()(rows()[0]), whole.eval()(rows()[0]))
    assert not torch.equal(
        Own.load_from_checkpoint("epoch=0.ckpt").body[0].mask, whole.body[0].mask
    )


@pytest.mark.parametrize("precision", ["bf16-mixed", "64-true"])
def test_other_precisions(precision):
    module = fit(Wire(BOTH, 0.2), Rewire(every=2), precision=precision, max_epochs=6)
    assert module.losses[-1] < 0.6 * module.losses[0]


def test_layers_and_data_from_setup_with_manual_optimisation():
    class Data(pl.LightningDataModule):
        setups = 0

        def setup(self, stage):
            Data.setups += 1

        def train_dataloader(self):
            return loader(lambda x, y: (x[:, :24], x[:, 24:], y))

        def on_after_batch_transfer(self, batch, index):
            return torch.cat(batch[:2], 1), batch[2]

    class Late(Own):
        def setup(self, stage):
            self.automatic_optimization, self.body[0] = False, nn.Linear(48, 32)

        def configure_callbacks(self):
            return Wire("body.[02]", 0.25)

        def training_step(self, batch, index):
            self.optimizers().zero_grad()
            self.manual_backward(super().training_step(batch, index))
            self.optimizers().step()

    module = fit(module=Late(), data=Data())
    assert (len(module.body[0].weight), len(module.losses), Data.setups) == (384, 4, 1)


def changed(**parts):
    module = Own()
    for name, part in parts.items():
        setattr(module, name, part(module))
    return module


def tied(module):
    (other := nn.Linear(48, 32)).weight = module.body[0].weight
    return other


@pytest.mark.parametrize(
    ("wire", "parts", "message"),
    [
        (Wire("body.1"), {}, '"body.1" is a ReLU, and must be a Linear'),
        (Wire("bdy.2"), {}, 'names nothing.*Did you mean "body.2"'),
        (Wire("spare"), {"spare": lambda _: nn.Linear(40, 4)}, '"spare" was never called'),
        (Wire("body.0"), {"other": tied}, 'tied to those of "other"'),
        (Wire("a"), {"a": lambda _: nn.utils.spectral_norm(nn.Linear(40, 4))}, "is computed"),
        (Wire("body.4", 0.01), {}, "no source. It has 16 inputs"),
        (Wire("body.0", search=lambda _: np.eye(32, 48, 20) > 0), {}, "unit 28 with no source"),
        (Wire("body.0", search=lambda _: np.eye(3)), {}, r"must return \(32, 48\)"),
        (Rewire(), {}, "must be a SparseLinear. This module has none"),
    ],
)
def test_refusals_come_before_any_training(wire, parts, message):
    module = changed(**parts)
    with pytest.raises(InputError, match=message):
        fit(wire, module=module)
    assert not module.losses and type(module.body[0]) is nn.Linear


def test_bad_settings():
    for settings in ({"search": "field"}, {"search": MSBPSO()}, {"density": 0}, {"layers": []}):
        with pytest.raises(InputError, match=next(iter(settings))):
            Wire(**{"layers": BOTH} | settings)


def test_a_layer_with_two_names_stays_one():
    module = fit(Wire("alias", 0.2), module=changed(alias=lambda module: module.body[0]))
    assert module.alias is module.body[0] and isinstance(module.alias, SparseLinear)


def test_rewiring_grows_the_steepest_and_carries_the_optimisers_state():
    class Note(pl.Callback):
        def on_train_batch_end(self, trainer, module, *_):
            layer = module.body[0]
            moment = trainer.optimizers[0].state[layer.weight]["exp_avg"]
            self.found = layer.mask, layer.dense_weight().T, layer._scatter(moment).T

    torch.manual_seed(0)
    dense, (x, y) = Own(), rows()
    mask = (torch.rand(32, 48) < 0.2) | torch.eye(32, 48).bool()
    dense.body[0].weight.data *= mask
    module = Own()
    module.load_state_dict(dense.state_dict())
    module.body[0] = SparseLinear.from_linear(dense.body[0], mask)
    nn.functional.cross_entropy(dense(x[:128]), y[:128]).backward()
    before, after = Note(), Note()
    after.on_train_batch_end = lambda *a: Note.on_train_batch_end(after, *a) or sys.exit()
    with pytest.raises(SystemExit):
        fit(before, Rewire(every=1, fraction=0.1), after, module=module, max_epochs=1000)
    grown, stayed = after.found[0] & ~mask, after.found[0] & mask
    slopes = dense.body[0].weight.grad.abs()
    assert grown.sum() == (mask & ~stayed).sum() == int(0.1 * mask.sum() - 1e-3)
    assert slopes[grown].min() >= slopes[~mask & ~grown].max()
    assert before.found[1][mask & ~stayed].abs().max() <= before.found[1][stayed].abs().min()
    for old, new in zip(before.found[1:], after.found[1:], strict=True):
        assert torch.equal(old * stayed, new)


def test_from_lightnings_own_command(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train"])
    line = "--trainer.callbacks+=gnn_pl.Wire --trainer.callbacks.layers=[body.0] "
    line += "--trainer.callbacks.search=snip --trainer.callbacks+=gnn_pl.Rewire "
    line += "--trainer.max_steps=1"
    made = LightningCLI(
        module_class(lightning),
        args=line.split(),
        run=False,
        trainer_defaults=QUIET,
        save_config_callback=None,
    )
    made.trainer.fit(made.model, loader())
    assert len(made.model.body[0].weight) == 77


def test_from_our_command(cli):
    metrics = cli("model=mlp callbacks=rewire callbacks.rewire.every=5 trainer.max_epochs=3")
    assert metrics["connections"] == 0.05 * (64 * 500 + 500 * 300) + 300 * 10
    assert isinstance(load_model("run").network.layers[1], SparseLinear)


@pytest.mark.slow
def test_all_ranks_have_one_wiring_which_a_sharded_optimiser_does_not_change():
    for name in ("adam", "zero"):
        run_process([sys.executable, ROOT / "tests/lightning/own_module.py", name])
    for other in ("adam1.pt", "zero0.pt", "zero1.pt"):
        torch.testing.assert_close(torch.load("adam0.pt"), torch.load(other), atol=0, rtol=0)
