"""Predicting for image files, a block at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from gnn_pl.core.alerts import alert
from gnn_pl.core.errors import InputError
from gnn_pl.data.preprocessing.image_files import (
    class_number,
    class_of,
    find_images,
    is_image,
    pixel_range,
    printable_name,
    read_images,
)
from gnn_pl.data.preprocessing.row_checks import DoubtCounter
from gnn_pl.inference.labelled_predictions import Batch
from gnn_pl.inference.model import TrainedModel
from gnn_pl.inference.predictor import Predictor

_BLOCK = 512


def holds_images(source: Path | str, model: TrainedModel) -> bool:
    """Whether it is an image, or a folder for a model of images. A table may be a folder too."""
    path, inputs = Path(source).expanduser(), model.preprocessor.inputs
    return is_image(path) or (path.is_dir() and bool(inputs and inputs.image_shape))


def predictions(decisions: Predictor, source: Path, tally: DoubtCounter) -> Iterator[pa.Table]:
    """A row for each image, under its name within `source`. A damaged one's is blank."""
    folder = source if source.is_dir() else source.parent
    for paths, images, faults in _blocks(decisions.model, source):
        names = [printable_name(path.relative_to(folder).as_posix()) for path in paths]
        is_read = np.array(faults) == ""
        images = images[is_read] if is_read.any() else images[:1]  # One row gives the columns.
        counted = tally if is_read.any() else DoubtCounter()
        x, notes = decisions.model.preprocessor.checked_array(images, counted)
        warnings = np.array([why and f"It cannot be read: {why}." for why in faults], object)
        warnings[is_read] = notes.pop("warning")[: is_read.sum()]
        rows = pa.array(is_read.cumsum() - 1, mask=~is_read)
        table = pa.table(decisions.columns(images, x) | notes).take(rows)
        yield table.add_column(0, "file", [names]).append_column("warning", [warnings.tolist()])


def labelled(model: TrainedModel, folder: Path, tally: DoubtCounter) -> Iterator[Batch]:
    """Batches of the images that can be read, each with the class of its subfolder."""
    rows = 0
    for paths, images, faults in _blocks(model, folder):
        known = [i for i, path in enumerate(paths) if folder in path.parents[1:] and not faults[i]]
        y = [class_number(class_of(paths[i], folder), model.task.outputs) for i in known]
        if known:
            rows += len(known)
            yield Batch(model.preprocessor.from_array(images[known], tally), torch.tensor(y))
    if not rows:
        raise InputError(f"{folder} has no subfolders of images. Give each class its own.")


def _blocks(
    model: TrainedModel, source: Path
) -> Iterator[tuple[list[Path], np.ndarray, list[str]]]:
    shape = model.preprocessor.inputs and model.preprocessor.inputs.image_shape
    if not shape or shape[0] not in (1, 3):
        raise InputError(f"{source} is an image, and this model was not trained on any.")
    if not source.exists():
        raise InputError(f"{source} does not exist. Check the path.")
    paths = find_images(source) if source.is_dir() else [source]
    scale = model.preprocessor.pixel_range
    if scale is None and model.preprocessor.rules.shares_pixel_scale:  # Its own images had 8 bits.
        scale = pixel_range(paths)
    for start in range(0, len(paths), _BLOCK):
        images, faults = read_images(block := paths[start : start + _BLOCK], shape, scale)
        for path, why in zip(block, faults, strict=True):
            if why:
                alert(printable_name(f"{path} cannot be read ({why}), so it has no prediction."))
        yield block, images, faults
