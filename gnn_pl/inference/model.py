"""A trained network with its preprocessor and task, read back from a checkpoint."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from gnn_pl import _compat
from gnn_pl.core.alerts import alert
from gnn_pl.core.errors import InputError
from gnn_pl.core.files import ERROR, METRICS
from gnn_pl.core.sparse_batch import row_slices
from gnn_pl.core.stored import from_stored
from gnn_pl.core.tasks import Task
from gnn_pl.inference.checkpoint import blaming, description, read_checkpoint, stored_structure
from gnn_pl.inference.explainer import Explainer
from gnn_pl.inference.held_out import HeldOut
from gnn_pl.inference.intervals import Intervals
from gnn_pl.inference.reasons import Explanation
from gnn_pl.inference.thresholds import find_thresholds
from gnn_pl.nn.catalog import NETWORKS, NetworkFactory, build_network
from gnn_pl.nn.ensemble import Ensemble
from gnn_pl.nn.swapping import accept_wiring
from gnn_pl.preprocessing.doubts import Tally
from gnn_pl.preprocessing.preprocessor import Preprocessor
from gnn_pl.tables.cells import Cells

_BATCH = 512


@dataclass
class TrainedModel(_compat.ReleasedModel):
    """A network with all that it needs to predict from raw rows.

    Its methods take a table: a DataFrame, an Arrow table, a dictionary of columns, or a list of
    rows as dictionaries. A model that was not trained on a table also takes an array of rows as its
    data set stores them: for images, bytes or floats from 0 to 1. Rows that are unlike
    the training rows draw a `DataWarning`.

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
    held_out: HeldOut | None = None

    def predict(
        self, x: Any, threshold: float | str | None = None, positive: str | None = None
    ) -> np.ndarray:
        """`(rows,)` of class names, or `(rows, outputs)` of labels as 0 or 1, or of numbers.

        Args:
            x: A table, or an array of `(rows, inputs)`.
            threshold, positive: As for `thresholds`. By default the likeliest class is predicted,
                or with class weights, the one that they favour.
        """
        outputs = self.outputs(x)
        if threshold is None:
            return self.task.predict(outputs)
        found = find_thresholds(self.task, self.held_out, threshold, positive, outputs.shape[1])
        each = [
            t.applied(c) for t, c in zip(found.values(), self.task.chances(outputs), strict=True)
        ]
        if self.task.has_classes:
            return np.array(each[0].classes)[each[0].chosen]
        return np.column_stack([chances.chosen for chances in each])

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
            bounds = (intervals.bounds(batch, self.apply(batch)) for batch, _ in self._batches(x))
            return np.concatenate([np.stack(both, -1) for both in bounds])
        sets = intervals.sets(self.outputs(x))
        return sets[0] if self.task.has_classes else np.stack(sets, 1)

    def explain(self, x: Any, output: str | None = None) -> Explanation:
        """What each column adds to each row's probability or number, by integrated gradients.

        Args:
            x: A table, or an array of `(rows, inputs)`.
            output: The class, label or target to explain. Of two classes it is by default the
                positive one, as for `thresholds`, and of more each row's predicted one.
        """
        explainer = Explainer(self.network, self.task, self.preprocessor, self.held_out)
        parts = [explainer(batch, given, output) for batch, given in self._batches(x)]
        names = "values", "base_values", "data", "explained"
        joined = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return Explanation(feature_names=explainer.names, **joined)

    def predict_proba(self, x: Any) -> np.ndarray:
        """`(rows, outputs)`, the probability of each class or label, in `task.outputs`' order.

        Args:
            x: A table, or an array of `(rows, inputs)`.
        """
        return self.task.probabilities(self.outputs(x))

    def encode(self, x: Any) -> np.ndarray:
        """`(rows, inputs)` of float32: what the network and its ONNX graph read.

        Args:
            x: A table, or an array of `(rows, inputs)`.
        """
        return torch.cat([batch.to_dense() for batch, _ in self._batches(x)]).numpy()

    def outputs(self, x: Any) -> Tensor:
        """`(rows, outputs)`, the network's own values: logits, or standardised targets.

        Args:
            x: A table, or an array of `(rows, inputs)`.
        """
        return torch.cat([self.apply(batch) for batch, _ in self._batches(x)])

    @torch.no_grad()
    def apply(self, encoded: Tensor) -> Tensor:
        """As `outputs`, for rows that have been through the preprocessor.

        Args:
            encoded: `(rows, inputs)`, dense or torch sparse.
        """
        dtype = next(self.network.parameters()).dtype
        return torch.cat([self.network(batch.to(dtype)) for batch in row_slices(encoded, _BATCH)])

    def _batches(self, x: Any) -> Iterator[tuple[Tensor, Any]]:
        """Each encoded, and as it was given."""
        tally = Tally()
        if Cells.is_table(x):
            encoded = self.preprocessor.from_cells(cells := Cells.of(x), tally)[0]
            for number, batch in enumerate(row_slices(encoded, _BATCH)):
                rows = slice(number * _BATCH, (number + 1) * _BATCH)
                yield batch, cells if len(cells) <= _BATCH else cells.take(rows)
        else:
            x = sparse.csr_array(x) if sparse.issparse(x) else np.atleast_1d(x)
            for start in range(0, max(x.shape[0], 1), _BATCH):
                yield self.preprocessor.from_array(given := x[start : start + _BATCH], tally), given
        for message in tally.messages("the input"):
            alert(message)


def load_model(path: Path | str, network: nn.Module | NetworkFactory | None = None) -> TrainedModel:
    """Open a trained model. No code in the file is run.

    Args:
        path: A run's folder, or a checkpoint of a `TrainingModule`.
        network: Only for a network of your own, which a checkpoint cannot name. Give its class,
            which gets the settings that a `Run` stored, or a network that you have built.

    Returns:
        The model, on the CPU.

    >>> from gnn_pl import MLP, Run, Toy
    >>> _ = Run(data=Toy(), folder="my_run", progress=False).fit(MLP, max_epochs=1)
    >>> load_model("my_run").predict_proba({"x0": [2], "x1": [2], "x2": [0]}).shape
    (1, 2)
    """
    path = Path(path).expanduser()
    path = path / "model.ckpt" if path.is_dir() else path
    with blaming(path):
        checkpoint = read_checkpoint(path)
        model = untrained(description(checkpoint), network)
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
    failure = path.with_name(ERROR)
    if failure.exists() and not path.with_name(METRICS).exists():
        why = failure.read_text("utf-8", "replace").strip()[:200]
        alert(f"{path} is from a run that failed, so it may be only half trained. {why}")
    return model


def trained(model: Any) -> TrainedModel:
    """The model itself, or that of a fitted estimator."""
    if not isinstance(model := getattr(model, "model_", model), TrainedModel):
        raise InputError(
            f"A {type(model).__name__} is no trained model. Fit it, or use load_model."
        )
    return model


def untrained(about: dict[str, Any], network: nn.Module | NetworkFactory | None) -> TrainedModel:
    """The model that a checkpoint describes, before its weights are loaded."""
    task, preprocessor = (
        Task(**from_stored(about["task"])),
        Preprocessor.described(about["preprocessor"]),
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
    held_out = HeldOut.described(about["held_out"]) if "held_out" in about else None
    return TrainedModel(accept_wiring(network), task, preprocessor, held_out)
