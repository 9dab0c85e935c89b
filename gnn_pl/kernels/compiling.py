"""Compiling kernels, and running them safely from threads and after a fork."""

import logging
import os
import threading
from collections.abc import Callable
from functools import cached_property, update_wrapper
from types import FunctionType
from typing import Any

import numba
import torch
from numba.core import event

# Sums may be reordered and fused, but NaN and infinity still propagate: training checks for them.
MATH = ("reassoc", "contract", "nsz", "arcp")
# Left to itself numba also threads every array expression, which takes long to compile.
_ONLY_PRANGE = dict.fromkeys(
    ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"), False
)
log = logging.getLogger(__name__)


class _Pool:
    """What this process may do with numba's threads."""

    # numba's `workqueue`, which macOS gets, aborts if two threads start kernels at once.
    turn = threading.Lock()
    lost = False

    @classmethod
    def after_fork(cls) -> None:
        """OpenMP's threads do not survive a fork: numba would end the child, and torch hang."""
        cls.turn = threading.Lock()
        torch.set_num_threads(1)
        try:
            cls.lost = numba.threading_layer() == "omp"
        except ValueError:  # The parent never started them.
            cls.lost = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Pool.after_fork)


def _compiled(function: Callable[..., Any], **options: Any) -> Any:
    options |= {"fastmath": set(MATH), "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Neither the install nor the home can be written to.
        return numba.njit(**options)(function)


class _ParallelKernel:
    def __init__(self, function: Any) -> None:
        update_wrapper(self, function)
        self.function, self.threaded = function, _compiled(function, parallel=dict(_ONLY_PRANGE))

    def __call__(self, *arguments: Any) -> Any:
        with _Pool.turn:
            return (self.serial if _Pool.lost else self.threaded)(*arguments)

    @cached_property
    def serial(self) -> Any:
        twin = FunctionType(self.function.__code__, self.function.__globals__)
        twin.__qualname__ += "_serial"  # numba's cache would take it for the threaded one.
        return _compiled(twin)


def parallel_kernel(function: Callable[..., Any]) -> Any:
    """Compile a function whose `prange` loops run on threads. Only Python may call it."""
    return _ParallelKernel(function)


def serial_kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that runs on one thread."""
    return _compiled(function)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that allocates nothing.

    It counts no references either: threads that slice one array would fight over its counter.
    numba has no public switch for that.
    """
    return _compiled(function, _nrt=False, forceinline=True)


def share_threads() -> int:
    """Give the kernels as many threads as torch has, and return that number."""
    if _Pool.lost:
        return 1
    wanted = torch.get_num_threads()
    threads = min(wanted, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
    # Starting numba's pool resizes the OpenMP pool that it shares with torch.
    if torch.get_num_threads() != wanted:
        torch.set_num_threads(wanted)
    return int(threads)


class _CompilingNotice(event.Listener):
    """Says once why nothing seems to happen. numba is silent about kernels that it has cached."""

    said = False

    def on_start(self, compiling: event.Event) -> None:
        if not self.said and compiling.data["dispatcher"].py_func.__module__.startswith("gnn_pl."):
            self.said = True
            log.warning("Compiling kernels. This takes about 20 seconds, on first use only.")

    def on_end(self, compiling: event.Event) -> None:
        pass


event.register("numba:compile", _CompilingNotice())
