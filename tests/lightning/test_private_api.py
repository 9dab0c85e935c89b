"""Lightning's private names: they still exist, and only one file uses them."""

import ast
import re
import sys
from importlib import import_module

import pytest
import torch
from torch.nn.parallel import DistributedDataParallel

from gnn_pl import Rewire, Wire
from gnn_pl.lightning import private_api
from tests.helpers import ROOT
from tests.lightning.own_module import QUIET, module_class

PACKAGES = {"pytorch_lightning": "lightning_fabric", "lightning.pytorch": "lightning.fabric"}
HOME = ROOT / "gnn_pl/lightning/private_api.py"
# Each private name, or attribute of a private class, as a path from an object of a running fit.
NAMES = [
    "trainer.fit_loop._data_source.dataloader",
    "trainer.fit_loop.setup_data",
    "trainer.fit_loop._data_fetcher.iterator.__next__",
    "trainer.fit_loop._data_fetcher.batches",
    "module._on_before_batch_transfer",
    "fabric_module._forward_module",
    "ddp._remove_autograd_hooks",
]


def changed(name, package):
    version = import_module(package).__version__
    return f"{package} {version} has changed {name}. Update gnn_pl/lightning/private_api.py."


def missing_names(package):
    """Look each name up during a fit, since the loop drops its fetcher afterwards."""
    lightning, missing = import_module(package), []
    fabric = import_module(PACKAGES[package]).Fabric(accelerator="cpu")
    roots = {"fabric_module": fabric.setup(torch.nn.Linear(1, 1)), "ddp": DistributedDataParallel}

    class Probe(module_class(lightning)):
        def training_step(self, batch, index):
            for name in NAMES:
                root, *path = name.split(".")
                value = (roots | {"trainer": self.trainer, "module": self})[root]
                for attribute in path:
                    value = getattr(value, attribute, None)
                missing.extend([name] * (value is None))
            roots["has_run"] = True

    lightning.Trainer(max_epochs=1, **QUIET).fit(Probe(), iter([torch.ones(1)]))
    assert roots["has_run"]
    return missing


@pytest.mark.parametrize("package", PACKAGES)
def test_each_private_name_exists(package):
    missing = missing_names(package)
    assert not missing, changed(", ".join(missing), package)


@pytest.mark.parametrize("package", PACKAGES)
def test_a_renamed_name_is_noticed(package, monkeypatch):
    monkeypatch.delattr(DistributedDataParallel, "_remove_autograd_hooks")
    assert missing_names(package) == ["ddp._remove_autograd_hooks"]


@pytest.mark.parametrize("package", PACKAGES)
def test_the_launcher_that_spawns_is_recognised(package):
    for strategy, spawns in {"ddp_spawn": True, "ddp": False, "auto": False}.items():
        trainer = import_module(package).Trainer(strategy=strategy, devices=1, **QUIET)
        found = private_api.spawns_processes(trainer.strategy)
        assert found == spawns, changed("the name of _MultiProcessingLauncher", package)


def private_names(source):
    """Find the private attributes and imports that a file uses and does not define."""
    used, defined = set(), set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute):
            is_own = isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
            (defined if is_own else used).add(node.attr)
        elif isinstance(node, ast.ImportFrom) and "lightning" in node.module.partition(".")[0]:
            used.update(node.module.split("."), (alias.name for alias in node.names))
        elif isinstance(node, ast.FunctionDef):
            defined.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            defined.add(node.id)
    return {name for name in used - defined if re.match("_[^_]", name)}


def test_the_list_has_every_private_name_of_the_file():
    listed = {part for name in NAMES for part in name.split(".")}
    assert private_names(HOME.read_text("utf-8")) <= listed


def test_no_other_file_uses_a_private_name_of_lightning():
    package = import_module("pytorch_lightning")
    trainer = package.Trainer(**QUIET)
    owners = [trainer, trainer.fit_loop, trainer.strategy, import_module("lightning_fabric").Fabric]
    owners += [package.LightningModule(), package.LightningDataModule(), package.Callback]
    owners += [package.loggers.CSVLogger("."), package.loggers.WandbLogger]
    names = {name for owner in owners for name in dir(owner)} - set(dir(torch.nn.Module()))
    for name, module in list(sys.modules.items()):
        names |= (
            set(vars(module)) if name.startswith(("pytorch_lightning", "lightning_f")) else set()
        )
    sources = {path: path.read_text("utf-8") for path in (ROOT / "gnn_pl").rglob("*.py")}
    found = {
        path: used
        for path, source in sources.items()
        if "lightning" in source and (used := private_names(source) & names)
    }
    assert found.keys() == {HOME}, f"Move these uses into {HOME.name}: {found}"


def test_the_callbacks_keep_the_keys_that_checkpoints_hold():
    assert Wire(["a", "b"]).state_key == "Wire{'layers': ['a', 'b']}"
    assert Rewire().state_key == "Rewire{'layers': ['*']}"
