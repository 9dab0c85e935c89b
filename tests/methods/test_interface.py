"""Code outside a method's folder does not know which methods exist."""

import ast
import sys
from pathlib import Path

import torch

import gnn_pl.methods as methods
from gnn_pl import BundleNetwork, GroupNetwork, Structure
from gnn_pl.methods import base
from gnn_pl.methods.catalog import network_named
from tests.helpers import ROOT, random_bundles

PACKAGE = ROOT / "gnn_pl"
FOLDERS = {path.parent.name for path in PACKAGE.glob("methods/*/method.py")}
# These use one method's parts as tools, whichever method is running.
USERS = ("estimators", "wiring/", "analysis/screen.py")


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{name.name}" for name in node.names)


def test_no_shared_code_imports_from_a_methods_folder():
    assert len(FOLDERS) == 5
    inside = tuple(f"methods/{folder}/" for folder in FOLDERS)
    found = [
        (name, module)
        for path in PACKAGE.rglob("*.py")
        if not (name := path.relative_to(PACKAGE).as_posix()).startswith(inside + USERS)
        for module in imported_modules(path)
        if module.startswith(tuple(f"gnn_pl.methods.{folder}." for folder in FOLDERS))
    ]
    assert found == []


def test_a_new_folder_among_the_methods_is_found_without_being_listed(monkeypatch):
    Path("more/toy").mkdir(parents=True)
    Path("more/toy/__init__.py").touch()
    Path("more/toy/method.py").write_text(
        "from torch import nn\nfrom gnn_pl import Method\n"
        "class Toy(nn.Identity): pass\n"
        "class ToyMethod(Method): networks, optimizer = (Toy,), 'muon'\n"
    )
    list(base.all_methods())  # The built-in ones must outlast the copy of the list below.
    monkeypatch.setattr(base, "_METHODS", list(base._METHODS))
    monkeypatch.setattr(methods, "__path__", [*methods.__path__, str(Path("more").absolute())])
    assert base.method_of(network_named("Toy")()).optimizer == "muon"
    del sys.modules["gnn_pl.methods.toy"], sys.modules["gnn_pl.methods.toy.method"]


def test_a_group_network_on_bundles_is_both_and_survives_a_copy():
    structure = Structure.from_bytes(random_bundles().to_bytes())
    network = GroupNetwork(structure, "tanh", False).eval()
    assert isinstance(network, GroupNetwork) and type(network) is BundleNetwork
    torch.save(network, "whole.pt")
    x = torch.randn(3, 11)
    assert torch.equal(torch.load("whole.pt", weights_only=False)(x), network(x))
