"""A plain description of what a network reads."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Inputs:
    """The names and the kind of a network's inputs, which are the columns of `x`.

    Args:
        names: The name of each input.
        kind: `pixels` share one scale, `numbers` each have their own, and `counts` are sparse.
            `words` are counts that are named after words.
        image_shape: `(channels, height, width)`, for pixels.
        columns: For a table, the name of the column that each input comes from.

    >>> len(Inputs(("age", "dose")))
    2
    """

    names: tuple[str, ...]
    kind: Literal["pixels", "numbers", "counts", "words"] = "numbers"
    image_shape: tuple[int, ...] | None = None
    columns: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.names)

    def owners(self) -> np.ndarray:
        """Return the index of each input's table column. Counts without a table are one column."""
        if not self.columns:
            return np.arange(len(self)) * (self.kind not in ("counts", "words"))
        numbers = {name: number for number, name in enumerate(dict.fromkeys(self.columns))}
        return np.array([numbers[name] for name in self.columns])


def numbered(prefix: str, count: int) -> tuple[str, ...]:
    """Make up `count` names from a prefix and a number.

    >>> numbered("x", 3)
    ('x0', 'x1', 'x2')
    """
    return tuple(f"{prefix}{i}" for i in range(count))
