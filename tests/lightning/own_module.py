"""A user's module, in either package. Run as a program, it trains under DDP."""

import os
import sys
from dataclasses import dataclass

import pytorch_lightning
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, default_collate

import gnn_pl

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
QUIET |= {"accelerator": "cpu", "enable_checkpointing": False}
KIND = torch.arange(48) % 6  # Inputs of one kind share a factor. The last two kinds are noise.


@dataclass
class Batch:
    x: torch.Tensor
    y: torch.Tensor


def rows(count=512):
    random = torch.Generator().manual_seed(0)
    factors = torch.randn(count, 6, generator=random)
    x = factors[:, KIND] + 0.5 * torch.randn(count, 48, generator=random)
    return x, factors[:, :4].argmax(1)


def loader(pack=lambda x, y: (x, y), **options):
    def collate(items):
        return pack(*default_collate(items))

    return DataLoader(TensorDataset(*rows()), 128, collate_fn=collate, **options)


def module_class(lightning=pytorch_lightning):
    class Own(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(
                *(nn.Linear(48, 32), nn.ReLU(inplace=True)),
                *(nn.Linear(32, 16, bias=False), nn.BatchNorm1d(16), nn.Linear(16, 4)),
            )
            self.losses = []
            gnn_pl.accept_wiring(self)

        def forward(self, x):
            return self.body(x)

        def training_step(self, batch, index):
            batch = vars(batch) if isinstance(batch, Batch) else batch
            x, y = batch.values() if isinstance(batch, dict) else batch
            self.losses.append((loss := F.cross_entropy(self(x), y)).item())
            self.log("lr", self.trainer.optimizers[0].param_groups[0]["lr"], batch_size=1)
            self.log("loss", loss, sync_dist=True, batch_size=1)
            return loss

        def test_step(self, batch, index):
            self.log("accuracy", (self(batch[0]).argmax(1) == batch[1]).float().mean())

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.02)

    return Own


Own = module_class()


class Simple(pytorch_lightning.LightningModule):
    """It has no batch norm, never looks at its Trainer, and does not call `accept_wiring`."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(48, 32), nn.ReLU(), nn.Linear(32, 4))

    def forward(self, x):
        return self.body(x)

    def training_step(self, batch):
        return F.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.02, eps=1e-12)


class Grouped(Own):
    def configure_optimizers(self):
        groups = [[p for p in self.parameters() if (p.ndim >= 2) == decays] for decays in (1, 0)]
        return torch.optim.AdamW([{"params": groups[0]}, {"params": groups[1], "weight_decay": 0}])


class Sharded(Own):
    def configure_optimizers(self):
        from torch.distributed.optim import ZeroRedundancyOptimizer

        return ZeroRedundancyOptimizer(self.parameters(), torch.optim.Adam, lr=0.02)


def fit(*callbacks, module=None, data=None, package=pytorch_lightning, path=None, **settings):
    torch.manual_seed(0)
    module = module or module_class(package)()
    trainer = package.Trainer(callbacks=list(callbacks), **QUIET | {"max_epochs": 1} | settings)
    trainer.fit(module, loader() if data is None else data, ckpt_path=path)
    return module


def under_fabric():
    import lightning

    wire = gnn_pl.Wire("0", 0.2, batches=loader())
    (
        fabric := lightning.Fabric(accelerator="cpu", strategy="ddp", devices=2, callbacks=[wire])
    ).launch()
    model = Simple().body
    wrapped, optimizer = fabric.setup(model, torch.optim.Adam(model.parameters(), 0.02))
    for x, y in fabric.setup_dataloaders(loader()):
        optimizer.zero_grad()
        fabric.backward(F.cross_entropy(wrapped(x), y))
        optimizer.step()
    assert len(model[0].weight) == 307
    torch.save(model.state_dict(), f"fabric{fabric.global_rank}.pt")


def under_ddp(name):
    callbacks = [gnn_pl.Wire(["body.0", "body.2"], 0.15), gnn_pl.Rewire(every=2)]
    trainer = pytorch_lightning.Trainer(
        strategy="ddp", devices=2, max_epochs=4, callbacks=callbacks, **QUIET
    )
    torch.manual_seed(int(os.environ.get("LOCAL_RANK", 0)))
    trainer.fit(module := Sharded() if name == "zero" else Own(), loader(shuffle=True))
    state = {"first": module.body[0].dense_weight(), "reads": tuple(module.body[2]._by_unit)}
    torch.save(state, f"{name}{trainer.global_rank}.pt")


if __name__ == "__main__" and sys.argv[1].startswith("ddp_"):
    wires = gnn_pl.Wire("body.0", 0.25), gnn_pl.Wire("body.2", 0.5)
    data = DataLoader(TensorDataset(*rows()), 128)
    body = fit(*wires, module=Simple(), data=data, strategy=sys.argv[1], devices=2).body
    print("connections:", [int(body[i].mask.sum()) for i in (0, 2)])
elif __name__ == "__main__":
    under_fabric() if sys.argv[1] == "fabric" else under_ddp(sys.argv[1])
