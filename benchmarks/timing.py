"""Timing functions in turns, so that changes in the machine's load cancel out of their ratio."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gnn_pl import BP, Rule
from gnn_pl.core.tasks.losses import cross_entropy

Work = Callable[[], object]


def seconds(work: Work, clock: Callable[[], float] = time.perf_counter) -> float:
    """Return the time that one call takes."""
    began = clock()
    work()
    return clock() - began


def race(*contenders: Work, rounds: int = 15, calls: int = 1) -> list[float]:
    """Return each function's median seconds per call. They take turns, after a warm-up round."""

    def turn(work: Work) -> float:
        return sum(seconds(work) for _ in range(calls)) / calls

    times = [[turn(work) for work in contenders] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*times[1:], strict=True)]


def peak_gb() -> float:
    """Return this process's peak memory in GB. `ru_maxrss` would start at its parent's."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a new process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare(name: str, first: float, second: float) -> None:
    """Print the ratio of two times, and the times."""
    print(f"{name:<68}{first / second:8.2f}   ({_time(first)} / {_time(second)})", flush=True)


def _time(value: float) -> str:
    return f"{value:.2f} s" if value >= 1 else f"{1000 * value:.2f} ms"


def training_step(network: nn.Module, x: Tensor, y: Tensor, rule: Rule | None = None) -> Work:
    """Return a function that takes one AdamW step, at a rate too low to memorise the batch."""
    optimizer, rule = torch.optim.AdamW(network.parameters(), 1e-6, fused=True), rule or BP()

    def step() -> None:
        optimizer.zero_grad()
        rule(network, cross_entropy, x, y)[0].backward()
        optimizer.step()

    return step
