"""A machine compiles each kernel once, and never loads a stale one."""

import importlib
import os
import sys
from pathlib import Path

import numba
import pytest

from gnn_pl.kernels import cache
from gnn_pl.methods.bsnn.search.progressive import bernoulli
from tests.helpers import ROOT

KERNEL = """
from gnn_pl.kernels.compiling import serial_kernel
from gnn_pl.toy_middle import FACTOR

@serial_kernel
def scaled(x):
    return FACTOR * x
"""


@pytest.fixture
def run_in_clone(monkeypatch, tmp_path):
    """Import a kernel from a new folder. Returns its result, and whether it was in the cache."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))

    def run(name, factor):
        (package := tmp_path / name / "gnn_pl").mkdir(parents=True)
        (package / "toy_kernel.py").write_text(KERNEL)
        (package / "toy_middle.py").write_text(
            "from gnn_pl import (\n toy_far,\n)\nFACTOR = toy_far.N"
        )
        (package / "toy_far.py").write_text(f"N = {factor}")
        with monkeypatch.context() as patch:
            patch.setattr(cache, "_ROOT", package.parent)
            patch.setattr("gnn_pl.__path__", [str(package)])
            kernel = importlib.import_module("gnn_pl.toy_kernel").scaled
            result = kernel(1), bool(kernel.stats.cache_hits)
        for module in ("toy_kernel", "toy_middle", "toy_far"):
            del sys.modules[f"gnn_pl.{module}"]
            delattr(sys.modules["gnn_pl"], module)
        return result

    return run


def test_another_clone_reuses_a_kernel_unless_a_file_that_it_imports_differs(run_in_clone):
    assert run_in_clone("first", 2) == (2, False)
    assert run_in_clone("second", 2) == (2, True)
    assert run_in_clone("changed", 3) == (3, False)
    assert run_in_clone("back", 2) == (2, True)
    assert {path.parts[:3] for path in Path().rglob("*.nbi")} == {("home", "gnn_pl", "kernels")}


def test_another_cpu_compiles_again(run_in_clone, monkeypatch):
    run_in_clone("first", 2)
    monkeypatch.setattr(cache, "_ENVIRONMENT", (*cache._ENVIRONMENT[:-1], "another CPU"))
    assert run_in_clone("second", 2) == (2, False)


def test_without_a_writable_home_the_cache_is_beside_the_source(run_in_clone, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null/x")
    run_in_clone("first", 2)
    assert list(Path("first/gnn_pl/__pycache__").rglob("*.nbi"))


def test_all_tests_share_one_cache_and_other_code_keeps_numbas(tmp_path):
    folder = Path(bernoulli.stats.cache_path)
    assert folder.parent.name in ("kernels", "__pycache__")
    assert not folder.is_relative_to(tmp_path.parent)
    assert os.environ.get("NUMBA_CACHE_LOCATOR_CLASSES", "") == numba.config.CACHE_LOCATOR_CLASSES


def test_the_source_has_only_imports_that_the_key_follows():
    for path in ROOT.glob("gnn_pl/**/*.py"):
        lines = path.read_text("utf-8").splitlines()
        assert not [line for line in lines if line.startswith(("import gnn_pl.", "from ."))], path
