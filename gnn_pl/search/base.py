"""The interface of a search."""

from abc import ABC, abstractmethod
from typing import Any

import psutil

from gnn_pl.data.rows import Rows
from gnn_pl.errors import InputError
from gnn_pl.structure import Structure


class Search(ABC):
    """Reads rows and produces a `Structure`, in steps that can be paused and resumed.

    The constructor only stores settings as attributes: they key the cache. A run works on a copy,
    so one search can be used many times.

    Attributes:
        kind: Of the structure, so that a network that cannot use it is refused at once.
        steps: How often `step` is called. `start` may set it.
        stage_starts: The steps before which `split` is called.
    """

    kind: str | None = None
    steps: int = 1
    stage_starts: tuple[int, ...] = ()

    @abstractmethod
    def start(self, rows: Rows, seed: int) -> None:
        """Read the training rows and set up the first state."""

    @abstractmethod
    def step(self, index: int) -> float | None:
        """Take step number `index`. Return the objective so far, if any. Higher is better."""

    @abstractmethod
    def result(self) -> Structure:
        """The best structure so far."""

    def split(self) -> None:
        """Move on to the next stage."""
        raise NotImplementedError(f"{type(self).__name__} sets stage_starts, so it needs split().")

    def state_dict(self) -> dict[str, Any]:
        """What the steps have changed, as tensors and plain values.

        A search that returns nothing is not checkpointed, and starts again after an interruption.
        """
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The opposite of `state_dict`, called after `start`."""
        raise NotImplementedError(f"{type(self).__name__} saves state, so it must load it too.")


def require_memory(needed: float, cure: str) -> None:
    """Refuse a search before it allocates more bytes than the machine has free."""
    free = psutil.virtual_memory().available
    if needed > free:
        raise InputError(
            f"This search needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:.1f} GB "
            f"are free. {cure}"
        )
