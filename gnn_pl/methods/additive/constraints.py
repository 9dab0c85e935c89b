"""Checking a run's `monotone` against its data, and choosing the class that it applies to."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gnn_pl.core.errors import InputError, suggestion
from gnn_pl.data.io.options import FLAGS, are_flags, class_index, normalize_label
from gnn_pl.data.preprocessing.numeric_columns import OUTLIER_SUFFIX, Date, Flag, Number
from gnn_pl.methods.additive.monotone import validate_signs

if TYPE_CHECKING:
    from gnn_pl.data.module import DataModule

log = logging.getLogger(__name__)


def resolve_constraints(
    arguments: dict[str, Any], mend: bool, data: "DataModule"
) -> dict[str, Any]:
    """Validate `monotone`, and return it with exact column names, along with `positive`.

    Raises:
        InputError: If a column is unknown or has no order, or if a mender or the screen would
            change or drop a constrained input.
    """
    if arguments.get("monotone") is None or not (given := validate_signs(arguments["monotone"])):
        return {}
    if mend:
        raise InputError("mend=true changes the inputs, and so would break monotone. Use only one.")
    if data.kept is not None:  # This is the second call, after the screen.
        _require_inputs_kept(given, data)
        return {}
    columns = {column.name: column for column in data.preprocessor.columns}
    names, task, signs = [*columns] or data.train.inputs.names, data.train.task, {}
    normalized = {normalize_label(name): name for name in names}
    for requested, sign in given.items():
        name = requested if requested in names else normalized.get(normalize_label(requested))
        if name is None:
            raise InputError(
                f'monotone names "{requested}", which is not a column that the model reads. '
                f"{suggestion(requested, names)}"
            )
        if name in columns and type(columns[name]) not in (Number, Flag, Date):
            raise InputError(
                f'monotone names "{name}", which holds {columns[name].kind}. Only numbers and '
                "dates have an order to follow."
            )
        signs[name] = sign
    positive = _positive_class(data, arguments.get("positive")) if task.has_classes else None
    log.info(describe_constraints(signs, positive))
    return {"monotone": signs, "positive": positive}


def describe_constraints(signs: Mapping[str, int], positive: str | None) -> str:
    """Say in a sentence how the prediction may move with each constrained column."""
    subject = f'The probability of "{positive}"' if positive else "The prediction"
    moves = (f"{'rises' if sign > 0 else 'falls'} with {name}" for name, sign in signs.items())
    return f"{subject} only {', '.join(moves)}."


def _require_inputs_kept(signs: Mapping[str, int], data: "DataModule") -> None:
    with_indicator = {c.name for c in data.preprocessor.columns if isinstance(c, Number) and c.far}
    for name in signs:
        needed = [name, *[f"{name} {OUTLIER_SUFFIX}"] * (name in with_indicator)]
        if lost := [each for each in needed if each not in data.train.inputs.names]:
            raise InputError(
                f'The screen left out the input "{lost[0]}", which monotone needs. Raise '
                "search.max_inputs, or leave that column out of monotone."
            )


def _positive_class(data: "DataModule", requested: object) -> str:
    """Choose the requested class, or else the one that means yes, or else the rarer one."""
    classes = data.train.task.outputs
    if len(classes) != 2:
        raise InputError(
            f"monotone needs two classes, labels or numbers as the target, but it has "
            f"{len(classes)} classes, which have no order."
        )
    if requested is not None:
        return classes[class_index(classes, requested)]
    if are_flags(list(classes)):
        return classes[int(FLAGS[normalize_label(classes[1])])]
    counts = np.bincount(data.train.y, minlength=2)
    return classes[int(counts[1] <= counts[0])]
