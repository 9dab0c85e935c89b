"""Explaining a model's predictions in the terms of the user's own columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gnn_pl.core.errors import InputError, suggestion
from gnn_pl.core.inputs import numbered
from gnn_pl.core.tasks import Task
from gnn_pl.inference.held_out import HeldOut
from gnn_pl.inference.reasons import Explanation, integrated_gradients, summed
from gnn_pl.inference.thresholds import positive_place
from gnn_pl.preprocessing.preprocessor import Preprocessor
from gnn_pl.tables.cells import Cells


@dataclass
class Explainer:
    """Its arguments are a `TrainedModel`'s.

    Attributes:
        names: Of the features: each is a column, or a part of one such as a word.
        is_part: For each, whether it is such a part, which has no value that a user wrote.
        owners: For each of the network's inputs, the place of its feature.
    """

    network: nn.Module
    task: Task
    preprocessor: Preprocessor
    held_out: HeldOut | None

    def __post_init__(self) -> None:
        inputs, kept = self.preprocessor.inputs, self.preprocessor.columns_kept
        each = [
            (name, True) if column.has_parts else (column.name, False)
            for column in self.preprocessor.columns
            for name in column.inputs()
        ]
        each = each if kept is None else [each[i] for i in kept]
        each = each or [(name, False) for name in (inputs.names if inputs else ())]
        if not each:
            raise InputError("This model knows no names for its inputs, so it cannot give reasons.")
        places = {feature: place for place, feature in enumerate(dict.fromkeys(each))}
        self.names, self.is_part = [name for name, _ in places], [part for _, part in places]
        self.owners = np.array([places[feature] for feature in each])

    @torch.inference_mode(False)
    def __call__(self, x: Tensor, given: Cells | Any, output: str | None) -> Explanation:
        """For a batch `x`, and the cells or the array that it was encoded from."""
        x = x.to(next(self.network.parameters()).dtype, copy=True)
        with torch.no_grad():
            outputs = self.network(x)
        names = self.task.outputs or numbered("", outputs.shape[1])
        rows, places = np.arange(len(x)), self._places(outputs, names, output)

        def predict(batch: Tensor) -> Tensor:
            return self.task.activate(self.network(batch))[rows, places]

        average = self.held_out.average if self.held_out else None
        effects, base = integrated_gradients(predict, x, average)
        center = self.task.decode(np.zeros((1, len(names))))[0, places]
        each = len(names) // max(len(self.task.scale), 1)
        scale = np.repeat(self.task.scale or 1.0, each)[places]
        values = summed(effects, self.owners, len(self.names)) * scale[:, None]
        data = self._data(x, given)
        return Explanation(values, center + scale * base, data, self.names, np.array(names)[places])

    def _places(self, outputs: Tensor, names: tuple[str, ...], output: str | None) -> np.ndarray:
        """The output that is explained in each row."""
        if self.task.has_classes and (each := self.task.chances(outputs)):
            place = positive_place(each[0], self.held_out, output)
            return each[0].chosen if place is None else np.full(len(outputs), place)
        if output is None and self.task.has_classes:
            return outputs.argmax(1).numpy()
        if output is None and len(names) > 1:
            raise InputError(f"Name the output to explain. {suggestion('', names)}")
        if output is not None and output not in names:
            raise InputError(f'The model has no output "{output}". {suggestion(output, names)}')
        return np.full(len(outputs), names.index(output or names[0]))

    def _data(self, x: Tensor, given: Cells | Any) -> np.ndarray:
        if not isinstance(given, Cells):
            values = given.toarray() if hasattr(given, "toarray") else given.reshape(len(x), -1)
            kept = self.preprocessor.kept
            return np.asarray(values if kept is None else values[:, kept])
        data = np.empty((len(x), len(self.names)), object)
        if any(self.is_part):
            data[:, self.owners] = x.to_dense().numpy()
        for place in np.flatnonzero(np.logical_not(self.is_part)):
            data[:, place] = [
                np.nan if v is None else v for v in given[self.names[place]].to_pylist()
            ]
        return data
