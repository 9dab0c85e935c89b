"""A `Preprocessor` as the start of an ONNX graph, which then reads a table's own columns."""

import logging
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper

from gnn_pl.core.errors import InputError
from gnn_pl.data.io.cells import Cells
from gnn_pl.data.io.options import FLAGS, NA_VALUES, NUMERIC_NA_VALUES
from gnn_pl.data.preprocessing import scaling
from gnn_pl.data.preprocessing.columns import Category, Column
from gnn_pl.data.preprocessing.mender_scaling import without_mender
from gnn_pl.data.preprocessing.numeric_columns import CYCLES, MAX_Z_SCORE, Clock, Date, Flag, Number
from gnn_pl.data.preprocessing.preprocessor import Preprocessor
from gnn_pl.inference import onnx_dates
from gnn_pl.mending.mender import Mender
from gnn_pl.nn.onnx_graph import Graph

MENDER_OPSET = 18  # The oldest that torch's exporter writes.


@dataclass
class PreprocessorGraph:
    """Adds a graph input of `(rows, 1)` for each column, and the nodes that encode it.

    Attributes:
        inputs: The graph's inputs.
        unseen: For each category, a `(rows, 1)` mask of the levels that training did not see.
        out_of_range: For each number or date, likewise where it is far outside training's range.
    """

    graph: Graph
    preprocessor: Preprocessor
    inputs: list[Any] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)
    out_of_range: list[str] = field(default_factory=list)

    def encoded(self) -> str:
        """Add the nodes, and return the name of the float32 `(rows, inputs)` for the network."""
        scaler, inputs = without_mender(self.preprocessor.scaling), self.preprocessor.inputs
        if self.preprocessor.mender and inputs and inputs.image_shape:
            shape: list[Any] = ["rows", *inputs.image_shape]
            self.inputs.append(helper.make_tensor_value_info("images", TensorProto.FLOAT, shape))
            x = self._mended(self.graph.add("Flatten", "images"))
            return _scaled(self.graph, scaler, self.graph.cast(x, np.float64))
        if not (columns := self.preprocessor.columns):
            x = self._concat([self._input(n, TensorProto.DOUBLE) for n in self.preprocessor.needed])
            if self.preprocessor.mender:
                x = self.graph.cast(self._mended(self.graph.cast(x, np.float32)), np.float64)
            return _scaled(self.graph, scaler, x)
        # Match the exact type, since a subclass may read or encode its cells in any way.
        handlers: dict[type, Callable[[Any], list[str]]] = {
            Number: self._number,
            Flag: self._flag,
            Date: self._date,
            Clock: self._clock,
            Category: self._category,
        }
        for column in columns:
            if type(column) not in handlers:
                raise InputError(
                    f'"{column.name}" holds {column.kind}, which ONNX cannot read. Leave out raw, '
                    "and give the graph what model.encode returns."
                )
        x = self._concat([part for column in columns for part in handlers[type(column)](column)])
        x, kept = self.graph.cast(x, np.float32), self.preprocessor.columns_kept
        return self._mended(x if kept is None else self.graph.add("Gather", x, kept, axis=1))

    def _mended(self, x: str) -> str:
        mender = self.preprocessor.mender
        return _add_mender(self.graph, mender, x) if mender else x

    def _concat(self, parts: list[str]) -> str:
        return self.graph.add("Concat", *parts, axis=1)

    def _input(self, name: str, kind: int) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, kind, ["rows", 1]))
        return name

    def _number(self, column: Number) -> list[str]:
        add, values = self.graph.add, self._input(column.name, TensorProto.DOUBLE)
        missing = add("Not", add("Less", add("Abs", values), np.inf))
        for text in self.preprocessor.missing:
            with suppress(ValueError):
                missing = add("Or", missing, add("Equal", values, float(text)))
        return self._standardized(column, values, missing)

    def _standardized(self, column: Number, values: str, missing: str) -> list[str]:
        add, blank = self.graph.add, missing
        marks = [self.graph.cast(missing, np.float64)] if column.gaps else []
        least, most, tiny = column.range.limits(column.max_distance)
        is_tiny = add("And", add("Less", values, tiny), add("Not", add("Equal", values, 0.0)))
        far = self.graph.any([add("Less", values, least), add("Greater", values, most), is_tiny])
        if not isinstance(column, Flag):
            self.out_of_range.append(add("And", far, add("Not", missing)))
        if column.far:
            low, high = add("Less", values, column.far[0]), add("Greater", values, column.far[1])
            sides = add("Where", low, float(column.low_mark), self.graph.cast(high, np.float64))
            marks.append(add("Where", missing, 0.0, sides))
            blank = self.graph.any([missing, low, high])
        standard = add("Div", add("Sub", values, float(column.mean)), float(column.scale))
        return [add("Clip", add("Where", blank, 0.0, standard), -MAX_Z_SCORE, MAX_Z_SCORE), *marks]

    def _flag(self, column: Flag) -> list[str]:
        if column.name not in self.preprocessor.spellings:
            return self._number(column)
        texts, values = self._parsed_spellings(column, [*FLAGS, *NUMERIC_NA_VALUES])
        table, places = np.unique(column.encode(values).astype(float), axis=0, return_inverse=True)
        text = self._input(column.name, TensorProto.STRING)
        index = self.graph.place(text, texts, places.ravel())
        encoded = self.graph.add("Flatten", self.graph.add("Gather", table, index))
        unknown = self.graph.add("Less", index, 0)
        return [self.graph.unless(unknown, encoded, f'"{column.name}" must be yes or no')]

    def _category(self, column: Category) -> list[str]:
        texts, values = self._parsed_spellings(column, [*column.levels, *column.rare])
        count, text = len(column.levels), self._input(column.name, TensorProto.STRING)
        # A known spelling that sets no input gets the index after the last.
        index = self.graph.place(text, texts, column.places(values) % (count + 1))
        self.unseen.append(self.graph.add("Less", index, 0))
        return [self.graph.cast(self.graph.add("Equal", index, np.arange(count)), np.float64)]

    def _parsed_spellings(self, column: Column, labels: list[str]) -> tuple[list[str], np.ndarray]:
        """List the likely spellings with their parsed values, since ONNX cannot normalise text."""
        labels = [*labels, *self.preprocessor.spellings.get(column.name, ())]
        labels += [f"{int(v)}{end}" for v in labels if v.isdecimal() for end in ("", ".0")]
        texts = _spellings([*labels, *NA_VALUES, *self.preprocessor.missing])
        if isinstance(column, Category) and column.name in self.preprocessor.verbatim:
            texts = _spellings(["", *labels, *self.preprocessor.missing], cases=False)
        cells = self.preprocessor.with_training_formats(Cells.of({column.name: texts}))
        return texts, column.parse(cells, column.name)

    def _text_and_missing(self, column: Column) -> tuple[str, str]:
        text = self._input(column.name, TensorProto.STRING)
        gaps = _spellings([*NA_VALUES, *NUMERIC_NA_VALUES, "NaT", *self.preprocessor.missing])
        return text, self.graph.add("Equal", self.graph.place(text, gaps, [0] * len(gaps)), 0)

    def _date(self, column: Date) -> list[str]:
        text, missing = self._text_and_missing(column)
        day_first = self.preprocessor.usual.get(column.name)
        days = onnx_dates.days(self.graph, text, missing, day_first)
        waves = (self._sine_cosine(days, CYCLES[cycle], missing) for cycle in column.cycles)
        return [*self._standardized(column, days, missing), *chain.from_iterable(waves)]

    def _clock(self, column: Clock) -> list[str]:
        text, missing = self._text_and_missing(column)
        hours = onnx_dates.hours(self.graph, text, missing)
        return self._standardized(column, hours, missing) + self._sine_cosine(hours, 24.0, missing)

    def _sine_cosine(self, values: str, period: float, missing: str) -> list[str]:
        add, cast = self.graph.add, self.graph.cast
        # Runtimes have a cosine only in float32, so whole periods are removed first.
        angle = cast(add("Mul", add("Mod", values, period, fmod=1), 2 * np.pi / period), np.float32)
        return [add("Where", missing, 0.0, cast(add(f, angle), np.float64)) for f in ("Sin", "Cos")]


def _spellings(labels: list[str], cases: bool = True) -> list[str]:
    ways = (str, str.lower, str.upper, str.title, str.capitalize) if cases else (str,)
    texts = {way(label) for label in labels for way in ways} | ({"NaN"} if cases else set())
    return sorted({padded for text in texts for padded in (text, f" {text}", f"{text} ")})


def _scaled(graph: Graph, scaler: scaling.Scaling, x: str) -> str:
    add, kind = graph.add, type(scaler)
    if kind not in (scaling.NoScaling, scaling.StandardScaling, scaling.PixelScaling):
        raise InputError(
            f"This model's inputs go through {kind.__name__}, which has no raw graph. Leave out "
            "raw, and give the graph what model.encode returns."
        )
    if isinstance(scaler, scaling.StandardScaling):
        x = add("Div", add("Sub", x, scaler.mean.double().numpy()), scaler.scale.double().numpy())
        x = graph.cast(x, np.float32)
        return add("Tanh", x) if scaler.squash else x
    x = graph.cast(x, np.float32)
    if isinstance(scaler, scaling.PixelScaling) and scaler.deviation is not None:
        size = add("Expand", np.float32(scaler.deviation), add("Shape", x, start=1))
        return add("LayerNormalization", x, size)
    return x


def _add_mender(graph: Graph, mender: Mender, x: str) -> str:
    """Add the nodes that mend `x`, which is `(rows, inputs)` of float32, and return the result."""
    example, shapes = (torch.zeros(2, len(mender.order)),), [{0: "rows"}]
    exporter_log = logging.getLogger("torch.onnx")
    level = exporter_log.level
    exporter_log.setLevel(logging.ERROR)  # It reports each optional library that it cannot find.
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                mender, example, dynamic_shapes=shapes, opset_version=MENDER_OPSET, verbose=False
            )
    finally:
        exporter_log.setLevel(level)
    assert program
    exported = onnx.compose.add_prefix_graph(program.model_proto.graph, graph.free("mender") + "/")
    graph.add("Identity", x, name=exported.input[0].name)
    for tensor in exported.initializer:
        graph.add("Constant", value=tensor, name=tensor.name)
    for node in exported.node:
        del node.metadata_props[:]  # Stack traces would reveal the user's file paths.
        graph.nodes.append(node)
    return str(exported.output[0].name)
