"""A trained model as an ONNX graph."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper

from gnn_pl.core.errors import InputError, require_flag
from gnn_pl.core.overwrite_guard import require_replaceable, write_output
from gnn_pl.inference.model import TrainedModel, as_trained_model
from gnn_pl.inference.onnx_preprocessor import MENDER_OPSET, PreprocessorGraph
from gnn_pl.inference.thresholds import find_thresholds
from gnn_pl.methods.base import method_of
from gnn_pl.nn.ensemble import members_of
from gnn_pl.nn.onnx_graph import Graph, matrix_info

_OPSET, _IR_VERSION = 17, 8  # Old enough for most runtimes in use.
_OPSET_FOR_TEXT = 20  # The first that has StringSplit, which dates need.
log = logging.getLogger(__name__)


@torch.no_grad()
def export_onnx(
    model: TrainedModel | Any,
    path: Path | str,
    raw: bool = False,
    *,
    threshold: float | str | None = None,
    positive: str | None = None,
) -> None:
    """Write an ONNX graph that reads `x`, the `(rows, inputs)` that `model.encode` returns.

    The graph returns the network's raw `outputs`, and `probabilities` or, for regression,
    `predictions` in the targets' units. Its metadata names the inputs and outputs.
    A task of your own that has an `activate` must add it in its `to_onnx`.

    Args:
        model: From `load_model` or `Run.fit`, or a fitted estimator.
        path: An `.onnx` file. An existing file is replaced only if it is an earlier export.
        raw: In place of `x`, read each of the model's columns under its own name, as `(rows, 1)`:
            numbers as float64 with NaN if missing, and categories, dates and times as strings. With
            categories there is one more output, `unseen`, which marks rows with a new level.
            With numbers or dates, `out_of_range` marks rows that are far outside training's range.
            A model of images with a mender reads one input, `images`, of float32
            `(rows, channels, height, width)` from 0 to 1, and the graph mends them.
        threshold, positive: As for `TrainedModel.thresholds`. They add the output `decision`, which
            is true where the positive class, or each label, is predicted.

    >>> from gnn_pl import MLP, Run, Toy
    >>> model = Run(data=Toy(), progress=False).fit(MLP, max_epochs=1)
    >>> export_onnx(model, "model.onnx")
    >>> [output.name for output in onnx.load("model.onnx").graph.output]
    ['outputs', 'probabilities']
    """
    model = as_trained_model(model)
    require_flag("raw", raw)
    path, task, preprocessor = Path(path).expanduser(), model.task, model.preprocessor
    if path.suffix.lower() != ".onnx":
        raise InputError(f"The name of the output, {path}, must end in .onnx.")
    require_replaceable(path, "export")
    names = preprocessor.inputs.names if preprocessor.inputs else ()
    graph = Graph(preprocessor.needed if raw else ())
    columns = PreprocessorGraph(graph, preprocessor)
    x = columns.encoded() if raw else "x"
    each = [method_of(member).to_onnx(member, graph, x) for member in members_of(model.network)]
    outputs = graph.add("Mean" if len(each) > 1 else "Identity", *each, name="outputs")
    if not (final := task.to_onnx(graph, outputs)):
        log.warning(
            "The %s task has no to_onnx, so the graph ends at the network's own values.", task.kind
        )
    widths = {name: len(task.outputs) for name in (outputs, final) if name}
    metadata: dict[str, Any] = {"inputs": names, "outputs": task.outputs, "task": task.kind}
    if threshold is not None:
        found = find_thresholds(task, model.held_out, threshold, positive)
        metadata["thresholds"] = {name: each.value for name, each in found.items()}
        indices = [each.index for each in found.values()] if task.has_classes else range(len(found))
        selected = graph.cast(graph.add("Gather", final, list(indices), axis=1), np.float64)
        minima = list(metadata["thresholds"].values())
        widths[graph.add("GreaterOrEqual", selected, minima, name="decision")] = len(found)
    elif positive is not None:
        raise InputError("positive names the class for threshold. Give that too.")
    for name, flags in (("out_of_range", columns.out_of_range), ("unseen", columns.unseen)):
        if flags:
            widths[graph.add("Identity", graph.any(flags), name=name)] = 1
    opset = MENDER_OPSET if raw and preprocessor.mender else _OPSET
    result = _model(graph, columns.inputs or [matrix_info("x", len(names))], widths, opset)
    if preprocessor.mender and not raw:
        log.warning(
            "This graph reads what model.encode returns, which is already mended. For a graph "
            "that holds the mender and reads the rows themselves, set raw=true."
        )
    helper.set_model_props(result, {key: json.dumps(value) for key, value in metadata.items()})
    onnx.checker.check_model(result)
    with write_output(path, "export") as file:
        file.write(result.SerializeToString())


def _model(graph: Graph, inputs: list[Any], widths: dict[str, int], opset: int) -> Any:
    """Build the ONNX model, with an output for each name and width in `widths`."""
    splits = any(node.op_type == "StringSplit" for node in graph.nodes)
    versions = {"": _OPSET_FOR_TEXT if splits else opset, "ai.onnx.ml": 3}
    domains = sorted({node.domain for node in graph.nodes})
    ends = [helper.make_empty_tensor_value_info(name) for name in widths]
    result = helper.make_model(
        helper.make_graph(graph.nodes, "gnn_pl", inputs, ends),
        producer_name="gnn_pl",
        opset_imports=[helper.make_opsetid(domain, versions[domain]) for domain in domains],
        ir_version=_IR_VERSION + splits,
    )
    inferred = onnx.shape_inference.infer_shapes(result).graph.output
    for end, found in zip(result.graph.output, inferred, strict=True):
        kind, shape = found.type.tensor_type.elem_type, ["rows", widths[end.name] or None]
        end.CopyFrom(helper.make_tensor_value_info(end.name, kind, shape))
    return result
