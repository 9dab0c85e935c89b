"""Exchanging tensors between the ranks of one machine, through a file that they all map.

Gloo sends them through TCP even there, which for a small network takes as long as a training step.
"""

import os
import select
import time
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torch.distributed as dist
from torch import Tensor

CAPACITY = 2**23  # The bytes that a rank sends at once. A larger tensor goes in pieces.
_POLLING_SECONDS = 0.02  # A rank that must wait for longer goes to sleep.


class SharedMemory:
    """Collective operations on contiguous CPU tensors. All ranks must make the same calls.

    Every rank of the process group must be on this machine, which must have named pipes.
    """

    def __init__(self) -> None:
        self.rank, self.ranks = dist.get_rank(), dist.get_world_size()
        self._pipes, self._turn = ExitStack(), 0
        size = 2 * self.ranks * CAPACITY
        # The files are deleted as soon as all ranks have opened them, so a kill leaves none.
        with TemporaryDirectory() as own_folder:
            if self.rank == 0:
                Path(own_folder, "memory").write_bytes(bytes(size))
                for rank in range(1, self.ranks):
                    os.mkfifo(f"{own_folder}/up_{rank}")
                    os.mkfifo(f"{own_folder}/down_{rank}")
            dist.broadcast_object_list(names := [own_folder])
            memory = torch.from_file(f"{names[0]}/memory", True, size, dtype=torch.uint8)
            self._memory = memory.view(2, self.ranks, CAPACITY)
            self._readers: list[FileIO] = []
            self._writers: list[FileIO] = []
            for rank in [self.rank] if self.rank else range(1, self.ranks):
                self._open(f"{names[0]}/up_{rank}", to_write=self.rank > 0)
                self._open(f"{names[0]}/down_{rank}", to_write=self.rank == 0)

    def _open(self, path: str, to_write: bool) -> None:
        pipe = self._pipes.enter_context(FileIO(path, "w" if to_write else "r"))
        (self._writers if to_write else self._readers).append(pipe)

    def close(self) -> None:
        """Leave the group. Any rank that still waits for this one gets an error."""
        self._pipes.close()

    def _wait_for_all(self) -> None:
        """Return once every rank has called this. Rank 0 hears from the others, and answers."""
        if self.rank:
            self._signal()
        if not all(map(_next_signal, self._readers)):
            # As with Gloo, this is no OSError, which a command would report in place of the cause.
            raise RuntimeError("Another process of this run has stopped.")
        if not self.rank:
            self._signal()

    def _signal(self) -> None:
        for pipe in self._writers:
            with suppress(BrokenPipeError):  # The next wait notices a rank that has stopped.
                pipe.write(b".")

    def _publish(self, piece: Tensor) -> Tensor:
        """Give `(ranks, len(piece))` with every rank's piece, valid until the next call."""
        # The halves take turns, so a quick rank never overwrites what a slow one still reads.
        self._turn = 1 - self._turn
        slots = self._memory[self._turn].view(piece.dtype)[:, : len(piece)]
        slots[self.rank] = piece
        self._wait_for_all()
        return slots

    def add_up(self, tensor: Tensor, scale: float = 1) -> None:
        """Replace the tensor by its sum over the ranks, times `scale`."""
        for piece in _pieces(tensor):
            slots = self._publish(piece)
            total, *others = slots.tensor_split(self.ranks, 1)[self.rank]
            for other in others:
                total += other
            total *= scale
            self._wait_for_all()
            piece.copy_(slots[0])

    def gather(self, tensor: Tensor) -> Tensor:
        """Return `(ranks, *tensor.shape)`, with every rank's tensor."""
        result = tensor.new_empty(self.ranks, tensor.numel())
        pieces = _pieces(tensor)
        for piece, target in zip(pieces, result.split(len(pieces[0]), 1), strict=True):
            target.copy_(self._publish(piece))
        return result.view(self.ranks, *tensor.shape)


def _next_signal(pipe: FileIO) -> bytes:
    """Wait for a byte from another rank. The result is empty if that rank has stopped."""
    # Polling comes first, because a rank that sleeps on the pipe is slow to wake.
    poll, deadline = select.poll(), time.perf_counter() + _POLLING_SECONDS
    poll.register(pipe, select.POLLIN)
    while not poll.poll(0) and time.perf_counter() < deadline:
        os.sched_yield()
    return pipe.read(1)


def _pieces(tensor: Tensor) -> tuple[Tensor, ...]:
    return tensor.view(-1).split(CAPACITY // tensor.element_size())
