"""All the fitted columns of a table, which together make a network's inputs."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from gnn_pl.data.table.cells import Cells
from gnn_pl.data.table.columns import COLUMNS, Column, Molecule, Words
from gnn_pl.data.table.spelling import listed


@dataclass(eq=False)
class Encoder:
    """
    Args:
        kept: Which of the columns' inputs the network reads. By default all.
        identifiers: Columns that predictions carry through.
        missing, verbatim: Those settings of the training file's `Spelling`.
        usual: The decimal mark or order of dates that each column had there.
    """

    columns: list[Column]
    kept: list[int] | None = None
    identifiers: tuple[str, ...] = ()
    missing: list[str] = field(default_factory=list)
    verbatim: list[str] = field(default_factory=list)
    usual: dict[str, Any] = field(default_factory=dict)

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

    def informed(self, cells: Cells) -> Cells:
        """New cells, with what is known of the training file's spelling."""
        missing = [*listed(cells.spelling.missing), *self.missing]
        spelling = replace(cells.spelling, missing=missing, verbatim=self.verbatim)
        return replace(cells, spelling=spelling, usual=self.usual)

    def read(self, cells: Cells) -> tuple[Any, np.ndarray | None]:
        """The inputs and, if there are molecules, the rows in which RDKit rejected one."""
        cells, rejected = self.informed(cells), []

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
        return {f.name: getattr(self, f.name) for f in fields(self)} | {"columns": columns}

    @classmethod
    def described(cls, columns: list[dict[str, Any]], **others: Any) -> "Encoder":
        return cls([COLUMNS[column.pop("type")](**column) for column in columns], **others)
