"""The interface of a search."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import psutil

from gnn_pl.core.errors import InputError
from gnn_pl.core.explicit_settings import TracksExplicitSettings
from gnn_pl.core.structure import Structure
from gnn_pl.data.rows import Rows


class Search(TracksExplicitSettings, ABC):
    """Reads rows and produces a `Structure`, in steps that can be paused and resumed.

    The constructor only stores its settings, which form the cache key. A run works on a copy,
    so one search can be used many times.

    Attributes:
        kind: The `Structure.kind` of the result. A run uses it to refuse an unsuitable network.
        needs_targets: False if it never looks at `y`, and so can search a table without one.
        screened_from: From this many inputs on, a user's dense data is screened before the search.
        reads_extra_words: False if its cost grows so fast with the number of inputs that it should
            get only a text's commonest words, without pairs of words or rare ones.
        reads_from_disk: True if `rows.x` may be a `DiskMatrix`. Otherwise rows that are on disk are
            loaded first, and sampled if they take more than 2 GB.
        steps: How often `step` is called. `start` may set it.
        stage_starts: The steps before which `split` is called.

    >>> from gnn_pl import Toy, find_structure
    >>> class Direct(Search):
    ...     def start(self, rows, seed):
    ...         self.shape = len(rows.task.outputs), len(rows.inputs)
    ...     def step(self, index):
    ...         return None
    ...     def result(self):
    ...         return Structure.from_mask([[1] * self.shape[1]] * self.shape[0], self.shape[1])
    >>> find_structure(Direct(), Toy().read()[0], progress=False).connections
    6
    """

    kind: str | None = None
    needs_targets: bool = True
    screened_from: int = 50
    reads_extra_words: bool = True
    reads_from_disk: bool = False
    steps: int = 1
    stage_starts: tuple[int, ...] = ()

    @abstractmethod
    def start(self, rows: Rows, seed: int) -> None:
        """Read the training rows and set up the first state.

        Args:
            rows: The training rows, before any standardising.
            seed: The seed of every random choice.
        """

    @abstractmethod
    def step(self, index: int) -> float | None:
        """Take one step. Return the objective so far, if any. Higher is better.

        Args:
            index: The number of the step, from 0 to `steps - 1`.
        """

    @abstractmethod
    def result(self) -> Structure:
        """Give the best structure so far."""

    @cached_property
    def chosen_(self) -> dict[str, Any]:
        """The values that `choose_setting` gave, under the names of their settings."""
        return {}

    def choose_setting(self, setting: str, default: Any) -> Any:
        """Give a setting's value, or `default` if it is `None`, and record it in `chosen_`.

        Args:
            setting: The attribute's name.
            default: The value that fits the data.
        """
        value = getattr(self, setting)
        self.chosen_[setting] = default if value is None else value
        return self.chosen_[setting]

    def split(self) -> None:
        """Move on to the next stage."""
        raise NotImplementedError(f"{type(self).__name__} sets stage_starts, so it needs split().")

    def state_dict(self) -> dict[str, Any]:
        """Give the state that the steps have changed, as tensors and plain values.

        A search that returns nothing is not checkpointed, and starts again after an interruption.
        """
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the state of an interrupted search. This is called after `start`.

        Args:
            state: What `state_dict` returned.
        """
        raise NotImplementedError(f"{type(self).__name__} saves state, so it must load it too.")


def require_memory(needed: float, remedy: str) -> None:
    """Raise if a search needs more bytes than the machine has free."""
    free = psutil.virtual_memory().available
    if needed > free:
        raise InputError(
            f"This search needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:.1f} GB "
            f"are free. {remedy}"
        )
