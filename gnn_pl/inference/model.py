"""A trained network with its features and labels, read back from a checkpoint."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from gnn_pl.checkpoint import DAMAGE, KEY, read_checkpoint, stored_structure
from gnn_pl.data.intake import Intake
from gnn_pl.data.table.cells import Cells
from gnn_pl.errors import InputError
from gnn_pl.networks.catalog import NETWORKS, build_network
from gnn_pl.schema import Task
from gnn_pl.sparse_batch import row_slices

_BATCH = 512


@dataclass
class TrainedModel:
    """Takes a table: a DataFrame, an Arrow table, a dictionary of columns, or a list of rows as
    dictionaries. A model that was not trained on a table also takes an array of rows as its data
    set stores them: for images, bytes or floats from 0 to 1.
    """

    network: nn.Module
    task: Task
    intake: Intake

    def predict(self, x: Any) -> np.ndarray:
        """Each row's class by name, its labels as 0 or 1, or its numeric targets."""
        outputs = self.outputs(x).numpy()
        if self.task.kind == "classes":
            return np.array(self.task.outputs or range(outputs.shape[1]))[outputs.argmax(1)]
        return (
            (outputs > 0).astype(int) if self.task.kind == "labels" else self.task.decode(outputs)
        )

    def predict_proba(self, x: Any) -> np.ndarray:
        """`(rows, outputs)`, the probability of each class or label."""
        if self.task.kind == "regression":
            raise InputError("A regression model has no probabilities. Use predict.")
        return self.probabilities(self.outputs(x))

    def encode(self, x: Any) -> np.ndarray:
        """`(rows, inputs)` of float32: what the network and its ONNX graph read."""
        return torch.cat([batch.to_dense() for batch in self._batches(x)]).numpy()

    def outputs(self, x: Any) -> Tensor:
        """The network's own values: logits, or standardised targets."""
        return torch.cat([self.apply(batch) for batch in self._batches(x)])

    @torch.no_grad()
    def apply(self, encoded: Tensor) -> Tensor:
        dtype = next(self.network.parameters()).dtype
        return torch.cat([self.network(batch.to(dtype)) for batch in row_slices(encoded, _BATCH)])

    def probabilities(self, outputs: Tensor) -> np.ndarray:
        return (outputs.softmax(1) if self.task.kind == "classes" else outputs.sigmoid()).numpy()

    def _batches(self, x: Any) -> Iterator[Tensor]:
        if Cells.is_table(x):
            yield self.intake.from_cells(Cells.of(x))[0]
            return
        x = sparse.csr_array(x) if sparse.issparse(x) else np.atleast_1d(x)
        for start in range(0, max(x.shape[0], 1), _BATCH):
            yield self.intake.from_array(x[start : start + _BATCH])


def load_model(path: Path | str, network: nn.Module | None = None) -> TrainedModel:
    """Open a run's folder, or a checkpoint of a `TrainingModule`. No code in the file is run.

    Args:
        network: Needed only for a network of your own, which a checkpoint cannot name.
    """
    path = Path(path).expanduser()
    path = path / "model.ckpt" if path.is_dir() else path
    try:
        checkpoint = read_checkpoint(path)
        return _rebuild(checkpoint[KEY], checkpoint["state_dict"], network)
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist. Give the model.ckpt of a run.") from error
    except InputError as error:
        raise InputError(f"{path} cannot be used. {error}") from error
    except DAMAGE as error:
        raise InputError(
            f"{path} is damaged, or is not a gnn_pl model. Give the model.ckpt of a run."
        ) from error


def _rebuild(
    about: dict[str, Any], state: dict[str, Any], network: nn.Module | None
) -> TrainedModel:
    structure = stored_structure(about)
    task, intake = Task(**about["task"]), Intake.described(about["intake"])
    if network is None:
        if about["network"] is None:
            raise InputError("It holds a network of your own. Build that, and pass it as network.")
        factory = partial(NETWORKS[about["network"]["name"]], **about["network"]["settings"])
        network = build_network(factory, intake.inputs, task, structure)
    prefix = "network."
    network.load_state_dict({k[len(prefix) :]: v for k, v in state.items() if k.startswith(prefix)})
    return TrainedModel(network.eval(), task, intake)
