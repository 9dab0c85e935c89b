"""Helpers for distributed training. Each also works in a single process."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from gnn_pl.core.errors import InputError
from gnn_pl.core.shared_memory import SharedMemory

Result = TypeVar("Result")
_LONGEST_SEARCH = timedelta(days=7)

# While ranks on one machine train on its CPU, their tensors go through this, and not through Gloo.
shared_memory: SharedMemory | None = None


def world_size() -> int:
    """Return the number of processes."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    """Return this process's rank."""
    return dist.get_rank() if world_size() > 1 else 0


@contextmanager
def process_group(gpu: bool) -> Iterator[None]:
    """Join the process group that torchrun's variables describe, unless one is already joined."""
    if world_size() > 1:
        yield
        return
    if "RANK" not in os.environ:
        raise InputError("Several processes need a launcher. Start the program with torchrun.")
    dist.init_process_group("cpu:gloo,cuda:nccl" if gpu else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


def run_on_rank_zero(work: Callable[[], Result]) -> Result:
    """Call `work` on rank 0 only, and give all ranks its result or its `InputError`."""
    if world_size() == 1:
        return work()
    # The other ranks may wait for a whole search, far beyond the default timeout of 30 minutes.
    group = dist.new_group(backend="gloo", timeout=_LONGEST_SEARCH)
    outcome: list[Any] = [None]
    if rank() == 0:
        try:
            outcome = [work()]
        except InputError as error:
            outcome = [error]
    dist.broadcast_object_list(outcome, group=group)
    dist.destroy_process_group(group)
    if isinstance(outcome[0], InputError):
        raise outcome[0]
    return outcome[0]


def all_gather(value: Result) -> list[Result]:
    """Return every rank's `value`, in order of rank."""
    values = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(values, value)
    return values


def map_in_shares(function: Callable[[Tensor], Tensor], stack: Tensor) -> Tensor:
    """Compute `function(stack)`, with each rank doing an equal share if the stack divides evenly.

    All ranks must hold the same stack, and `function` must map each item to one of the same shape.
    """
    if world_size() == 1 or len(stack) % world_size():
        return function(stack)
    share = function(stack.chunk(world_size())[rank()]).contiguous()
    if shared_memory:
        return shared_memory.gather(share).flatten(0, 1)
    result = stack.new_empty(stack.shape)
    dist.all_gather(list(result.chunk(world_size())), share)
    return result


def mean_of_batch(mean: Tensor, rows: int) -> Tensor:
    """Compute the mean over all ranks' rows from this rank's `mean` over its `rows`."""
    if world_size() == 1:
        return mean
    sums = torch.stack([mean * rows, mean.new_full((), rows)])
    _add_up(sums)
    return sums[0] / sums[1]


def scale_loss_by_rows(loss: Tensor, rows: int) -> Tensor:
    """Scale this rank's loss so that DDP's mean over ranks is the mean over all of their rows."""
    if world_size() == 1:
        return loss
    total = loss.new_full((), rows, dtype=torch.float32)
    _add_up(total)
    return loss * (rows * world_size() / total)


def _add_up(tensor: Tensor) -> None:
    if shared_memory:
        shared_memory.add_up(tensor)
    else:
        dist.all_reduce(tensor)
