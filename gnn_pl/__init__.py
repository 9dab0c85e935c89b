"""Learn a network's wiring from data before training any weight.

The names here are the public API. Each is imported on first use, so that `--help` stays quick.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "BP": "training.rules",
    "BPSO": "search.group.swarm",
    "BSNN": "networks.bsnn",
    "BSNNClassifier": "estimators",
    "BSNNRegressor": "estimators",
    "DataModule": "data.module",
    "DenseSearch": "search.group.controls",
    "EDPM": "training.edpm",
    "FieldSearch": "search.group.fields",
    "GradientSearch": "search.group.gradient",
    "GroupNetwork": "networks.group",
    "GroupNetworkClassifier": "estimators",
    "GroupNetworkRegressor": "estimators",
    "GroupSearch": "search.group.base",
    "InputError": "errors",
    "MSBPSO": "search.group.swarm",
    "PSA": "search.tree.psa",
    "RandomSearch": "search.group.controls",
    "Rows": "data.rows",
    "Rule": "training.rules",
    "Run": "pipeline",
    "Search": "search.base",
    "Structure": "structure",
    "TrainingModule": "training.module",
    "evaluate_file": "inference.predict",
    "export_onnx": "inference.export",
    "find_structure": "search.run",
    "load_model": "inference.model",
    "predict_file": "inference.predict",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gnn_pl' has no attribute {name!r}")
    return getattr(import_module(f"gnn_pl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
