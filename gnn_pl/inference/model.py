"""A trained network with its preprocessor and task, read back from a checkpoint."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from gnn_pl.core.alerts import alert
from gnn_pl.core.errors import InputError
from gnn_pl.core.serialization import from_stored
from gnn_pl.core.sparse_batch import row_slices
from gnn_pl.core.tasks import Task
from gnn_pl.data.io.cells import Cells
from gnn_pl.data.preprocessing.molecule_column import REJECTED
from gnn_pl.data.preprocessing.preprocessor import Preprocessor
from gnn_pl.data.preprocessing.row_checks import DoubtCounter
from gnn_pl.inference.checkpoint import (
    checkpoint_errors,
    model_description,
    read_checkpoint,
    stored_structure,
)
from gnn_pl.inference.explainer import Explainer
from gnn_pl.inference.held_out_summary import HeldOutSummary
from gnn_pl.inference.intervals import Intervals
from gnn_pl.inference.reasons import Explanation
from gnn_pl.inference.run_folder import load_molecules, why_unfinished
from gnn_pl.inference.thresholds import find_thresholds
from gnn_pl.methods.catalog import NETWORKS, NetworkFactory, build_network
from gnn_pl.nn.ensemble import Ensemble
from gnn_pl.wiring.forms import accept_wiring

_BATCH = 512


@dataclass
class TrainedModel:
    """A network with all that it needs to predict from raw rows.

    Its methods take a table: a DataFrame, an Arrow table, a dictionary of columns, or a list of
    rows as dictionaries. A model that was not trained on a table also takes an array of rows as its
    data set stores them: for images, bytes or floats from 0 to 1. Rows that are unlike
    the training rows draw a `DataWarning`. A molecule that RDKit rejects gets no prediction: its
    numbers are NaN, its class is `None`, and its set of classes is empty.

    Args:
        network: In evaluation mode.
        task: Turns the network's outputs into predictions.
        preprocessor: Turns rows into the network's inputs.
        held_out: What a `Run` keeps of its validation rows, for goals and intervals.

    >>> from gnn_pl import MLP, Run, Toy
    >>> model = Run(data=Toy(), progress=False).fit(MLP, max_epochs=1)
    >>> model.predict([[-2, -2, 0], [2, 2, 0]]).tolist()
    ['0', '1']
    """

    network: nn.Module
    task: Task
    preprocessor: Preprocessor
    held_out: HeldOutSummary | None = None

    def predict(
        self, x: Any, threshold: float | str | None = None, positive: str | None = None
    ) -> np.ndarray:
        """`(rows,)` of class names, or `(rows, outputs)` of labels as 0 or 1, or of numbers.

        Args:
            x: A table, or an array of `(rows, inputs)`.
            threshold, positive: As for `thresholds`. By default the likeliest class is predicted,
                or with class weights, the one that they favour.
        """
        outputs, rejected = self._outputs(x)
        if threshold is None:
            return _blanked(self.task.predict(outputs), rejected)
        found = find_thresholds(self.task, self.held_out, threshold, positive, outputs.shape[1])
        each = [
            t.applied(c)
            for t, c in zip(found.values(), self.task.class_probabilities(outputs), strict=True)
        ]
        if self.task.has_classes:
            return _blanked(np.array(each[0].classes)[each[0].chosen], rejected)
        return _blanked(np.column_stack([chances.chosen for chances in each]), rejected)

    def thresholds(self, threshold: float | str, positive: str | None = None) -> dict[str, float]:
        """The probability from which the positive class, or each label, is predicted, by its name.

        Args:
            threshold: A number, or a goal to meet on validation rows: `f1`, `recall:0.8`,
                `precision:0.9`, or `costs:5:1` if a miss costs five times a false alarm.
            positive: The class that it is for. Of two it is by default a yes, or else the rarer.
        """
        found = find_thresholds(self.task, self.held_out, threshold, positive)
        return {name: each.value for name, each in found.items()}

    def interval(self, x: Any, level: float = 0.9) -> np.ndarray:
        """What holds the truth for that share of the rows, if they are like the validation rows.

        Args:
            x: A table, or an array of `(rows, inputs)`.
            level: Above 0 and below 1.

        Returns:
            For numbers `(rows, targets, 2)`, the lower and the upper bound. For classes
            `(rows, classes)`, true for those in the set. For labels `(rows, labels, 2)`, likewise
            for no and for yes.
        """
        intervals = Intervals(self.task, self.held_out, level)
        if intervals.spread:
            bounds = [
                _blanked(np.stack(intervals.bounds(batch, self.apply(batch)), -1), rejected)
                for batch, _, rejected in self._batches(x)
            ]
            return np.concatenate(bounds)
        outputs, rejected = self._outputs(x)
        sets = [
            held & ~rejected[:, None]
            for held in intervals.sets(self.task.class_probabilities(outputs))
        ]
        return sets[0] if self.task.has_classes else np.stack(sets, 1)

    def explain(self, x: Any, output: str | None = None) -> Explanation:
        """Say what each column adds to each row's probability or number.

        For an additive network these are exact Shapley values, and otherwise integrated gradients.

        Args:
            x: A table, or an array of `(rows, inputs)`.
            output: The class, label or target to explain. Of two classes it is by default the
                positive one, as for `thresholds`, and of more each row's predicted one.
        """
        explainer = Explainer(**vars(self))
        return self._explained(x, lambda batch, given: explainer(batch, given, output))

    def terms(self, x: Any, output: str | None = None) -> Explanation:
        """Take an additive network's prediction apart into a term for each column and each field.

        Each term has a mean of 0 on training rows. With `base_values`, they add up to the log odds,
        to the predicted number, or for a target with a link to its logarithm. Among more than two
        classes they add up to the class's logit.

        Args:
            x, output: As for `explain`.
        """
        explainer = Explainer(**vars(self))
        return self._explained(x, lambda batch, _: explainer.terms(batch, output))

    def warnings(self, x: Any) -> np.ndarray:
        """Give `(rows,)` of text: what is unlike training in each row, or an empty string.

        Args:
            x: A table, or an array of `(rows, inputs)`.
        """
        if Cells.is_table(x):
            return self.preprocessor.from_cells(Cells.of(x), DoubtCounter())[1]["warning"]
        x = sparse.csr_array(x) if sparse.issparse(x) else np.atleast_1d(x)
        return self.preprocessor.checked_array(x, DoubtCounter())[1]["warning"]

    def predict_proba(self, x: Any) -> np.ndarray:
        """`(rows, outputs)`, the probability of each class or label, in `task.outputs`' order.

        Args:
            x: A table, or an array of `(rows, inputs)`.
        """
        outputs, rejected = self._outputs(x)
        return _blanked(self.task.probabilities(outputs), rejected)

    def encode(self, x: Any) -> np.ndarray:
        """`(rows, inputs)` of float32: what the network and its ONNX graph read.

        Args:
            x: A table, or an array of `(rows, inputs)`.
        """
        return torch.cat([batch.to_dense() for batch, *_ in self._batches(x)]).numpy()

    def outputs(self, x: Any) -> Tensor:
        """`(rows, outputs)`, the network's own values: logits, or standardised targets.

        Args:
            x: A table, or an array of `(rows, inputs)`.
        """
        outputs, rejected = self._outputs(x)
        return outputs.masked_fill(torch.from_numpy(rejected)[:, None], torch.nan)

    @torch.no_grad()
    def apply(self, encoded: Tensor) -> Tensor:
        """As `outputs`, for rows that have been through the preprocessor.

        Args:
            encoded: `(rows, inputs)`, dense or torch sparse.
        """
        dtype = next(self.network.parameters()).dtype
        return torch.cat([self.network(batch.to(dtype)) for batch in row_slices(encoded, _BATCH)])

    def _explained(self, x: Any, explain: Callable[[Tensor, Any], Explanation]) -> Explanation:
        parts = []
        for batch, given, rejected in self._batches(x):
            parts.append(why := explain(batch, given))
            why.values, why.base_values = (
                _blanked(v, rejected) for v in (why.values, why.base_values)
            )
        names = "values", "base_values", "data", "explained"
        joined = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return Explanation(feature_names=parts[0].feature_names, **joined)

    def _outputs(self, x: Any) -> tuple[Tensor, np.ndarray]:
        parts = [(self.apply(batch), rejected) for batch, _, rejected in self._batches(x)]
        return torch.cat([part[0] for part in parts]), np.concatenate([part[1] for part in parts])

    def _batches(self, x: Any) -> Iterator[tuple[Tensor, Any, np.ndarray]]:
        """Each encoded and as it was given, with `(rows,)` that is true for a rejected molecule."""
        tally = DoubtCounter()
        if Cells.is_table(x):
            encoded, notes = self.preprocessor.from_cells(cells := Cells.of(x), tally)
            rejected = notes.get(REJECTED, np.zeros(len(cells), bool))
            rejected = rejected & self.preprocessor.rules.skips_rejected_molecules
            for number, batch in enumerate(row_slices(encoded, _BATCH)):
                rows = slice(number * _BATCH, (number + 1) * _BATCH)
                yield batch, cells if len(cells) <= _BATCH else cells.take(rows), rejected[rows]
        else:
            x = sparse.csr_array(x) if sparse.issparse(x) else np.atleast_1d(x)
            for start in range(0, max(x.shape[0], 1), _BATCH):
                batch = self.preprocessor.from_array(given := x[start : start + _BATCH], tally)
                yield batch, given, np.zeros(len(batch), bool)
        for message in tally.messages("the input"):
            alert(message)


def _blanked(values: np.ndarray, rejected: np.ndarray) -> np.ndarray:
    """With NaN, or `None` among names, in the rows that get no prediction."""
    if not rejected.any():
        return values
    are_names = values.dtype.kind == "U"
    values = values.astype(object if are_names else np.result_type(values, np.float32))
    values[rejected] = None if are_names else np.nan
    return values


def load_model(path: Path | str, network: nn.Module | NetworkFactory | None = None) -> TrainedModel:
    """Open a trained model. No code in the file is run.

    Args:
        path: A run's folder, or a checkpoint of a `TrainingModule`.
        network: Only for a network of your own, which a checkpoint cannot name. Give its class,
            which gets the settings that a `Run` stored, or a network that you have built.

    Returns:
        The model, on the CPU.

    Raises:
        InputError: If `path` is the folder of a run that has not finished. Name its checkpoint to
            open that all the same.

    >>> from gnn_pl import MLP, Run, Toy
    >>> _ = Run(data=Toy(), folder="my_run", progress=False).fit(MLP, max_epochs=1)
    >>> load_model("my_run").predict_proba({"x0": [2], "x1": [2], "x2": [0]}).shape
    (1, 2)
    """
    path = Path(path).expanduser()
    is_folder = path.is_dir()
    path = path / "model.ckpt" if is_folder else path
    if is_folder and not path.exists() and (why := why_unfinished(path.parent, None)):
        raise InputError(f"The run in {path.parent} {why}")
    with checkpoint_errors(path):
        checkpoint = read_checkpoint(path)
        why = why_unfinished(path.parent, checkpoint)
    if why and is_folder:
        raise InputError(f"The run in {path.parent} {why}\nTo use it half trained, name {path}.")
    with checkpoint_errors(path):
        model = build_untrained_model(model_description(checkpoint), network)
        weights = {
            name.removeprefix("network."): value
            for name, value in checkpoint["state_dict"].items()
            if name.startswith("network.")
        }
        try:
            model.network.load_state_dict(weights)
        except RuntimeError as error:
            if network is None:
                raise
            cause = " ".join(str(error).split())[:200]
            raise InputError(f"Its weights do not fit the given network. {cause}") from error
    model.network.eval()
    if not all(value.isfinite().all() for value in model.network.parameters()):
        raise InputError(
            f"{path} has weights that are NaN: its run diverged. Train with a lower lr."
        )
    if why:
        alert(f"{path} may be only half trained: it is from a run that {why}")
    load_molecules(path.parent, model.preprocessor)
    return model


def as_trained_model(model: Any) -> TrainedModel:
    """The model itself, or that of a fitted estimator."""
    if not isinstance(model := getattr(model, "model_", model), TrainedModel):
        raise InputError(
            f"A {type(model).__name__} is no trained model. Fit it, or use load_model."
        )
    return model


def build_untrained_model(
    about: dict[str, Any], network: nn.Module | NetworkFactory | None
) -> TrainedModel:
    """The model that a checkpoint describes, before its weights are loaded."""
    task, preprocessor = (
        Task(**from_stored(about["task"])),
        Preprocessor.from_description(about["preprocessor"]),
    )
    if not isinstance(network, nn.Module):
        name, settings = about["network"]["name"], from_stored(about["network"]["settings"])
        if network is None and name is None:
            raise InputError(
                "It holds a network of your own. Build that and pass it as network, or give a "
                "command network=MODULE.CLASS."
            )
        # What a `partial` of the user's sets comes before what was stored.
        settings |= getattr(network, "keywords", {})
        factory = partial(network or NETWORKS[name], **settings)
        try:
            network = build_network(factory, preprocessor.inputs, task, stored_structure(about))
        except (TypeError, ValueError) as error:
            if name is not None:
                raise
            raise InputError(f"The given network cannot be built from it: {error}") from error
        network = network if name is None else network.float()  # Whatever torch's default is.
    if (members := about["network"].get("ensemble")) and not isinstance(network, Ensemble):
        network = Ensemble([network, *(copy.deepcopy(network) for _ in range(members - 1))])
    held_out = HeldOutSummary.described(about["held_out"], task) if "held_out" in about else None
    return TrainedModel(accept_wiring(network), task, preprocessor, held_out)
