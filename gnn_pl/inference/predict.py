"""Predicting and scoring whole files, a block of rows at a time."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from gnn_pl.data.table.cells import Cells, Header
from gnn_pl.data.table.files import read_blocks
from gnn_pl.data.table.kinds import named_like_identifier
from gnn_pl.data.table.spelling import Spelling, listed
from gnn_pl.data.table.targets import read_targets
from gnn_pl.data.table.writing import write_table
from gnn_pl.errors import InputError
from gnn_pl.files import require_other_file
from gnn_pl.inference.model import TrainedModel
from gnn_pl.tasks import score

log = logging.getLogger(__name__)


def predict_file(
    model: TrainedModel,
    source: Path | str,
    output: Path | str,
    keep: Sequence[str] = (),
    **spelling: Any,
) -> int:
    """Write a row of predictions for each row of `source`, and return their number.

    Args:
        output: Parquet if it is named so, and otherwise CSV.
        keep: Columns to carry through, besides the identifiers.
        spelling: Settings for an ambiguous file, as for `data=table`.
    """
    require_other_file(output, source)
    return write_table(output, _predictions(model, source, listed(keep), Spelling(**spelling)))


def evaluate_file(model: TrainedModel, source: Path | str, **spelling: Any) -> dict[str, float]:
    """The model's scores on the rows of `source` that have a target."""
    task, encoder = model.task, model.intake.encoder
    if task.kind == "classes" and not task.columns:
        task = replace(task, columns=("label",))
    targets, settings = task.columns or task.outputs, Spelling(**spelling)
    outputs, truths = [], []
    for cells in _blocks(model, source, settings, targets):
        y, known = read_targets(encoder.informed(cells) if encoder else cells, task)
        outputs.append(model.apply(model.intake.from_cells(cells)[0])[known])
        truths.append(torch.from_numpy(task.encode(y[known])))
    if not (rows := sum(map(len, truths))):
        raise InputError(f"{source} has no row with a target.")
    return score(task, torch.cat(outputs), torch.cat(truths)) | {"rows": rows}


def evaluate_data(model: TrainedModel, data: Any) -> dict[str, float]:
    """The model's scores on the test rows of the `DataModule` that it was trained on."""
    data.setup()
    inputs = model.intake.inputs
    if inputs and model.intake.kept is not None:
        data = data.named(inputs.names)
    if (data.train.inputs, data.train.task) != (inputs, model.task):
        raise InputError("The run's data has changed since. Give labelled rows as input=FILE.")
    outputs, y = zip(*((model.apply(x), y) for x, y in data.evaluation("test")[""]), strict=True)
    return score(model.task, torch.cat(outputs), torch.cat(y)) | {"rows": len(data.test)}


def _blocks(
    model: TrainedModel, source: Path | str, spelling: Spelling, others: Sequence[str]
) -> Iterator[Cells]:
    needed = [*others, *model.intake.columns]

    def choose(header: Header) -> list[str]:
        found = (header.get(name) for name in needed)
        return list(dict.fromkeys([*filter(None, found), *_identifiers(model, header)]))

    return read_blocks(source, needed, spelling, choose)


def _identifiers(model: TrainedModel, header: Header) -> list[str]:
    """Those of the training table, and any new column that is named like one."""
    encoder = model.intake.encoder
    known = {header.get(name) for name in (encoder.identifiers if encoder else ())}
    return [name for name in header.names if name in known or named_like_identifier(name)]


def _predictions(
    model: TrainedModel, source: Path | str, keep: list[str], spelling: Spelling
) -> Iterator[pa.Table]:
    carried, rejections = None, 0
    for cells in _blocks(model, source, spelling, keep):
        if carried is None:
            asked = [cells.header.find(name, "keep") for name in keep]
            carried = list(dict.fromkeys([*_identifiers(model, cells.header), *asked]))
        x, rejected = model.intake.from_cells(cells)
        ours = _answers(model, model.apply(x))
        if rejected is not None:
            ours["molecule_rejected"], rejections = rejected, rejections + rejected.sum()
        theirs = {f"input_{name}" if name in ours else name: cells[name] for name in carried}
        yield pa.table(theirs | ours)
    if rejections:
        log.warning("RDKit rejected a molecule in %d rows. See molecule_rejected.", rejections)


def _answers(model: TrainedModel, outputs: Tensor) -> dict[str, Any]:
    task = model.task
    if task.kind == "classes":
        names, chances = task.outputs, model.probabilities(outputs).T
        predictions = {"prediction": pa.array(names).take(outputs.argmax(1).numpy())}
        return predictions | {f"probability_{n}": p for n, p in zip(names, chances, strict=True)}
    prefixes = [f"{name}_" for name in task.outputs] if len(task.outputs) > 1 else [""]
    if task.kind == "regression":
        values = task.decode(outputs.numpy()).T
        return {f"{prefix}prediction": v for prefix, v in zip(prefixes, values, strict=True)}
    columns, answers = {}, task.answers or [("0", "1")] * len(prefixes)
    for prefix, words, chance in zip(
        prefixes, answers, model.probabilities(outputs).T, strict=True
    ):
        columns[f"{prefix}prediction"] = pa.array(words).take((chance > 0.5).astype(np.int8))
        columns[f"{prefix}probability"] = chance
    return columns
