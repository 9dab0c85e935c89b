"""Checking a run's `monotone` against its data, and settling which class it speaks of."""

import logging
from functools import partial

import numpy as np

from gnn_pl.core.errors import InputError, suggestion
from gnn_pl.data.io.options import FLAGS, are_flags, normalize_label
from gnn_pl.data.module import DataModule
from gnn_pl.data.preprocessing.numeric_columns import (
    OUTLIER_SUFFIX,
    Date,
    Flag,
    Number,
)
from gnn_pl.inference.thresholds import class_index
from gnn_pl.methods.additive.monotone import checked_signs
from gnn_pl.methods.additive.network import AdditiveNetwork
from gnn_pl.methods.catalog import NetworkFactory

log = logging.getLogger(__name__)


def with_constraints_settled(network: NetworkFactory, data: DataModule) -> NetworkFactory:
    """Give the network its constrained columns as the data spells them, and its positive class."""
    settings = getattr(network, "keywords", {})
    if getattr(network, "func", None) is not AdditiveNetwork or settings.get("monotone") is None:
        return network
    columns = {column.name: column for column in data.preprocessor.columns}
    names, task, signs = [*columns] or data.train.inputs.names, data.train.task, {}
    for asked, sign in checked_signs(settings["monotone"]).items():
        name = (
            asked
            if asked in names
            else {normalize_label(n): n for n in names}.get(normalize_label(asked))
        )
        if name is None:
            raise InputError(
                f'monotone names "{asked}", which is not a column that the model reads. '
                f"{suggestion(asked, names)}"
            )
        if name in columns and type(columns[name]) not in (Number, Flag, Date):
            raise InputError(
                f'monotone names "{name}", which holds {columns[name].kind}. Only numbers and '
                "dates have an order to follow."
            )
        signs[name] = sign
    if not signs:
        return network
    positive, what = None, "The prediction"
    if task.has_classes:
        positive = _positive_class(data, settings.get("positive"))
        what = f'The probability of "{positive}"'
    for sign, verb in ((1, "rise"), (-1, "fall")):
        if own := [name for name in signs if signs[name] == sign]:
            log.info("%s can only %s as these grow: %s.", what, verb, ", ".join(own))
    return partial(AdditiveNetwork, **settings | {"monotone": signs, "positive": positive})


def require_constraints_can_hold(network: NetworkFactory, data: DataModule, mended: bool) -> None:
    """Refuse what would come between a constrained column and the network.

    Args:
        network, data: From `with_constraints_settled`, and after any screen.
    """
    is_additive = getattr(network, "func", None) is AdditiveNetwork
    signs = (getattr(network, "keywords", {}).get("monotone") if is_additive else None) or {}
    if signs and mended:
        raise InputError("mend=true changes the inputs, and so would break monotone. Use only one.")
    with_marks = {c.name for c in data.preprocessor.columns if isinstance(c, Number) and c.far}
    for name in checked_signs(signs):
        needed = [name, *[f"{name} {OUTLIER_SUFFIX}"] * (name in with_marks)]
        if lost := [each for each in needed if each not in data.train.inputs.names]:
            raise InputError(
                f'The screen left out the input "{lost[0]}", which monotone needs. Raise '
                "search.max_inputs, or leave that column out of monotone."
            )


def _positive_class(data: DataModule, asked: object) -> str:
    """As for a threshold: the class that is asked for, or a yes, or else the rarer."""
    classes = data.train.task.outputs
    if len(classes) != 2:
        raise InputError(
            f"monotone needs two classes, labels or numbers as the target, but it has "
            f"{len(classes)} classes, which have no order."
        )
    if asked is not None:
        return classes[class_index(classes, asked)]
    if are_flags(list(classes)):
        return classes[int(FLAGS[normalize_label(classes[1])])]
    counts = np.bincount(data.train.y, minlength=2)
    return classes[int(counts[1] <= counts[0])]
