"""Compiling kernels, and running them safely from threads and after a fork."""

import logging
import os
import threading
from collections.abc import Callable
from functools import update_wrapper
from types import FunctionType
from typing import Any

import numba
import torch
from numba.core import event

from gnn_pl.kernels.cache import content_cache

# Sums may be reordered and fused, but NaN and infinity still propagate: training checks for them.
MATH = ("reassoc", "contract", "nsz", "arcp")
# By default numba also parallelises every array expression, which is slow to compile.
_ONLY_PRANGE = dict.fromkeys(
    ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"), False
)
log = logging.getLogger(__name__)


class _Pool:
    """The state of numba's thread pool in this process."""

    # numba's `workqueue` layer, the one on macOS, aborts if two threads start kernels at once.
    lock = threading.Lock()
    is_lost = False
    per_thread = threading.local()  # Like numba's own thread count.

    @classmethod
    def after_fork(cls) -> None:
        """Use one thread. A fork loses OpenMP's threads, so numba would abort and torch hang."""
        cls.lock = threading.Lock()
        torch.set_num_threads(1)
        try:
            cls.is_lost = numba.threading_layer() == "omp"
        except ValueError:  # The parent never started the pool.
            cls.is_lost = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Pool.after_fork)


def _compiled(function: Callable[..., Any], **options: Any) -> Any:
    options |= {"fastmath": set(MATH), "error_model": "numpy"}
    try:
        with content_cache():
            return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # numba has no writable folder for its cache.
        return numba.njit(**options)(function)


class _ParallelKernel:
    def __init__(self, function: Any) -> None:
        update_wrapper(self, function)
        self.threaded = _compiled(function, parallel=dict(_ONLY_PRANGE))
        copy = FunctionType(function.__code__, function.__globals__)
        copy.__qualname__ += "_serial"  # numba's cache tells functions apart by name.
        self.serial = _compiled(copy)

    def __call__(self, *arguments: Any) -> Any:
        with _Pool.lock:
            return (self.serial if _Pool.is_lost else self.threaded)(*arguments)


def parallel_kernel(function: Callable[..., Any]) -> Any:
    """Compile a function whose `prange` loops run on threads. Only Python may call it."""
    return _ParallelKernel(function)


def serial_kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that runs on one thread."""
    return _compiled(function)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that allocates nothing.

    Reference counting is off, because threads that slice one array would contend for its counter.
    `_nrt` is the only private name of numba's that this package uses.
    """
    return _compiled(function, _nrt=False, forceinline=True)


def share_threads() -> int:
    """Give the kernels as many threads as torch has, and return that number."""
    if _Pool.is_lost:
        return 1
    wanted = torch.get_num_threads()
    threads = min(wanted, numba.config.NUMBA_NUM_THREADS)
    if getattr(_Pool.per_thread, "count", None) != threads:  # Setting it takes two locks.
        numba.set_num_threads(threads)
        _Pool.per_thread.count = threads
        # Starting numba's pool resizes the OpenMP pool that it shares with torch.
        if torch.get_num_threads() != wanted:
            torch.set_num_threads(wanted)
    return int(threads)


class _CompilingNotice(event.Listener):
    """Logs once that kernels are compiling. Kernels loaded from the cache raise no event."""

    has_logged = False

    def on_start(self, compiling: event.Event) -> None:
        if not self.has_logged and compiling.data["dispatcher"].py_func.__module__.startswith(
            "gnn_pl."
        ):
            self.has_logged = True
            log.warning("Compiling kernels. This takes about 20 seconds, once for each machine.")

    def on_end(self, compiling: event.Event) -> None:
        pass


event.register("numba:compile", _CompilingNotice())
