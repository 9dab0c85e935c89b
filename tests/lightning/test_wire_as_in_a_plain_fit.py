"""What works in a plain fit works with `Wire`, and watching changes nothing."""

import copy
import sys
from pathlib import Path

import lightning
import pytest
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from gnn_pl import EDPM, InputError, Rewire, SparseLinear, Wire
from tests.helpers import FIXTURES, ROOT, run_process
from tests.lightning.own_module import Grouped, Own, Simple, fit, loader, rows

BOTH = ["body.0", "body.2"]


@pytest.mark.parametrize("kind", ["generator", "data set", "hook"])
def test_a_loader_that_is_read_once_loses_no_row(kind):
    stream = (batch for batch in loader())

    class Once(IterableDataset):
        def __iter__(self):
            return stream

    class Data(pl.LightningDataModule):
        def train_dataloader(self):
            return stream

    data = {"generator": stream, "data set": DataLoader(Once(), None), "hook": Data()}[kind]
    once, usual = (fit(Wire(BOTH, 0.2, rows=256), data=each) for each in (data, loader()))
    assert len(once.losses) == 4 and once.losses == usual.losses


def test_an_optimiser_and_a_schedule_from_init_stay_untouched():
    class Early(Own):
        def __init__(self):
            super().__init__()
            self.solver = torch.optim.SGD(self.parameters(), 0.1)
            self.plan = torch.optim.lr_scheduler.ExponentialLR(self.solver, 0.5)

        def configure_optimizers(self):
            return [self.solver], [{"scheduler": self.plan, "interval": "step"}]

    assert fit(Wire(BOTH, 0.2), module=Early()).solver.param_groups[0]["lr"] == 0.1 / 2**4


def test_the_step_runs_in_the_real_trainer_and_hooks_run_once():
    class Curious(Simple):
        def __init__(self):
            super().__init__()
            self.files, self.order = {"log": Path("log").open("w")}, list(self.body)  # noqa: SIM115

        def configure_model(self):
            self.files["log"].write("configured ")

        def on_train_start(self):
            self.files["log"].write("started")

        def training_step(self, batch):
            assert self.trainer.gradient_clip_val == 0.5 and self.trainer.checkpoint_callback
            return self.all_gather(self.order[0](input=batch[0]), sync_grads=True).square().mean()

    module = fit(Wire("body.0"), module=Curious(), gradient_clip_val=0.5, enable_checkpointing=True)
    module.files["log"].close()
    assert Path("log").read_text() == "configured started"
    assert isinstance(module.order[0], SparseLinear)


def test_decay_that_goes_by_dimensions_reaches_wired_layers():
    module = fit(Wire(BOTH, 0.2), module=Grouped())
    decayed = module.trainer.optimizers[0].param_groups[0]["params"]
    assert list(map(id, decayed)) == [id(module.body[i].weight) for i in (0, 2, 4)]


def test_a_checkpoint_of_release_0_2_resumes_as_it_did():
    stored = FIXTURES / "v2" / "wire"
    module = fit(Wire(BOTH, 0.5), module=Grouped(), path=stored / "epoch=0.ckpt", max_epochs=2)
    then = Grouped.load_from_checkpoint(stored / "epoch=1.ckpt")
    torch.testing.assert_close(module.state_dict(), then.state_dict(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("layers", [["body.0"], ["body.0", "slow.0"]])
@pytest.mark.parametrize("frozen", [True, False])
def test_a_hand_made_average_keeps_the_same_wiring(layers, frozen):
    class Averaged(Simple):
        def __init__(self):
            super().__init__()
            self.slow = copy.deepcopy(self.body).requires_grad_(not frozen)

        def training_step(self, batch):
            with torch.no_grad():
                for old, new in zip(self.slow.parameters(), self.body.parameters(), strict=True):
                    old.lerp_(new, 0.5)
                self.slow(batch[0])
            return super().training_step(batch)

    module = fit(Wire(layers, 0.2), Rewire(every=2), module=Averaged(), max_epochs=3)
    assert torch.equal(module.slow[0].mask, module.body[0].mask)
    torch.testing.assert_close(module.slow[0].weight, module.body[0].weight, atol=0.1, rtol=0)


def test_a_subclass_keeps_its_own_tensors_or_is_refused():
    class Gated(nn.Linear):
        def __init__(self):
            super().__init__(48, 32)
            self.gate = nn.Parameter(torch.ones(3))

    class Clever(nn.Linear):
        def advice(self):
            return "none"

    (module := Own()).body[0] = Gated()
    assert "body.0.gate" in fit(Wire("body.0"), module=module).state_dict()
    (module := Own()).body[0] = Clever(48, 32)
    with pytest.raises(InputError, match=r'"body\.0" is a Clever, whose advice'):
        fit(Wire("body.0"), module=module)
    with pytest.raises(InputError, match="ModelPruning"):
        fit(Wire("body.0"), pl.callbacks.ModelPruning("l1_unstructured"))


def test_a_narrowed_module_resumes_and_loads():
    saving = pl.callbacks.ModelCheckpoint(".", "{epoch}", save_top_k=-1)
    whole = fit(wire := Wire(density=0.5), saving, max_epochs=2, enable_checkpointing=True)
    assert wire.summary.parameters.after < 0.6 * wire.summary.parameters.before
    resumed = fit(Wire(density=0.5), path="epoch=0.ckpt", max_epochs=2)
    for other in (resumed, Own.load_from_checkpoint("epoch=1.ckpt")):
        torch.testing.assert_close(other.state_dict(), whole.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("with_batches", [True, False])
def test_under_fabric(with_batches):
    wire = Wire("0", 0.2, batches=loader() if with_batches else None)
    fabric, model = lightning.Fabric(accelerator="cpu", callbacks=[wire]), Own().body
    wrapped, optimizer = fabric.setup(model, torch.optim.Adam(model.parameters(), 0.02))
    for x, y in list(loader()) * 10:
        optimizer.zero_grad()
        fabric.backward(loss := F.cross_entropy(wrapped(x), y))
        optimizer.step()
    assert len(model[0].weight) == 307 and loss < 0.4


def rewired_mask(module, compiled=False, **settings):
    torch.manual_seed(1)
    module = module()
    module.body[0] = SparseLinear.from_linear(module.body[0], torch.rand(32, 48) < 0.3)
    first = module.body[0].mask
    if compiled:
        module.forward = torch.compile(module.forward, backend="aot_eager")
    fit(Rewire(every=2, until=1), module=module, max_steps=3, max_epochs=9, **settings)
    assert not torch.equal(module.body[0].mask, first)
    return module.body[0].mask


def test_rewiring_is_the_same_with_a_scaled_loss_and_with_accumulation():
    class Hardened(Simple):
        scale = 1

        def training_step(self, batch):
            edpm, (x, y) = EDPM(contrast=1.0), batch
            return self.scale * edpm.harden(self, lambda x: F.cross_entropy(self(x), y), at=x)

    class Scaled(Hardened):
        scale = 1024

    assert torch.equal(rewired_mask(Hardened), rewired_mask(Scaled))
    halves = DataLoader(TensorDataset(*rows()), 64)
    assert torch.equal(
        rewired_mask(Simple), rewired_mask(Simple, data=halves, accumulate_grad_batches=2)
    )


@pytest.mark.slow
def test_rewiring_is_the_same_under_torch_compile():
    assert torch.equal(rewired_mask(Simple), rewired_mask(Simple, compiled=True))


@pytest.mark.slow
@pytest.mark.parametrize("how", ["ddp_spawn", "ddp_fork"])
def test_spawned_ranks_hand_back_wired_layers(how):
    done = run_process([sys.executable, ROOT / "tests/lightning/own_module.py", how])
    assert "connections: [384, 64]" in done.stdout


@pytest.mark.slow
def test_all_ranks_have_one_wiring_under_fabric():
    run_process([sys.executable, ROOT / "tests/lightning/own_module.py", "fabric"])
    torch.testing.assert_close(torch.load("fabric0.pt"), torch.load("fabric1.pt"), atol=0, rtol=0)
