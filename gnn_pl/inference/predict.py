"""Predicting and scoring whole files, a block of rows at a time."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from gnn_pl.core.alerts import alert
from gnn_pl.core.errors import InputError, short_list
from gnn_pl.core.files import require_other_file
from gnn_pl.core.sparse_batch import as_batch, as_matrix
from gnn_pl.data.io.arrays import holds_arrays
from gnn_pl.data.io.cells import Cells, Header
from gnn_pl.data.io.labels import TableTargets
from gnn_pl.data.io.numbers import read_weights
from gnn_pl.data.io.options import ReadOptions, as_list
from gnn_pl.data.io.read_request import ReadRequest
from gnn_pl.data.io.sampling import with_progress
from gnn_pl.data.io.writing import write_table
from gnn_pl.data.outliers import require_real_targets
from gnn_pl.data.preprocessing.grouping import group_labels
from gnn_pl.data.preprocessing.kind_detection import named_like_identifier
from gnn_pl.data.preprocessing.molecule_column import REJECTED, Molecule
from gnn_pl.data.preprocessing.row_checks import DoubtCounter
from gnn_pl.data.splits import split_units
from gnn_pl.inference import arrays, pictures
from gnn_pl.inference.labelled_predictions import Batch
from gnn_pl.inference.model import TrainedModel, as_trained_model
from gnn_pl.inference.predictor import Predictor

log = logging.getLogger(__name__)


def predict_file(
    model: TrainedModel,
    source: Path | str,
    output: Path | str,
    keep: Sequence[str] = (),
    *,
    threshold: float | str | None = None,
    positive: str | None = None,
    interval: float | None = None,
    explain: int | None = None,
    terms: bool = False,
    **spelling: Any,
) -> int:
    """Write a row of predictions for each row of `source`, and return their number.

    Args:
        model: From `load_model` or `Run.fit`, or a fitted estimator.
        source: A CSV, Parquet or Excel file with the columns that the model reads. For a
            model of images, also an image or a folder of them, and for a model of arrays an
            `.npz` or svmlight file.
        output: A `.csv`, `.tsv` or `.parquet` file. One that exists is replaced only if it is an
            earlier file of predictions, unchanged.
        keep: Columns to carry through, besides the identifiers.
        threshold, positive: As for `TrainedModel.thresholds`.
        interval: A level such as 0.9. It adds `lower` and `upper`, or the set of `classes`.
        explain: How many reasons to add for each row, as `reason_1`, `effect_1` and so on.
        terms: For an additive network, add a column for each of `TrainedModel.terms`.
        spelling: Settings for an ambiguous file, as for `TableData`.

    >>> from gnn_pl import MLP, Run, Toy
    >>> model = Run(data=Toy(), progress=False).fit(MLP, max_epochs=1)
    >>> _ = Path("new.csv").write_text("x0,x1,x2\\n2,2,0\\n-2,-2,0\\n")
    >>> predict_file(model, "new.csv", "predictions.csv")
    2
    """
    require_other_file(output, source)
    model = as_trained_model(model)
    asked = Predictor(model, threshold, interval, explain, positive, terms)
    write, path = partial(write_table, output, command="predict"), Path(source).expanduser()
    if (are_images := pictures.holds_images(source, model)) or holds_arrays(path):
        predictions = pictures.predictions if are_images else arrays.predictions
        rows = write(predictions(asked, path, tally := DoubtCounter()))
        _alert(tally, asked, path)
        return rows
    settings = as_list(keep), ReadOptions(**spelling)
    try:
        return write(_predictions(asked, source, *settings, DoubtCounter()))
    except _WholeColumn as found:  # Rare, and only the last row could tell.
        return write(_predictions(replace(asked), source, *settings, DoubtCounter(found.args[0])))


class _WholeColumn(Exception):
    """A column has turned out to be doubtful as a whole, so its rows need their warning."""


def evaluate_file(
    model: TrainedModel,
    source: Path | str,
    *,
    threshold: float | str | None = None,
    positive: str | None = None,
    interval: float | None = None,
    by: str | None = None,
    **spelling: Any,
) -> dict[str, float]:
    """The model's scores on the rows of `source` that have a target, and their number as `rows`.

    If the model was trained with weights and the file has that column, the scores are weighted.
    Rows that get no prediction, such as those of rejected molecules, are left out. Each score's
    95% interval is under `bootstrap/<score>/low` and `high`. A column that is distributed otherwise
    than in training is under `drift/<column>`.

    Args:
        model: From `load_model` or `Run.fit`, or a fitted estimator.
        source: A CSV, Parquet or Excel file with the columns that the model reads, and its targets.
            For a model of images, also a folder with a subfolder for each class.
        threshold, positive: As for `TrainedModel.thresholds`. They add `recall`, `precision` and
            `f1`, and the accuracies are then those at the threshold.
        interval: A level such as 0.9. It adds `coverage`, and the mean `width` or `set_size`.
        by: Any column of the file. Each of its groups' scores is under `by/<group>/<score>`.
        spelling: Settings for an ambiguous file, as for `TableData`.

    >>> from gnn_pl import MLP, Run, Toy
    >>> model = Run(data=Toy(), progress=False).fit(MLP, max_epochs=1)
    >>> _ = Path("known.csv").write_text("x0,x1,x2,label\\n2,2,0,1\\n-2,-2,0,0\\n")
    >>> evaluate_file(model, "known.csv")["accuracy"]
    1.0
    """
    model = as_trained_model(model)
    path, tally, settings = Path(source).expanduser(), DoubtCounter(), ReadOptions(**spelling)
    real = [*as_list(settings.not_missing), *model.preprocessor.not_missing]
    if by is not None and (pictures.holds_images(source, model) or holds_arrays(path)):
        raise InputError(f"by names a column, and {source} is no table. Leave it out.")
    if pictures.holds_images(source, model):
        batches = pictures.labelled(model, path, tally)
    elif holds_arrays(path):
        batches = arrays.labelled(model, path, tally, real)
    else:
        batches = _labelled(model, path, settings, tally, real, by)
    decisions = _for_evaluation(
        model, by, threshold=threshold, interval=interval, positive=positive
    )
    if (first := next(batches, None)) is None:
        raise InputError(f"{source} has no row with a target.")
    scores = decisions.evaluation(chain([first], batches))
    _alert(tally, decisions, path)
    return scores


def _for_evaluation(model: TrainedModel, by: str | None, **asked: Any) -> Predictor:
    """Groups are also compared by the coverage of 90% intervals, if the model has any."""
    if by is not None and asked.get("interval") is None:
        with suppress(InputError):
            return replace(Predictor(model, by=by, **asked), interval=0.9)
    return Predictor(model, by=by, **asked)


def _labelled(
    model: TrainedModel,
    source: Path,
    spelling: ReadOptions,
    tally: DoubtCounter,
    not_missing: list[str],
    by: str | None,
) -> Iterator[Batch]:
    task, preprocessor, targets = model.task, model.preprocessor, list[np.ndarray]()
    for block in _blocks(model, source, spelling, [*task.target_columns, *as_list(by)]):
        y, known = task.read(TableTargets([cells := preprocessor.with_training_formats(block)]))
        x, notes = preprocessor.from_cells(block, tally)
        if REJECTED in notes and preprocessor.rules.skips_rejected_molecules:
            known = known & ~notes[REJECTED]
        if (weights := read_weights(cells, preprocessor.weight, known)) is not None:
            known = known & (weights > 0)
            weights = weights[known]
        elif preprocessor.weight and not targets:
            log.warning('%s has no "%s", so each row counts once.', source, preprocessor.weight)
        targets.append(y[known])
        if known.any():
            labels = (
                None if by is None else group_labels(cells, cells.header.find(str(by), "by"))[known]
            )
            encoded = as_batch(as_matrix(x)[known]), torch.from_numpy(task.encode(y[known]))
            groups = None
            if group := cells.header.get(preprocessor.group or ""):
                groups = group_labels(cells, group)
                # A row without a group stands alone.
                groups = np.where(groups == "", [f"\n{n}" for n in cells.lines], groups)[known]
            yield Batch(*encoded, weights, labels, groups)
    if preprocessor.rules.refuses_missing_codes:
        require_real_targets(np.concatenate(targets), task, not_missing)


def _alert(tally: DoubtCounter, decisions: Predictor, source: Path | str) -> None:
    for message in tally.messages(Path(source).name):
        alert(message)
    if shifts := decisions.drift.shifts():
        log.warning(
            "These columns of %s have drifted from training, by this share of their rows: %s.",
            Path(source).name,
            short_list([f"{name} ({shift:.0%})" for name, shift in shifts.items()]),
        )


def evaluate_data(
    model: TrainedModel, data: Any, by: str | None = None, **asked: Any
) -> dict[str, float]:
    """The model's scores on the test rows of the `DataModule` that it was trained on."""
    data.setup()
    inputs = model.preprocessor.inputs
    if inputs and model.preprocessor.kept is not None:
        data = data.select_named_inputs(inputs.names)
    data = data.with_mender(model.preprocessor.mender)
    labels, batches = None if by is None else data.test_labels(str(by)), data.evaluation("test")[""]
    groups = split_units(data.test)
    labelled = (
        Batch(x, y, weights, *(None if own is None else own[rows] for own in (labels, groups)))
        for (x, y, weights), rows in zip(
            batches.with_weights(), batches.plan_epoch()[1], strict=True
        )
    )
    return _for_evaluation(model, by, **asked).evaluation(labelled)


def _blocks(
    model: TrainedModel, source: Path | str, spelling: ReadOptions, others: Sequence[str]
) -> Iterator[Cells]:
    needed = [*others, *model.preprocessor.needed]
    optional = [name for name in (model.preprocessor.weight, model.preprocessor.group) if name]

    def choose(header: Header) -> list[str]:
        found = (header.get(name) for name in (*needed, *optional))
        return list(dict.fromkeys([*filter(None, found), *_identifiers(model, header)]))

    # A new file without a header may also be without the target.
    names, targets = model.preprocessor.unnamed, model.task.target_columns
    layouts = [names, [name for name in names if name not in targets]] if names else []
    unnamed = {len(layout): layout for layout in layouts}
    request = ReadRequest(Path(source), needed, spelling, choose, unnamed, model.preprocessor.rules)
    molecules = (c.name for c in model.preprocessor.columns if isinstance(c, Molecule))
    request = replace(request, molecule=next(molecules, request.molecule))
    return with_progress("Predicting", request, None)


def _identifiers(model: TrainedModel, header: Header) -> list[str]:
    """Those of the training table, and any new column that is named like one."""
    known = {header.get(name) for name in model.preprocessor.identifiers}
    return [name for name in header.names if name in known or named_like_identifier(name)]


def _predictions(
    decisions: Predictor,
    source: Path | str,
    keep: list[str],
    spelling: ReadOptions,
    tally: DoubtCounter,
) -> Iterator[pa.Table]:
    model, carried, marked = decisions.model, None, 0
    for cells in _blocks(model, source, spelling, keep):
        if carried is None:
            asked = [cells.header.find(name, "keep") for name in keep]
            carried = list(dict.fromkeys([*_identifiers(model, cells.header), *asked]))
        x, notes = model.preprocessor.from_cells(cells, tally)
        marked += int(np.count_nonzero(notes["warning"]))
        notes["warning"] = pa.array(notes["warning"], pa.string())
        ours = decisions.columns(cells, x)
        if REJECTED in notes and model.preprocessor.rules.skips_rejected_molecules:
            ours = {name: pa.array(values, mask=notes[REJECTED]) for name, values in ours.items()}
        ours |= notes
        theirs = {f"input_{name}" if name in ours else name: cells[name] for name in carried}
        yield pa.table(theirs | ours)
    if tally.widespread() - tally.confirmed:
        raise _WholeColumn(tally.widespread())
    _alert(tally, decisions, source)
    if marked:
        log.info("%d of %d rows have a warning.", marked, tally.rows)
