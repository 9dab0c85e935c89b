"""A trained network with its preprocessor and task, and loading one from a checkpoint."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gnn_pl.core.alerts import alert
from gnn_pl.core.errors import InputError
from gnn_pl.core.serialization import from_stored
from gnn_pl.core.sparse_batch import row_slices
from gnn_pl.core.tasks import Task
from gnn_pl.data.preprocessing.preprocessor import Preprocessor
from gnn_pl.data.preprocessing.row_checks import DoubtCounter
from gnn_pl.inference.batches import BATCH_ROWS, Batch, as_rows, encode_batch, encode_batches
from gnn_pl.inference.checkpoint import (
    checkpoint_errors,
    model_description,
    read_checkpoint,
    stored_structure,
)
from gnn_pl.inference.explainer import Explainer
from gnn_pl.inference.held_out_summary import HeldOutSummary
from gnn_pl.inference.predictor import Predictions, Predictor
from gnn_pl.inference.reasons import Explanation
from gnn_pl.inference.run_folder import load_molecules, why_unfinished
from gnn_pl.inference.thresholds import find_thresholds
from gnn_pl.methods.catalog import NetworkFactory, build_network, network_named
from gnn_pl.nn.ensemble import Ensemble
from gnn_pl.wiring.forms import accept_wiring


@dataclass
class TrainedModel:
    """A network with everything that it needs to predict from raw rows.

    Its methods take a table: a DataFrame, an Arrow table, a dictionary of columns, or a list of
    rows as dictionaries. A model that was not trained on a table also takes an array of rows as its
    data set stores them: for images, bytes or floats from 0 to 1. Rows that are unlike the training
    rows cause a `DataWarning`. A molecule that RDKit rejects gets no prediction: its numbers are
    NaN, its class is `None`, and its set of classes is empty.

    Args:
        network: The trained network, in evaluation mode.
        task: Turns the network's outputs into predictions.
        preprocessor: Turns rows into the network's inputs.
        held_out: A `Run`'s summary of its validation rows, for thresholds and intervals.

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
        """Predict `(rows,)` class names, `(rows, labels)` of 0 or 1, or `(rows, outputs)` numbers.

        Args:
            x: A table, or an array of `(rows, inputs)`.
            threshold, positive: As for `thresholds`. By default the likeliest class is predicted,
                after any class weights are applied.
        """
        if threshold is None:
            return self._predict(x, lambda p: self.task.predict(p.outputs))

        def decide(predictions: Predictions) -> np.ndarray:
            if self.task.has_classes:
                return predictions.decisions[0].chosen_names()
            return np.column_stack([label.chosen for label in predictions.decisions])

        return self._predict(x, decide, threshold=threshold, positive=positive)

    def thresholds(self, threshold: float | str, positive: str | None = None) -> dict[str, float]:
        """Return the lowest probability at which the positive class, or each label, is predicted.

        Args:
            threshold: A number, or a goal to meet on validation rows: `f1`, `recall:0.8`,
                `precision:0.9`, or `costs:5:1` if a false negative costs five false positives.
            positive: The positive class. Of two classes, the default is the one that means yes, or
                else the rarer one.
        """
        thresholds = find_thresholds(self.task, self.held_out, threshold, positive)
        return {name: each.value for name, each in thresholds.items()}

    def interval(self, x: Any, level: float = 0.9) -> np.ndarray:
        """Compute conformal prediction intervals for numbers, or prediction sets for classes.

        Args:
            x: A table, or an array of `(rows, inputs)`.
            level: The share of rows whose true target is covered, if they are like the validation
                rows. It is above 0 and below 1.

        Returns:
            For numbers `(rows, targets, 2)`, the lower and the upper bound. For classes
            `(rows, classes)`, true for those in the set. For labels `(rows, labels, 2)`, likewise
            for no and for yes.
        """
        intervals = self._predict(x, lambda p: p.intervals, interval=level or 0)
        return intervals[:, 0] if self.task.has_classes else intervals

    def explain(self, x: Any, output: str | None = None) -> Explanation:
        """Compute how much each column adds to each row's probability or predicted number.

        For an additive network these are exact Shapley values, and otherwise integrated gradients.

        Args:
            x: A table, or an array of `(rows, inputs)`.
            output: The class, label or target to explain. Of two classes the default is the
                positive one, as for `thresholds`. Of more, it is each row's predicted class.
        """
        explainer = Explainer(**vars(self))
        return self._explain(x, lambda batch: explainer(batch.x, batch.raw, output))

    def terms(self, x: Any, output: str | None = None) -> Explanation:
        """Split an additive network's prediction into one term for each column and each field.

        Each term has a mean of 0 on training rows. With `base_values`, they add up to the log odds,
        to the predicted number, or for a target with a link to its logarithm. Among more than two
        classes they add up to the class's logit.

        Args:
            x, output: As for `explain`.
        """
        explainer = Explainer(**vars(self))
        return self._explain(x, lambda batch: explainer.terms(batch.x, output))

    def warnings(self, x: Any) -> np.ndarray:
        """Return `(rows,)` of text that says how each row is unlike training. Most are empty.

        Args:
            x: A table, or an array of `(rows, inputs)`.
        """
        batch = encode_batch(self.preprocessor, as_rows(x), DoubtCounter())
        return np.asarray(batch.notes["warning"])

    def predict_proba(self, x: Any) -> np.ndarray:
        """Predict `(rows, outputs)` class or label probabilities, in the order of `task.outputs`.

        Args:
            x: A table, or an array of `(rows, inputs)`.
        """
        return self._predict(x, lambda p: self.task.probabilities(p.outputs))

    def encode(self, x: Any) -> np.ndarray:
        """Return the `(rows, inputs)` of float32 that the network and its ONNX graph read.

        Args:
            x: A table, or an array of `(rows, inputs)`.
        """
        return torch.cat([batch.x.to_dense() for batch in self._batches(x)]).numpy()

    def outputs(self, x: Any) -> Tensor:
        """Return the network's raw `(rows, outputs)`: logits, or standardised targets.

        Args:
            x: A table, or an array of `(rows, inputs)`.
        """
        parts = [
            outputs.masked_fill(torch.from_numpy(batch.skipped)[:, None], torch.nan)
            for batch, outputs, *_ in Predictor(self).predict(self._batches(x))
        ]
        return torch.cat(parts)

    @torch.no_grad()
    def apply(self, encoded: Tensor) -> Tensor:
        """Return the network's raw `(rows, outputs)` for rows that are already encoded.

        Args:
            encoded: `(rows, inputs)`, dense or torch sparse.
        """
        dtype = next(self.network.parameters()).dtype
        return torch.cat([self.network(x.to(dtype)) for x in row_slices(encoded, BATCH_ROWS)])

    def _predict(self, x: Any, select: Callable[[Predictions], Any], **settings: Any) -> np.ndarray:
        """Run a `Predictor` with `settings`, and join the arrays that `select` takes from it."""
        parts = Predictor(self, **settings).predict(self._batches(x))
        return np.concatenate([_blank(select(part), part.batch.skipped) for part in parts])

    def _explain(self, x: Any, explain: Callable[[Batch], Explanation]) -> Explanation:
        parts = []
        for batch in self._batches(x):
            parts.append(why := explain(batch))
            why.values = _blank(why.values, batch.skipped)
            why.base_values = _blank(why.base_values, batch.skipped)
        names = "values", "base_values", "data", "explained"
        joined = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return Explanation(feature_names=parts[0].feature_names, **joined)

    def _batches(self, x: Any) -> Iterator[Batch]:
        yield from encode_batches(self.preprocessor, as_rows(x), doubts := DoubtCounter())
        for message in doubts.messages("the input"):
            alert(message)


def _blank(values: np.ndarray, skipped: np.ndarray) -> np.ndarray:
    """Fill the rows that get no prediction: names with `None`, sets with false, others with NaN."""
    if not skipped.any():
        return values
    if values.dtype == bool and values.ndim == 3:
        return values & ~skipped[:, None, None]
    are_names = values.dtype.kind == "U"
    values = values.astype(object if are_names else np.result_type(values, np.float32))
    values[skipped] = None if are_names else np.nan
    return values


def load_model(path: Path | str, network: nn.Module | NetworkFactory | None = None) -> TrainedModel:
    """Open a trained model. No code in the file is run.

    Args:
        path: A run's folder, or a checkpoint of a `TrainingModule`.
        network: Only for a network of your own, which a checkpoint cannot name. Give its class,
            which is called with the settings that a `Run` stored, or an instance of it.

    Returns:
        The model, on the CPU.

    Raises:
        InputError: If `path` is the folder of a run that has not finished. Name its checkpoint to
            open it anyway.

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
        state = checkpoint["state_dict"].items()
        weights = {k.removeprefix("network."): v for k, v in state if k.startswith("network.")}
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
    """Return a `TrainedModel` unchanged, or the one inside a fitted estimator."""
    if not isinstance(model := getattr(model, "model_", model), TrainedModel):
        raise InputError(
            f"A {type(model).__name__} is no trained model. Fit it, or use load_model."
        )
    return model


def build_untrained_model(
    description: dict[str, Any], network: nn.Module | NetworkFactory | None
) -> TrainedModel:
    """Build the model that a checkpoint describes, without loading its weights."""
    task = Task(**from_stored(description["task"]))
    preprocessor = Preprocessor.from_description(description["preprocessor"])
    if not isinstance(network, nn.Module):
        name = description["network"]["name"]
        settings = from_stored(description["network"]["settings"])
        if network is None and name is None:
            raise InputError(
                "It holds a network of your own. Build that and pass it as network, or give a "
                "command network=MODULE.CLASS."
            )
        # The keywords of a user's `partial` override the stored settings.
        settings |= getattr(network, "keywords", {})
        factory = partial(network or network_named(name), **settings)
        try:
            structure = stored_structure(description)
            network = build_network(factory, preprocessor.inputs, task, structure)
        except (TypeError, ValueError) as error:
            if name is not None:
                raise
            raise InputError(f"The given network cannot be built from it: {error}") from error
        network = network if name is None else network.float()  # Ignore torch's default dtype.
    if (members := description["network"].get("ensemble")) and not isinstance(network, Ensemble):
        network = Ensemble([network, *(copy.deepcopy(network) for _ in range(members - 1))])
    summary = description.get("held_out")
    held_out = None if summary is None else HeldOutSummary.from_description(summary, task)
    return TrainedModel(accept_wiring(network), task, preprocessor, held_out)
