"""The `Preprocessor`, which holds everything that was fitted to turn rows into inputs."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from torch import Tensor

from gnn_pl.core.errors import InputError, short_list
from gnn_pl.core.inputs import Inputs
from gnn_pl.core.registry import Registry
from gnn_pl.core.serialization import to_stored, with_attributes
from gnn_pl.core.sparse_batch import as_batch
from gnn_pl.data.io.cells import Cells, is_text
from gnn_pl.data.io.numbers import read_numbers
from gnn_pl.data.io.options import as_list
from gnn_pl.data.preprocessing import molecule_column, numeric_columns, text_column  # noqa: F401
from gnn_pl.data.preprocessing.columns import COLUMNS, Column
from gnn_pl.data.preprocessing.mender_scaling import MENDED, MendedScaling, without_mender
from gnn_pl.data.preprocessing.ranges import FAR, WIDTHS
from gnn_pl.data.preprocessing.row_checks import Doubt, DoubtCounter
from gnn_pl.data.preprocessing.scaling import SCALINGS, NoScaling, PixelScaling, Scaling
from gnn_pl.formats.rules import CURRENT_RULES, Rules
from gnn_pl.mending.mender import Mender

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Preprocessor:
    """Turns new rows, from a table or an array, into a network's inputs.

    A data set fits one on its training rows, and the checkpoint keeps it.

    Args:
        inputs: The network's inputs. `None` if it was trained from a loader of your own.
        scaling: Scales an array of raw values, as the data set stores them.
        columns: One encoder for each of a table's columns. If there are none, a table must have
            a column of raw values for each input.
        kept: After a screen, the indices of `inputs` among an array's columns.
        width: The number of an array's columns, before any screen.
        columns_kept: After a screen, the indices of `inputs` among those that `columns` give.
        identifiers: Columns that are copied to the predictions.
        missing: The `data.missing` setting of the training file.
        verbatim: The `data.verbatim` setting of the training file.
        usual: The decimal mark or date order of each column in the training file.
        spellings: For each column of labels, the spellings that several training rows used.
        units: The unit of each numeric column in the training file, if it had one.
        weight: The column of sample weights.
        not_missing: Targets that look like a code for a missing value, but are real.
        pixel_range: The values that are black and white in images of more than 8 bits.
        first_index: The index of the first input in an svmlight file.
        group: The column whose equal values mark rows that belong together.
        unnamed: If the training file had no header, the names that its columns were given.
        ranges: If there are no `columns`, `(2, inputs)`: the rounded bounds of the raw values.
        rules: The rules by which cells are read. A stored model keeps its own.

    >>> from gnn_pl import Toy
    >>> (data := Toy()).setup()
    >>> data.preprocessor.needed, data.preprocessor.from_array(np.zeros((5, 3))).shape
    (['x0', 'x1', 'x2'], torch.Size([5, 3]))
    """

    inputs: Inputs | None = None
    scaling: Scaling = field(default_factory=NoScaling)
    columns: list[Column] = field(default_factory=list)
    kept: list[int] | None = None
    width: int | None = None
    columns_kept: list[int] | None = None
    identifiers: tuple[str, ...] = ()
    missing: list[str] = field(default_factory=list)
    verbatim: list[str] = field(default_factory=list)
    usual: dict[str, Any] = field(default_factory=dict)
    unnamed: tuple[str, ...] = ()
    ranges: Tensor | None = None
    rules: Rules = CURRENT_RULES
    spellings: dict[str, list[str]] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    weight: str | None = None
    not_missing: list[str] = field(default_factory=list)
    pixel_range: tuple[float, float] | None = None
    first_index: int | None = None
    group: str | None = None

    @property
    def mender(self) -> Mender | None:
        """The fitted `Mender` through which `scaling` passes rows, if the model has one."""
        return self.scaling.mender if isinstance(self.scaling, MendedScaling) else None

    @property
    def needed(self) -> list[str]:
        """The names of the columns that a table must have."""
        if self.columns:
            return [column.name for column in self.columns]
        if not self.inputs:
            raise InputError("This model knows no names for its inputs, so it takes only arrays.")
        return list(self.inputs.names)

    def from_cells(
        self, cells: Cells, counter: DoubtCounter | None = None
    ) -> tuple[Tensor, dict[str, np.ndarray]]:
        """Encode a table as `(rows, inputs)`, and return `(rows,)` notes by name, like `warning`.

        Args:
            cells: A table with the `needed` columns, in any order.
            counter: Counts what differs from the training rows. Without it, nothing is checked.
        """
        absent = [name for name in self.needed if not cells.header.get(name)]
        if len(absent) > 1:  # For a single absent column, the lookup below suggests a similar name.
            source, first = cells.header.source, next(iter(cells.columns), None)
            is_transposed = first and is_text(cells[first]) and absent[0] in cells.strings(first)
            advice = " They are rows of it, so set data.transpose=true." if is_transposed else ""
            names = short_list(absent, 8)
            raise InputError(f"{source} lacks columns that the model needs: {names}.{advice}")
        notes: dict[str, np.ndarray] = {}
        if not self.columns:
            x = np.column_stack([read_numbers(cells, name) for name in self.needed])
            for row, column in np.argwhere(np.isnan(x))[:1]:
                reason = "and this model takes no missing values. Fill it in."
                raise cells.cell_error(self.needed[column], row, reason)
            doubts = self._range_doubts(x) if counter else []
            batch = self._from_values(x, notes, doubts)
        else:
            cells, doubts = self.with_training_formats(cells), []

            def values(column: Column) -> Any:
                parsed = column.parse(cells, column.name)
                for key, own in column.notes(parsed).items():
                    if own.dtype == bool:
                        notes[key] = own | notes.get(key, False)
                    else:
                        notes[f"{column.name}_{key}" if key in notes else key] = own
                doubts.extend((column.name, d) for d in (column.doubts(parsed) if counter else ()))
                return parsed

            x = self.encode_columns(len(cells), values)
            batch = self._from_values(x, notes, doubts) if self.mender else as_batch(x)
        if counter:
            notes["warning"] = counter.add(doubts, len(cells), lambda n, row: cells[n][row].as_py())
        return batch, notes

    def from_array(self, x: Any, counter: DoubtCounter | None = None) -> Tensor:
        """Scale an array, and return the network's inputs as `(rows, inputs)`.

        Args:
            x: Raw rows with all inputs, also any that a screen dropped: dense, CSR, or images.
            counter: As for `from_cells`.
        """
        return self.checked_array(x, counter)[0]

    def checked_array(
        self, x: Any, counter: DoubtCounter | None
    ) -> tuple[Tensor, dict[str, np.ndarray]]:
        """Return what `from_array` does, and the notes on the rows, as `from_cells` does.

        Args:
            x: As for `from_array`.
            counter: As for `from_cells`.
        """
        if self.inputs:
            if self.columns and isinstance(without_mender(self.scaling), NoScaling):
                raise InputError(
                    "This model reads columns by name. Give it a table, not an array. It needs "
                    f"{short_list([column.name for column in self.columns])}."
                )
            width = self.width or len(self.inputs)
            if x.shape[1:] != self.inputs.image_shape and np.prod(x.shape[1:]) != width:
                raise InputError(f"x must be (rows, {width}), but is {x.shape}.")
            x = x.reshape(x.shape[0], width)
        if x.dtype.kind not in "buif" or not np.isfinite(x.data if sparse.issparse(x) else x).all():
            raise InputError("x must hold finite numbers. Fill or drop the other values.")
        x = x if self.kept is None else x[:, self.kept]
        notes: dict[str, np.ndarray] = {}
        doubts = self._range_doubts(x) if counter else []
        batch, names = self._from_values(x, notes, doubts), self.inputs.names if self.inputs else ()
        if counter:
            notes["warning"] = counter.add(doubts, len(batch), lambda n, i: x[i, names.index(n)])
        return batch, notes

    def encode_columns(self, rows: int, values: Callable[[Column], Any]) -> Any:
        """Encode all columns as `(rows, inputs)` of float32, in a CSR array if any is sparse.

        Args:
            rows: The number of rows.
            values: Returns a column's parsed values.
        """
        blocks = (column.encode(values(column)) for column in self.columns)
        if any(column.is_sparse for column in self.columns):
            x = sparse.hstack([sparse.csr_array(b, dtype=np.float32) for b in blocks], "csr")
        else:
            x = np.empty((rows, sum(self._widths)), np.float32, order="F")
            spans = zip(self._widths, np.cumsum(self._widths), strict=True)
            for column, block, (width, end) in zip(self.columns, blocks, spans, strict=True):
                if np.shape(block) != (rows, width):
                    raise InputError(
                        f"{type(column).__name__}.encode must give ({rows}, {width}), a column for "
                        f"each of its inputs(), but gave {np.shape(block)}."
                    )
                x[:, end - width : end] = block
            x = np.ascontiguousarray(x)
        return x if self.columns_kept is None else x[:, self.columns_kept]

    def with_training_formats(self, cells: Cells) -> Cells:
        """Return the cells with the training file's rules, formats, units and read options.

        Args:
            cells: A table of new rows.
        """
        if not self.columns:
            return replace(cells, units={})
        missing = [*as_list(cells.options.missing), *self.missing]
        options = replace(cells.options, missing=missing, verbatim=self.verbatim)
        cells.file.rules = self.rules
        return replace(cells, options=options, training_formats=self.usual, units=self.units)

    def keeping(self, kept: np.ndarray) -> "Preprocessor":
        """Return a copy that gives only some inputs, without the columns that then give none.

        Args:
            kept: The indices of the inputs to keep, in ascending order.
        """
        owners = np.repeat(np.arange(len(self.columns)), self._widths)
        needed = np.unique(owners[kept])
        indices = np.searchsorted(np.flatnonzero(np.isin(owners, needed)), kept)
        columns = [self.columns[i] for i in needed]
        return replace(self, columns=columns, columns_kept=indices.tolist())

    def describe(self) -> dict[str, Any]:
        """Return the fitted values as a dictionary, in the form that a checkpoint stores."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "rules"} | {
            "revision": self.rules.revision,
            "inputs": self.inputs and asdict(self.inputs),
            "scaling": _describe_part(without_mender(self.scaling)),
            "mender": self.mender and dict(self.mender.state_dict()),
            "columns": [_describe_part(column) for column in self.columns],
        }

    @classmethod
    def from_description(cls, about: dict[str, Any]) -> "Preprocessor":
        """Rebuild a preprocessor from a checkpoint, and return it.

        Args:
            about: The dictionary that `describe` returned.
        """
        parts = {
            "rules": Rules.of_revision(about["revision"]),
            "inputs": about["inputs"] and Inputs(**about["inputs"]),
            "scaling": _restore_part(SCALINGS, about["scaling"]),
            "columns": [_restore_part(COLUMNS, column) for column in about["columns"]],
        }
        if state := about.get("mender"):
            (mender := Mender()).load_state_dict(state)
            parts["scaling"] = MendedScaling(mender, parts["scaling"])
        plain = {key: value for key, value in about.items() if key not in ("mender", "revision")}
        return cls(**plain | parts)

    @cached_property
    def _widths(self) -> list[int]:
        return [len(column.inputs()) for column in self.columns]

    def _range_doubts(self, x: Any) -> list[tuple[str, Doubt]]:
        if self.ranges is None or not self.inputs or sparse.issparse(x):
            return []
        low, high = self.ranges.numpy()
        margin = WIDTHS * (high - low)
        far = ((x < low - margin) | (x > high + margin)) & (low < high)
        return [(self.inputs.names[i], Doubt(FAR, far[:, i])) for i in np.flatnonzero(far.any(0))]

    def _from_values(
        self, x: Any, notes: dict[str, np.ndarray], doubts: list[tuple[str, Doubt]]
    ) -> Tensor:
        """Scale raw values. What a mender finds is added to `notes` and `doubts`."""
        are_pixels = isinstance(without_mender(self.scaling), PixelScaling)
        if are_pixels and x.dtype != np.uint8 and (x > 1).any():
            raise InputError("Pixels must be bytes, or numbers from 0 to 1. Scale them.")
        if not isinstance(self.scaling, MendedScaling):
            return self.scaling(x)
        batch, notes[MENDED], found = self.scaling.checked(x)
        doubts += found
        return batch


def _describe_part(part: Any) -> dict[str, Any]:
    try:
        if not isinstance(part, Column | Scaling):
            raise TypeError("code, and is no Scaling")
        left_out = {"known": None} if isinstance(part, molecule_column.Molecule) else {}
        fitted = vars(part) | left_out  # Fingerprints are stored beside the checkpoint.
        return {"kind": Registry.name_of(type(part)), "fitted": to_stored(fitted)}
    except TypeError as error:
        # Do not fail the run: its scores are valid, and the checkpoint can still resume it.
        problem = (
            f"{type(part).__name__} holds {error}, which a checkpoint cannot. To predict from one, "
            "keep only numbers, text, arrays and tensors in a subclass of Scaling or Column."
        )
        log.warning(problem)
        return {"problem": problem}


def _restore_part(kinds: dict[str, Any], about: dict[str, Any]) -> Any:
    if "problem" in about:
        raise InputError(about["problem"])
    return with_attributes(kinds[about["kind"]], about["fitted"])
