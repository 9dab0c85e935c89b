"""A user's module, in either package. Run as a program, it trains under DDP."""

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


class Plain(Own):
    def __init__(self):
        pytorch_lightning.LightningModule.__init__(self)
        self.body, self.losses = nn.Sequential(nn.Linear(48, 4)), []


if __name__ == "__main__" and sys.argv[1] == "spawn":
    trainer = pytorch_lightning.Trainer(
        strategy="ddp_spawn",
        devices=2,
        max_epochs=1,
        callbacks=gnn_pl.Wire("body.0", 0.25),
        **QUIET,
    )
    trainer.fit(module := Plain(), DataLoader(TensorDataset(*rows()), 128))
    print("weights:", int(module.body[0].weight.count_nonzero()))
elif __name__ == "__main__":
    callbacks = [gnn_pl.Wire(["body.0", "body.2"], 0.15), gnn_pl.Rewire(every=2)]
    trainer = pytorch_lightning.Trainer(
        strategy="ddp", devices=2, max_epochs=4, callbacks=callbacks, **QUIET
    )
    torch.manual_seed(trainer.global_rank)
    trainer.fit(module := Own(), loader(shuffle=True))
    state = {"first": module.body[0].dense_weight(), "reads": tuple(module.body[2]._forwards)}
    torch.save(state, f"{sys.argv[1]}{trainer.global_rank}.pt")
