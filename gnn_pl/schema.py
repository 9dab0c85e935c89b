"""Plain descriptions of what a network reads and what it predicts."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

TaskKind = Literal["classes", "labels", "regression"]
TASK_KINDS = get_args(TaskKind)


@dataclass(frozen=True)
class Inputs:
    """The columns of `x`.

    Args:
        names: One for each column.
        kind: `pixels` share one scale, `numbers` each have their own, and `counts` are sparse.
            `words` are counts that are named after words.
        image_shape: `(channels, height, width)`, for pixels.
    """

    names: tuple[str, ...]
    kind: Literal["pixels", "numbers", "counts", "words"] = "numbers"
    image_shape: tuple[int, ...] | None = None

    def __len__(self) -> int:
        return len(self.names)


@dataclass(frozen=True)
class Task:
    """What `y` holds.

    Args:
        kind: For `classes`, `y` is `(rows,)` of class numbers. For `labels` (0 or 1) and
            `regression` it is `(rows, outputs)`, with NaN where a value is missing.
        outputs: The name of each class, label or target.
        center, scale: For regression, the network learns `(y - center) / scale`.
        weights: Of each class in the loss, or of each label's positive rows.
        columns: For a table, the target columns.
        answers: For a table's labels, how each spells no and yes.
    """

    kind: TaskKind
    outputs: tuple[str, ...]
    center: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    weights: tuple[float, ...] = ()
    columns: tuple[str, ...] = ()
    answers: tuple[tuple[str, str], ...] = ()

    def encode(self, y: np.ndarray) -> np.ndarray:
        return ((y - self.center) / self.scale).astype(np.float32) if self.scale else y

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs * self.scale + self.center if self.scale else outputs


def numbered(prefix: str, count: int) -> tuple[str, ...]:
    """Names for things that have none.

    >>> numbered("x", 3)
    ('x0', 'x1', 'x2')
    """
    return tuple(f"{prefix}{i}" for i in range(count))
