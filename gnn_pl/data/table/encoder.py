"""All the fitted columns of a table, which together make a network's inputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from gnn_pl.data.table.cells import Cells
from gnn_pl.data.table.columns import COLUMNS, Column, Molecule, Words


@dataclass(eq=False)
class Encoder:
    """
    Args:
        kept: Which of the columns' inputs the network reads. By default all.
        identifiers: Columns that predictions carry through.
        missing: The spellings of a gap that were set for training.
    """

    columns: list[Column]
    kept: list[int] | None = None
    identifiers: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()

    @cached_property
    def _widths(self) -> list[int]:
        return [len(column.inputs()) for column in self.columns]

    def inputs(self) -> tuple[str, ...]:
        names = [name for column in self.columns for name in column.inputs()]
        return tuple(names if self.kept is None else (names[i] for i in self.kept))

    def encode(self, rows: int, values: Callable[[Column], Any]) -> Any:
        """`(rows, inputs)` from each column's parsed values. It is sparse if there is text."""
        blocks = (column.encode(values(column)) for column in self.columns)
        if any(isinstance(column, Words) for column in self.columns):
            x = sparse.hstack([sparse.csr_array(b, dtype=np.float32) for b in blocks], "csr")
        else:
            x = np.empty((rows, sum(self._widths)), np.float32, order="F")
            for block, end in zip(blocks, np.cumsum(self._widths), strict=True):
                x[:, end - block.shape[1] : end] = block
            x = np.ascontiguousarray(x)
        return x if self.kept is None else x[:, self.kept]

    def read(self, cells: Cells) -> tuple[Any, np.ndarray | None]:
        """The inputs and, if there are molecules, the rows in which RDKit rejected one."""
        rejected = []

        def values(column: Column) -> Any:
            parsed = column.parse(cells, column.name)
            if isinstance(column, Molecule):
                rejected.append(parsed.empty)
            return parsed

        return self.encode(len(cells), values), np.any(rejected, axis=0) if rejected else None

    def keeping(self, kept: np.ndarray) -> "Encoder":
        """For some of the inputs. Columns that give none of them are no longer needed."""
        owners = np.repeat(np.arange(len(self.columns)), self._widths)
        needed = np.unique(owners[kept])
        places = np.searchsorted(np.flatnonzero(np.isin(owners, needed)), kept)
        return replace(self, columns=[self.columns[i] for i in needed], kept=places.tolist())

    def describe(self) -> dict[str, Any]:
        columns = [{"type": type(column).__name__} | vars(column) for column in self.columns]
        others = {name: getattr(self, name) for name in ("kept", "identifiers", "missing")}
        return {"columns": columns} | others

    @classmethod
    def described(cls, columns: list[dict[str, Any]], **others: Any) -> "Encoder":
        return cls([COLUMNS[column.pop("type")](**column) for column in columns], **others)
