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
from gnn_pl.inference.reasons import Explanation, integrated_gradients, rebased, sum_by_feature
from gnn_pl.inference.thresholds import positive_index
from gnn_pl.inference.training_means import reference_row
from gnn_pl.methods.base import terms_of
from gnn_pl.nn.adapted import Link

AVERAGING = "(averaging the members)"


@dataclass
class Explainer:
    """Computes reasons and terms for batches. Its arguments are the fields of a `TrainedModel`.

    Attributes:
        names: The names of the features. Each is a column, or a part of one such as a word.
        is_part: For each feature, whether it is such a part, which has no cell in the table.
        owners: For each of the network's inputs, the index of its feature.
    """

    network: nn.Module
    task: Task
    preprocessor: Preprocessor
    held_out: HeldOutSummary | None

    def __post_init__(self) -> None:
        self._terms = terms_of(self.network)
        inputs, kept = self.preprocessor.inputs, self.preprocessor.columns_kept
        features = [
            (name, True) if column.has_parts else (column.name, False)
            for column in self.preprocessor.columns
            for name in column.inputs()
        ]
        features = features if kept is None else [features[i] for i in kept]
        features = features or [(name, False) for name in (inputs.names if inputs else ())]
        if not features:
            raise InputError("This model knows no names for its inputs, so it cannot give reasons.")
        indices = {feature: index for index, feature in enumerate(dict.fromkeys(features))}
        self.names, self.is_part = [name for name, _ in indices], [part for _, part in indices]
        self.owners = np.array([indices[feature] for feature in features])

    @torch.inference_mode(False)
    def __call__(self, x: Tensor, raw: Cells | Any, output: str | None) -> Explanation:
        """Explain a batch `x`, which was encoded from the cells or the array `raw`."""
        x = x.to(next(self.network.parameters()).dtype, copy=True)
        with torch.no_grad():
            outputs = self.network(x)
        names = self.task.outputs or numbered("", outputs.shape[1])
        rows, indices = np.arange(len(x)), self._output_indices(outputs, names, output)

        def predict(batch: Tensor) -> Tensor:
            return self.task.activate(self.network(batch))[rows, indices]

        start, typical = self._start(x, indices), self.held_out.typical if self.held_out else None
        is_uniform = not x.is_sparse and len(set(indices)) == 1
        if typical and is_uniform and self._has_exact_effects(outputs):
            with torch.no_grad():
                base = predict(start).double().numpy()
            values = self._exact_effects(x, start[0], indices)
            change = self.task.activate(outputs)[rows, indices].double().numpy() - base
            values *= self._link_factors(values.sum(1), change, base)[:, None]
            values, base = rebased(values, base + change - values.sum(1), base)
        else:
            effects, base = integrated_gradients(predict, x, start)
            values = sum_by_feature(effects, self.owners, len(self.names))
        if typical:
            values, base = rebased(values, base, typical.prediction.double().numpy()[indices])
        center = self.task.decode(np.zeros((1, len(names))))[0, indices]
        outputs_per_target = len(names) // max(len(self.task.scale), 1)
        scale = np.repeat(self.task.scale or 1.0, outputs_per_target)[indices]
        values, base = values * scale[:, None], center + scale * base
        return Explanation(values, base, self._cells(x, raw), self.names, np.array(names)[indices])

    @torch.no_grad()
    def terms(self, x: Tensor, output: str | None) -> Explanation:
        """Split an additive network's sum for a batch into terms that are centred on 0."""
        if not self._terms:
            raise InputError("Only an additive network is a sum of terms. Use explain.")
        x = x.to(next(self.network.parameters()).dtype)
        reference = reference_row(x, self.held_out.average if self.held_out else None).to(x.dtype)
        outputs, found = self.network(x), self._terms.values(x, reference)
        classes, rows = self.task.outputs, np.arange(len(x))
        indices = self._output_indices(outputs, classes, output)
        terms, base = torch.stack([*found.values()]), self.network(reference[None])
        link = self._terms.link
        base, total = (self._before_link(link, part) for part in (base, outputs))
        typical = self.held_out.typical if self.held_out else None
        if typical and typical.terms is not None:
            terms, base = terms - typical.terms[:, None], base + typical.terms.sum(0)
        inputs = self.preprocessor.inputs
        columns = list(dict.fromkeys(inputs.columns or inputs.names)) if inputs else []
        names = [" & ".join(columns[column] for column in key) for key in found]
        if link:  # The members are averaged after their links, which leaves a small remainder.
            terms = torch.cat([terms, (total - base - terms.sum(0))[None]])
            names.append(AVERAGING)
        factors, offsets = self._term_scale(link)
        values, base = (part.double().numpy() @ factors for part in (terms, base))
        base_values = (base[0] + offsets)[indices]
        values = values[:, rows, indices].T
        return Explanation(values, base_values, values, names, np.array(classes)[indices])

    def _term_scale(self, link: Link | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the matrix and the offsets that turn sums into log odds, logarithms or units."""
        task, count = self.task, len(self.task.outputs)
        factors = np.diag(np.array(task.scale or 1 / np.array(task.temperature or [1.0] * count)))
        offsets = np.array(task.center or task.offsets or [0.0] * count)
        if task.has_classes and count == 2:
            return factors @ [[1, -1], [-1, 1]], offsets - offsets[::-1]
        for index, bend in enumerate(link.bends.tolist() if link else ()):
            if bend:
                factors[index, index], offsets[index] = bend, np.log(task.center[index])
        return factors, offsets

    def _before_link(self, link: Link | None, outputs: Tensor) -> Tensor:
        """Invert the link function, treating it as an exact logarithm."""
        if link is None:
            return outputs
        scale, center = outputs.new_tensor(self.task.scale), outputs.new_tensor(self.task.center)
        logs = (1 + outputs * scale / center).clamp(min=1e-12).log()
        return (logs / link.bends.clamp(min=1e-12)).where(link.bends > 0, outputs)

    def _start(self, x: Tensor, indices: np.ndarray) -> Tensor:
        """Return the row that each row is compared with. For sparse rows, it has no entries."""
        held_out = self.held_out
        if x.is_sparse or not held_out or held_out.average is None:
            return torch.zeros_like(x.values() if x.is_sparse else x)
        if held_out.typical and held_out.typical.rows is not None:
            return held_out.typical.rows[indices].to(x)
        return held_out.average.to(x).expand_as(x)

    def _has_exact_effects(self, outputs: Tensor) -> bool:
        """Return whether exact Shapley values apply. They do not for more than two classes."""
        has_two_classes = type(self.task) is Classes and outputs.shape[1] == 2
        has_one_sum = has_two_classes or type(self.task) in (Labels, Regression)
        is_exact = self._terms is not None and self._terms.has_shapley_values
        return has_one_sum and is_exact and not any(self.is_part)

    def _exact_effects(self, x: Tensor, start: Tensor, indices: np.ndarray) -> np.ndarray:
        """Return each column's Shapley value in the sum before the link, `(rows, features)`."""
        assert self._terms
        effects = self._terms.shapley_values(x, start).double().numpy()
        if self.task.has_classes:
            effects = effects - effects[..., ::-1]
        effects = effects[:, np.arange(len(x)), indices].T
        columns = self._terms.columns.numpy()
        features = self.owners[np.unique(columns, return_index=True)[1]]
        return sum_by_feature(effects, features, len(self.names))

    def _link_factors(self, sums: np.ndarray, change: np.ndarray, base: np.ndarray) -> np.ndarray:
        """Return the positive factor that turns a row's effects on the sum into final effects."""
        at_start = np.ones(len(base)) if type(self.task) is Regression else base * (1 - base)
        is_clear = (abs(sums) > 0.05) & (change * sums > 0)
        return np.where(is_clear, change / np.where(is_clear, sums, 1), at_start)

    def _output_indices(
        self, outputs: Tensor, names: tuple[str, ...], output: str | None
    ) -> np.ndarray:
        """Return the index of the output to explain in each row."""
        if self.task.has_classes and (targets := self.task.class_probabilities(outputs)):
            index = positive_index(targets[0], self.held_out, output)
            return targets[0].chosen if index is None else np.full(len(outputs), index)
        if output is None and self.task.has_classes:
            return outputs.argmax(1).numpy()
        if output is None and len(names) > 1:
            raise InputError(f"Name the output to explain. {suggestion('', names)}")
        if output is not None and output not in names:
            raise InputError(f'The model has no output "{output}". {suggestion(output, names)}')
        return np.full(len(outputs), names.index(output or names[0]))

    def _cells(self, x: Tensor, raw: Cells | Any) -> np.ndarray:
        if not isinstance(raw, Cells):
            values = raw.toarray() if hasattr(raw, "toarray") else raw.reshape(len(x), -1)
            kept = self.preprocessor.kept
            return np.asarray(values if kept is None else values[:, kept])
        data = np.empty((len(x), len(self.names)), object)
        if any(self.is_part):
            data[:, self.owners] = x.to_dense().numpy()
        for index in np.flatnonzero(np.logical_not(self.is_part)):
            cells = raw[self.names[index]].to_pylist()
            data[:, index] = [np.nan if cell is None else cell for cell in cells]
        return data
