"""Reading a table, an array file or image files as batches, without loading a table whole."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from gnn_pl.core.alerts import alert
from gnn_pl.core.errors import InputError, short_list
from gnn_pl.core.sparse_batch import as_batch, as_matrix
from gnn_pl.data.io.arrays import holds_arrays, read_npz, read_svmlight, svmlight_columns
from gnn_pl.data.io.cells import Cells, Header
from gnn_pl.data.io.labels import TableTargets
from gnn_pl.data.io.numbers import read_weights
from gnn_pl.data.io.options import ReadOptions, as_list
from gnn_pl.data.io.read_request import ReadRequest
from gnn_pl.data.io.sampling import with_progress
from gnn_pl.data.outliers import require_real_targets
from gnn_pl.data.preprocessing import image_files
from gnn_pl.data.preprocessing.kind_detection import group_labels, named_like_identifier
from gnn_pl.data.preprocessing.molecule_column import Molecule
from gnn_pl.data.preprocessing.row_checks import DoubtCounter
from gnn_pl.inference.batches import BATCH_ROWS, Batch, encode_batch, encode_batches
from gnn_pl.inference.drift import Drift
from gnn_pl.inference.model import TrainedModel

log = logging.getLogger(__name__)


class SuspiciousColumns(Exception):
    """A whole column is suspicious, so the table must be read again to warn about its rows."""


@dataclass
class Source(ABC):
    """A file or a folder of rows for a model.

    Args:
        doubts: Counts the values that are unlike the training rows.
        keep, by: For a table, the columns to copy to the predictions, and to break scores down by.
    """

    model: TrainedModel
    path: Path
    options: ReadOptions
    doubts: DoubtCounter
    keep: Sequence[str] = ()
    by: str | None = None

    @abstractmethod
    def batches(self) -> Iterator[Batch]:
        """Yield every row, with the columns to write beside its prediction."""

    @abstractmethod
    def labelled_batches(self) -> Iterator[Batch]:
        """Yield the rows that can be scored, with their targets."""

    def warn(self, drift: Drift) -> None:
        """After the last batch, warn about suspicious values and about columns that drifted."""
        for message in self.doubts.messages(self.path.name):
            alert(message)
        if shifts := drift.shifts():
            message = "These columns of %s have drifted from training, by this share of their rows"
            columns = short_list([f"{name} ({shift:.0%})" for name, shift in shifts.items()])
            log.warning(message + ": %s.", self.path.name, columns)

    def _check_targets(self, y: np.ndarray) -> None:
        """Raise if a target looks like a code for a missing value, such as -999."""
        if self.model.preprocessor.rules.refuses_missing_codes:
            real = [*as_list(self.options.not_missing), *self.model.preprocessor.not_missing]
            require_real_targets(y, self.model.task, real)


def open_source(model: TrainedModel, path: Path | str, *settings: Any, **named: Any) -> Source:
    """Create the right kind of `Source` for `path`. A folder may also hold a table's parts."""
    path, inputs = Path(path).expanduser(), model.preprocessor.inputs
    if image_files.is_image(path) or (path.is_dir() and inputs and inputs.image_shape):
        return ImageFiles(model, path, *settings, **named)
    return (ArrayFile if holds_arrays(path) else TableFile)(model, path, *settings, **named)


class TableFile(Source):
    """A CSV, Parquet or Excel table."""

    def batches(self) -> Iterator[Batch]:
        for cells in self._blocks(self.keep):
            kept = [cells.header.find(name, "keep") for name in self.keep]
            copied = [*self._identifiers(cells.header), *kept]
            batch = encode_batch(self.model.preprocessor, cells, self.doubts)
            yield replace(batch, identifiers={name: cells[name] for name in copied})
        if self.doubts.widespread() - self.doubts.confirmed:
            raise SuspiciousColumns(self.doubts.widespread())

    def labelled_batches(self) -> Iterator[Batch]:
        task, preprocessor, targets = self.model.task, self.model.preprocessor, list[np.ndarray]()
        for block in self._blocks([*task.target_columns, *as_list(self.by)]):
            y, known = task.read(TableTargets([cells := preprocessor.with_training_formats(block)]))
            batch = encode_batch(preprocessor, block, self.doubts)
            known = known & ~batch.skipped
            if (weights := read_weights(cells, name := preprocessor.weight, known)) is not None:
                known = known & (weights > 0)
            elif name and not targets:
                log.warning('%s has no "%s", so each row counts once.', self.path, name)
            targets.append(y[known])
            if known.any():
                x, encoded = as_batch(as_matrix(batch.x)[known]), task.encode(y[known])
                by = None if self.by is None else cells.header.find(str(self.by), "by")
                columns = weights, group_labels(cells, by) if by else None, self._groups(cells)
                selected: Any = (None if column is None else column[known] for column in columns)
                yield Batch(x, torch.from_numpy(encoded), *selected)
        self._check_targets(np.concatenate(targets))

    def _groups(self, cells: Cells) -> np.ndarray | None:
        if not (name := cells.header.get(self.model.preprocessor.group or "")):
            return None
        groups = group_labels(cells, name)  # A row without a group forms one by itself.
        return np.where(groups == "", [f"\n{line}" for line in cells.lines], groups)

    def _blocks(self, extra_columns: Sequence[str]) -> Iterator[Cells]:
        preprocessor, targets = self.model.preprocessor, self.model.task.target_columns
        needed = [*extra_columns, *preprocessor.needed]
        optional = [name for name in (preprocessor.weight, preprocessor.group) if name]

        def choose(header: Header) -> list[str]:
            found = (header.get(name) for name in (*needed, *optional))
            return list(dict.fromkeys([*filter(None, found), *self._identifiers(header)]))

        # A file without a header is matched by its width, with or without the target columns.
        names = preprocessor.unnamed
        layouts = [names, [name for name in names if name not in targets]] if names else []
        unnamed = {len(layout): layout for layout in layouts}
        request = ReadRequest(self.path, needed, self.options, choose, unnamed, preprocessor.rules)
        molecules = (c.name for c in preprocessor.columns if isinstance(c, Molecule))
        request = replace(request, molecule=next(molecules, request.molecule))
        return with_progress("Predicting", request, None)

    def _identifiers(self, header: Header) -> list[str]:
        """List the training table's identifier columns, and new columns that are named like one."""
        known = {header.get(name) for name in self.model.preprocessor.identifiers}
        return [name for name in header.names if name in known or named_like_identifier(name)]


class ArrayFile(Source):
    """An `.npz` or svmlight file."""

    def batches(self) -> Iterator[Batch]:
        x, _ = self._read(needs_y=False)
        yield from encode_batches(self.model.preprocessor, x, self.doubts)

    def labelled_batches(self) -> Iterator[Batch]:
        (x, stored), task = self._read(needs_y=True), self.model.task
        columns, names = stored.reshape(len(stored), -1).T, task.target_columns
        if len(columns) != len(names):
            raise InputError(
                f"{self.path} has {len(columns)} targets, and the model has {len(names)}."
            )
        y, known = task.read(TableTargets([Cells.of(dict(zip(names, columns, strict=True)))]))
        self._check_targets(y)
        labelled = np.flatnonzero(known)
        for start in range(0, len(labelled), BATCH_ROWS):
            rows = labelled[start : start + BATCH_ROWS]
            encoded = self.model.preprocessor.from_array(x[rows], self.doubts)
            yield Batch(encoded, torch.from_numpy(task.encode(y[rows])))

    def _read(self, needs_y: bool) -> tuple[Any, np.ndarray]:
        path, preprocessor = self.path, self.model.preprocessor
        if not path.is_file():
            raise InputError(f"{path} is not a file. Check the path.")
        is_npz = path.suffix.lower() == ".npz"
        x: Any
        x, y = read_npz(path, needs_y) if is_npz else read_svmlight(path)
        if not x.shape[0]:
            raise InputError(f"{path} has no rows.")
        if is_npz:
            return x, y
        width, first = preprocessor.width or len(preprocessor.needed), preprocessor.first_index
        if first is None and not (0 in x.indices or x.shape[1] > width):
            raise InputError(
                f"The model does not know whether the indices in {path} start at 0 or at 1. Give "
                "the rows as an .npz file or a table."
            )
        first = int(0 not in x.indices) if first is None else first
        if x.shape[1] > first + width or (first and 0 in x.indices):
            raise InputError(
                f"{path} has indices from {x.indices.min()} to {x.indices.max()}, and the model "
                f"reads those from {first} to {first + width - 1}."
            )
        return svmlight_columns(x, first, width), y


class ImageFiles(Source):
    """An image, or a folder of images. For scoring, each subfolder is a class."""

    def batches(self) -> Iterator[Batch]:
        folder = self.path if self.path.is_dir() else self.path.parent
        for paths, images, errors in self._blocks():
            failed = np.array(errors) != ""
            # An unreadable image is not checked, and borrows a row that is blanked later.
            images = images[:1] if failed.all() else images[~failed]
            doubts = DoubtCounter() if failed.all() else self.doubts
            batch = encode_batch(self.model.preprocessor, images, doubts)
            rows = ((~failed).cumsum() - 1).clip(min=0)
            failures = [f"It cannot be read: {error}." for error in errors]
            warnings = np.where(failed, failures, batch.notes.pop("warning")[rows])
            notes = {name: pa.array(note[rows], mask=failed) for name, note in batch.notes.items()}
            names = [image_files.printable_name(p.relative_to(folder).as_posix()) for p in paths]
            x, raw, notes["warning"] = batch.x[rows], images[rows], warnings
            yield Batch(x, raw=raw, skipped=failed, identifiers={"file": names}, notes=notes)

    def labelled_batches(self) -> Iterator[Batch]:
        folder, classes, count = self.path, self.model.task.outputs, 0
        for paths, images, errors in self._blocks():
            rows = [i for i, p in enumerate(paths) if folder in p.parents[1:] and not errors[i]]
            if rows:
                count += len(rows)
                names = [image_files.class_of(paths[i], folder) for i in rows]
                y = torch.tensor([image_files.class_number(name, classes) for name in names])
                yield Batch(self.model.preprocessor.from_array(images[rows], self.doubts), y)
        if not count:
            raise InputError(f"{folder} has no subfolders of images. Give each class its own.")

    def _blocks(self) -> Iterator[tuple[list[Path], np.ndarray, list[str]]]:
        """Yield paths, their images, and for each why it cannot be read, or an empty string."""
        preprocessor = self.model.preprocessor
        shape = preprocessor.inputs and preprocessor.inputs.image_shape
        if not shape or shape[0] not in (1, 3):
            raise InputError(f"{self.path} is an image, and this model was not trained on any.")
        if not self.path.exists():
            raise InputError(f"{self.path} does not exist. Check the path.")
        paths = image_files.find_images(self.path) if self.path.is_dir() else [self.path]
        scale = preprocessor.pixel_range
        if scale is None and preprocessor.rules.shares_pixel_scale:  # Training images had 8 bits.
            scale = image_files.pixel_range(paths)
        for start in range(0, len(paths), BATCH_ROWS):
            block = paths[start : start + BATCH_ROWS]
            images, errors = image_files.read_images(block, shape, scale)
            for path, error in zip(block, errors, strict=True):
                if error:
                    message = f"{path} cannot be read ({error}), so it has no prediction."
                    alert(image_files.printable_name(message))
            yield block, images, errors
