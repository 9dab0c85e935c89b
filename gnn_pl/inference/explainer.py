"""Explaining a model's predictions in the terms of the user's own columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gnn_pl.core.errors import InputError, suggestion
from gnn_pl.core.inputs import numbered
from gnn_pl.core.tasks import Classes, Labels, Regression, Task
from gnn_pl.data.io.cells import Cells
from gnn_pl.data.preprocessing.preprocessor import Preprocessor
from gnn_pl.inference.held_out_summary import HeldOutSummary
from gnn_pl.inference.reasons import Explanation, integrated_gradients, rebased, summed
from gnn_pl.inference.thresholds import positive_index
from gnn_pl.inference.typical import reference_row
from gnn_pl.methods.base import terms_of
from gnn_pl.nn.adapted import Link

AVERAGING = "(averaging the members)"


@dataclass
class Explainer:
    """Computes reasons and terms for batches. Its arguments are the fields of a `TrainedModel`.

    Attributes:
        names: Of the features: each is a column, or a part of one such as a word.
        is_part: For each, whether it is such a part, which has no value that a user wrote.
        owners: For each of the network's inputs, the place of its feature.
    """

    network: nn.Module
    task: Task
    preprocessor: Preprocessor
    held_out: HeldOutSummary | None

    def __post_init__(self) -> None:
        self._terms = terms_of(self.network)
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

        start, typical = self._start(x, places), self.held_out.typical if self.held_out else None
        if (
            typical
            and not x.is_sparse
            and len(set(places)) == 1
            and self._has_exact_effects(outputs)
        ):
            with torch.no_grad():
                base = predict(start).double().numpy()
            values = self._exact_effects(x, start[0], places)
            moved = self.task.activate(outputs)[rows, places].double().numpy() - base
            values *= self._slopes(values.sum(1), moved, base)[:, None]
            values, base = rebased(values, base + moved - values.sum(1), base)
        else:
            effects, base = integrated_gradients(predict, x, start)
            values = summed(effects, self.owners, len(self.names))
        if typical:
            values, base = rebased(values, base, typical.prediction.double().numpy()[places])
        center = self.task.decode(np.zeros((1, len(names))))[0, places]
        each = len(names) // max(len(self.task.scale), 1)
        scale = np.repeat(self.task.scale or 1.0, each)[places]
        values = values * scale[:, None]
        data = self._data(x, given)
        return Explanation(values, center + scale * base, data, self.names, np.array(names)[places])

    @torch.no_grad()
    def terms(self, x: Tensor, output: str | None) -> Explanation:
        """Take an additive network's sum for a batch apart into terms that are centred on 0."""
        if not self._terms:
            raise InputError("Only an additive network is a sum of terms. Use explain.")
        x = x.to(next(self.network.parameters()).dtype)
        reference = reference_row(x, self.held_out.average if self.held_out else None).to(x.dtype)
        outputs, found = self.network(x), self._terms.values(x, reference)
        classes, rows = self.task.outputs, np.arange(len(x))
        places = self._places(outputs, classes, output)
        terms, base = torch.stack([*found.values()]), self.network(reference[None])
        link = self._terms.link
        base, whole = (self._before_link(link, part) for part in (base, outputs))
        typical = self.held_out.typical if self.held_out else None
        if typical and typical.terms is not None:
            terms, base = terms - typical.terms[:, None], base + typical.terms.sum(0)
        inputs = self.preprocessor.inputs
        columns = list(dict.fromkeys(inputs.columns or inputs.names)) if inputs else []
        names = [" & ".join(columns[column] for column in key) for key in found]
        if link:  # The members are averaged after their links, which leaves a little over.
            terms, names = (
                torch.cat([terms, (whole - base - terms.sum(0))[None]]),
                [*names, AVERAGING],
            )
        factors, offsets = self._term_scale(link)
        values, base = (part.double().numpy() @ factors for part in (terms, base))
        base_values = (base[0] + offsets)[places]
        values = values[:, rows, places].T
        return Explanation(values, base_values, values, names, np.array(classes)[places])

    def _term_scale(self, link: Link | None) -> tuple[np.ndarray, np.ndarray]:
        """Give the matrix and the offsets that turn sums into log odds, logarithms or units."""
        task, count = self.task, len(self.task.outputs)
        factors = np.diag(np.array(task.scale or 1 / np.array(task.temperature or [1.0] * count)))
        offsets = np.array(task.center or task.offsets or [0.0] * count)
        if task.has_classes and count == 2:
            return factors @ [[1, -1], [-1, 1]], offsets - offsets[::-1]
        for place, bend in enumerate(link.bends.tolist() if link else ()):
            if bend:
                factors[place, place], offsets[place] = bend, np.log(task.center[place])
        return factors, offsets

    def _before_link(self, link: Link | None, outputs: Tensor) -> Tensor:
        """Give the sums for which an exact logarithm as the link would give these outputs."""
        if link is None:
            return outputs
        ratios = 1 + outputs * outputs.new_tensor(self.task.scale) / outputs.new_tensor(
            self.task.center
        )
        return (ratios.clamp(min=1e-12).log() / link.bends.clamp(min=1e-12)).where(
            link.bends > 0, outputs
        )

    def _start(self, x: Tensor, places: np.ndarray) -> Tensor:
        """Give the row that each row is compared with. For sparse rows, it has no entries."""
        held_out = self.held_out
        if x.is_sparse or not held_out or held_out.average is None:
            return torch.zeros_like(x.values() if x.is_sparse else x)
        if held_out.typical and held_out.typical.rows is not None:
            return held_out.typical.rows[places].to(x)
        return held_out.average.to(x).expand_as(x)

    def _has_exact_effects(self, outputs: Tensor) -> bool:
        """Among more than two classes, no one sum decides a class's probability."""
        has_one_sum = type(self.task) in (Labels, Regression) or (
            type(self.task) is Classes and outputs.shape[1] == 2
        )
        is_exact = self._terms is not None and self._terms.has_shapley_values
        return has_one_sum and is_exact and not any(self.is_part)

    def _exact_effects(self, x: Tensor, start: Tensor, places: np.ndarray) -> np.ndarray:
        """Give each column's Shapley value in the sum before the link, `(rows, features)`."""
        assert self._terms
        effects = self._terms.shapley_values(x, start).double().numpy()
        if self.task.has_classes:
            effects = effects - effects[..., ::-1]
        effects = effects[:, np.arange(len(x)), places].T
        columns = self._terms.columns.numpy()
        features = self.owners[np.unique(columns, return_index=True)[1]]
        return summed(effects, features, len(self.names))

    def _slopes(self, sums: np.ndarray, moved: np.ndarray, base: np.ndarray) -> np.ndarray:
        """Give the one positive factor for each row that takes its effects through the link."""
        at_start = np.ones(len(base)) if type(self.task) is Regression else base * (1 - base)
        is_clear = (abs(sums) > 0.05) & (moved * sums > 0)
        return np.where(is_clear, moved / np.where(is_clear, sums, 1), at_start)

    def _places(self, outputs: Tensor, names: tuple[str, ...], output: str | None) -> np.ndarray:
        """The output that is explained in each row."""
        if self.task.has_classes and (each := self.task.class_probabilities(outputs)):
            place = positive_index(each[0], self.held_out, output)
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
