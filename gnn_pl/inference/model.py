"""A trained network with its features and labels, read back from a checkpoint."""

import pickle
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from scipy import sparse
from torch import nn

from gnn_pl.checkpoint import FORMAT_VERSION, KEY
from gnn_pl.data.features import FEATURES, Features
from gnn_pl.errors import InputError, require_format
from gnn_pl.networks.catalog import NETWORKS, build_network
from gnn_pl.schema import Inputs, Task
from gnn_pl.sparse_batch import as_batch
from gnn_pl.structure import Structure

_BATCH = 512


@dataclass
class TrainedModel:
    """Takes rows as the data set stores them: for images, bytes or floats from 0 to 1."""

    network: nn.Module
    task: Task
    inputs: Inputs | None
    features: Features | None

    def predict(self, x: Any) -> np.ndarray:
        """Each row's class by name, its labels as 0 or 1, or its numeric targets."""
        outputs = self._outputs(x).numpy()
        if self.task.kind == "classes":
            return np.array(self.task.outputs or range(outputs.shape[1]))[outputs.argmax(1)]
        return (
            (outputs > 0).astype(int) if self.task.kind == "labels" else self.task.decode(outputs)
        )

    def predict_proba(self, x: Any) -> np.ndarray:
        """`(rows, outputs)`, the probability of each class or label."""
        if self.task.kind == "regression":
            raise InputError("A regression model has no probabilities. Use predict.")
        outputs = self._outputs(x)
        return (outputs.softmax(1) if self.task.kind == "classes" else outputs.sigmoid()).numpy()

    @torch.no_grad()
    def _outputs(self, x: Any) -> torch.Tensor:
        x = sparse.csr_array(x) if sparse.issparse(x) else np.asarray(x)
        rows = x.shape[0]
        if self.inputs:
            if x.shape[1:] not in ((len(self.inputs),), self.inputs.image_shape):
                raise InputError(f"x must be (rows, {len(self.inputs)}), but is {x.shape}.")
            x = x.reshape(rows, len(self.inputs))
        encode = self.features or as_batch
        starts = range(0, max(rows, 1), _BATCH)
        return torch.cat([self.network(encode(x[start : start + _BATCH])) for start in starts])


def load_model(path: Path | str, network: nn.Module | None = None) -> TrainedModel:
    """Open a checkpoint of a `TrainingModule`. No code in the file is run.

    Args:
        network: Needed only for a network of your own, which a checkpoint cannot name.
    """
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        return _rebuild(checkpoint[KEY], checkpoint["state_dict"], network)
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist. Give the model.ckpt of a run.") from error
    except InputError as error:
        raise InputError(f"{path} cannot be used. {error}") from error
    except _DAMAGE as error:
        raise InputError(
            f"{path} is damaged, or is not a gnn_pl model. Give the model.ckpt of a run."
        ) from error


_DAMAGE = (
    pickle.UnpicklingError,
    BadZipFile,
    OSError,
    EOFError,
    RuntimeError,
    LookupError,
    TypeError,
)


def _rebuild(
    about: dict[str, Any], state: dict[str, Any], network: nn.Module | None
) -> TrainedModel:
    require_format(about["format_version"], FORMAT_VERSION)
    task, inputs = Task(**about["task"]), about["inputs"] and Inputs(**about["inputs"])
    if network is None:
        if about["network"] is None:
            raise InputError("It holds a network of your own. Build that, and pass it as network.")
        stored = about["structure"]
        structure = None if stored is None else Structure.from_bytes(stored.numpy().tobytes())
        factory = partial(NETWORKS[about["network"]["name"]], **about["network"]["settings"])
        network = build_network(factory, inputs, task, structure)
    prefix = "network."
    network.load_state_dict({k[len(prefix) :]: v for k, v in state.items() if k.startswith(prefix)})
    features = about["features"] and FEATURES[about["features"]["name"]](
        **about["features"]["settings"]
    )
    return TrainedModel(network.eval(), task, inputs, features)
