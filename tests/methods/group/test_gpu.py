"""The GPU's paths, as far as they go without one. Triton picks its mode when it is imported."""

import os
import sys

import pytest
import torch

from benchmarks import gpu
from gnn_pl import EDPM, GroupNetwork, Structure
from gnn_pl.core.tasks.losses import cross_entropy
from gnn_pl.methods.group.kernels.operators import CompiledPass
from tests.helpers import ROOT, random_mask, run_process

triton = pytest.importorskip("triton", reason="Triton exists only for Linux")


def test_the_gpu_command_passes_on_a_cpu(capsys):
    assert gpu.main(["--device", "cpu", "--quick"]) == 0, capsys.readouterr().out
    assert capsys.readouterr().out.count(" ms\n") == 14


def test_the_gpu_command_fails_on_a_mismatch(monkeypatch, capsys):
    correct, every_check = CompiledPass.__call__, gpu.checks("cpu", quick=True)
    monkeypatch.setattr(CompiledPass, "__call__", lambda *given: 1.01 * correct(*given))
    monkeypatch.setattr(gpu, "checks", lambda *_: [next(every_check)])
    assert gpu.main(["--device", "cpu"]) == 1
    assert "FAILED  The group network, relu" in capsys.readouterr().out


def interpreted(*line):
    """Triton reads the variable when it is imported, so this takes a process of its own."""
    variables = os.environ | {"TRITON_INTERPRET": "1"}
    return run_process([sys.executable, *line], cwd=ROOT, env=variables).stdout


@pytest.mark.slow
def test_the_kernels_match_the_reference_under_the_interpreter():
    code = """
from benchmarks.gpu import *
for name in SHAPES:
    check_group("cpu", name, triton=True)
sums, weight = torch.randn(3, 6), torch.randn(6, 4).tril(-1)
leaves = sums.requires_grad_(), weight.requires_grad_(), "tanh"
torch.library.opcheck(torch.ops.gnn_pl.triangle_forward, leaves)
"""
    interpreted("-c", code)


@pytest.mark.slow
def test_the_gpu_command_passes_under_the_interpreter():
    output = interpreted("-m", "benchmarks.gpu", "--device", "cpu")
    assert output.count("ok      The Triton pass") == 3


@pytest.mark.parametrize(("architecture", "activation"), [(80, "relu"), (90, "tanh")])
@pytest.mark.parametrize("name", ["forward", "backward"])
def test_the_kernels_compile(name, architecture, activation, monkeypatch, tmp_path):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from gnn_pl.methods.group.kernels import gpu as group_triton

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel = getattr(group_triton, name)
    fixed = {"UNITS": 266, "NEURONS": 256, "ACTIVATION": activation}
    fixed |= {"ROWS": group_triton.ROWS, "TILE": group_triton.TILE}
    kinds = {"batch": "i32", "stride": "i32"} | dict.fromkeys(fixed, "constexpr")
    source = ASTSource(kernel, {arg: kinds.get(arg, "*fp32") for arg in kernel.arg_names}, fixed)
    compiled = triton.compile(source, GPUTarget("cuda", architecture, 32))
    assert f".target sm_{architecture}" in compiled.asm["ptx"]
    assert compiled.asm["cubin"]


def test_an_edpm_step_reads_no_value_back_from_the_device():
    """A meta tensor has no values, so any such read would raise."""
    network = GroupNetwork(Structure.from_mask(random_mask(6, 9, 3), 6)).to("meta")
    x, y = torch.empty(8, 6, device="meta"), torch.empty(8, dtype=torch.long, device="meta")
    EDPM().to("meta")(network, cross_entropy, x, y)[0].backward()
    assert network.weight.grad.is_meta
