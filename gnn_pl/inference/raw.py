"""A `Preprocessor` as the start of an ONNX graph, which then reads a table's own columns."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from gnn_pl.core.errors import InputError
from gnn_pl.data.io.cells import Cells
from gnn_pl.data.io.options import FLAGS, NA_VALUES, NUMERIC_NA_VALUES
from gnn_pl.data.preprocessing import scaling
from gnn_pl.data.preprocessing.columns import Category, Column
from gnn_pl.data.preprocessing.mender_scaling import without_mender
from gnn_pl.data.preprocessing.numeric_columns import CYCLES, MAX_Z_SCORE, Clock, Date, Flag, Number
from gnn_pl.data.preprocessing.preprocessor import Preprocessor
from gnn_pl.inference import raw_times
from gnn_pl.inference.mender_graph import add_mender
from gnn_pl.nn.onnx_graph import Graph


@dataclass
class RawColumns:
    """Adds a graph input of `(rows, 1)` for each column, and the nodes that encode it.

    Attributes:
        inputs: Those of the graph.
        unseen: For each category, `(rows, 1)` that is true where its level is not known.
        out_of_range: For each number or date, likewise where it is far outside training's range.
    """

    graph: Graph
    preprocessor: Preprocessor
    inputs: list[Any] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)
    out_of_range: list[str] = field(default_factory=list)

    def encoded(self) -> str:
        """The name of the `(rows, inputs)` of float32 that the network reads."""
        how, inputs = without_mender(self.preprocessor.scaling), self.preprocessor.inputs
        if self.preprocessor.mender and inputs and inputs.image_shape:
            shape: list[Any] = ["rows", *inputs.image_shape]
            self.inputs.append(helper.make_tensor_value_info("images", TensorProto.FLOAT, shape))
            x = self._mended(self.graph.add("Flatten", "images"))
            return _scaled(self.graph, how, self.graph.cast(x, np.float64))
        if not (columns := self.preprocessor.columns):
            x = self._joined([self._input(n, TensorProto.DOUBLE) for n in self.preprocessor.needed])
            if self.preprocessor.mender:
                x = self.graph.cast(self._mended(self.graph.cast(x, np.float32)), np.float64)
            return _scaled(self.graph, how, x)
        # By exact type: a subclass may read or encode its cells in any way.
        ways: dict[type, Callable[[Any], list[str]]] = {
            Number: self._number,
            Flag: self._flag,
            Date: self._date,
            Clock: self._clock,
            Category: self._category,
        }
        for column in columns:
            if type(column) not in ways:
                raise InputError(
                    f'"{column.name}" holds {column.kind}, which ONNX cannot read. Leave out raw, '
                    "and give the graph what model.encode returns."
                )
        x = self._joined([part for column in columns for part in ways[type(column)](column)])
        x, kept = self.graph.cast(x, np.float32), self.preprocessor.columns_kept
        return self._mended(x if kept is None else self.graph.add("Gather", x, kept, axis=1))

    def _mended(self, x: str) -> str:
        mender = self.preprocessor.mender
        return add_mender(self.graph, mender, x) if mender else x

    def _joined(self, parts: list[str]) -> str:
        return self.graph.add("Concat", *parts, axis=1)

    def _input(self, name: str, kind: int) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, kind, ["rows", 1]))
        return name

    def _number(self, column: Number) -> list[str]:
        add, values = self.graph.add, self._input(column.name, TensorProto.DOUBLE)
        gap = add("Not", add("Less", add("Abs", values), np.inf))
        for text in self.preprocessor.missing:
            with suppress(ValueError):
                gap = add("Or", gap, add("Equal", values, float(text)))
        return self._standardized(column, values, gap)

    def _standardized(self, column: Number, values: str, gap: str) -> list[str]:
        add, marks, blank = self.graph.add, [gap] * column.gaps, gap
        marks = [self.graph.cast(mark, np.float64) for mark in marks]

        def where_known(flags: str) -> str:
            return add("And", flags, add("Not", gap))

        least, most, tiny = column.range.limits(column.max_distance)
        is_tiny = add("And", add("Less", values, tiny), add("Not", add("Equal", values, 0.0)))
        far = self.graph.any([add("Less", values, least), add("Greater", values, most), is_tiny])
        self.out_of_range += [] if isinstance(column, Flag) else [where_known(far)]
        if column.far:
            low, high = add("Less", values, column.far[0]), add("Greater", values, column.far[1])
            sides = add("Where", low, float(column.low_mark), self.graph.cast(high, np.float64))
            marks.append(add("Where", gap, 0.0, sides))
            blank = self.graph.any([gap, low, high])
        standard = add("Div", add("Sub", values, float(column.mean)), float(column.scale))
        return [add("Clip", add("Where", blank, 0.0, standard), -MAX_Z_SCORE, MAX_Z_SCORE), *marks]

    def _flag(self, column: Flag) -> list[str]:
        if column.name not in self.preprocessor.spellings:
            return self._number(column)
        texts, values = self._spelt(column, [*FLAGS, *NUMERIC_NA_VALUES])
        table, places = np.unique(column.encode(values).astype(float), axis=0, return_inverse=True)
        place = self.graph.place(
            self._input(column.name, TensorProto.STRING), texts, places.ravel()
        )
        encoded = self.graph.add("Flatten", self.graph.add("Gather", table, place))
        unknown = self.graph.add("Less", place, 0)
        return [self.graph.unless(unknown, encoded, f'"{column.name}" must be yes or no')]

    def _category(self, column: Category) -> list[str]:
        texts, values = self._spelt(column, [*column.levels, *column.rare])
        count, text = len(column.levels), self._input(column.name, TensorProto.STRING)
        # A known spelling that sets no input gets the place after the last.
        place = self.graph.place(text, texts, column.places(values) % (count + 1))
        self.unseen.append(self.graph.add("Less", place, 0))
        return [self.graph.cast(self.graph.add("Equal", place, np.arange(count)), np.float64)]

    def _spelt(self, column: Column, labels: list[str]) -> tuple[list[str], np.ndarray]:
        """ONNX cannot fold text as we do. So it gets the likely spellings, each one parsed."""
        labels = [*labels, *self.preprocessor.spellings.get(column.name, ())]
        labels += [f"{int(v)}{end}" for v in labels if v.isdecimal() for end in ("", ".0")]
        texts = _spellings([*labels, *NA_VALUES, *self.preprocessor.missing])
        if isinstance(column, Category) and column.name in self.preprocessor.verbatim:
            texts = _spellings(["", *labels, *self.preprocessor.missing], cases=False)
        cells = self.preprocessor.with_training_formats(Cells.of({column.name: texts}))
        return texts, column.parse(cells, column.name)

    def _text_and_gap(self, column: Column) -> tuple[str, str]:
        text = self._input(column.name, TensorProto.STRING)
        gaps = _spellings([*NA_VALUES, *NUMERIC_NA_VALUES, "NaT", *self.preprocessor.missing])
        return text, self.graph.add("Equal", self.graph.place(text, gaps, [0] * len(gaps)), 0)

    def _date(self, column: Date) -> list[str]:
        text, gap = self._text_and_gap(column)
        day_first = self.preprocessor.usual.get(column.name)
        days = raw_times.days(self.graph, text, gap, day_first)
        turns = (part for cycle in column.cycles for part in self._dial(days, CYCLES[cycle], gap))
        return [*self._standardized(column, days, gap), *turns]

    def _clock(self, column: Clock) -> list[str]:
        text, gap = self._text_and_gap(column)
        hours = raw_times.hours(self.graph, text, gap)
        return [*self._standardized(column, hours, gap), *self._dial(hours, 24.0, gap)]

    def _dial(self, values: str, period: float, gap: str) -> list[str]:
        add, cast = self.graph.add, self.graph.cast
        # Runtimes have a cosine only in float32, so whole turns go first.
        angle = cast(add("Mul", add("Mod", values, period, fmod=1), 2 * np.pi / period), np.float32)
        return [add("Where", gap, 0.0, cast(add(f, angle), np.float64)) for f in ("Sin", "Cos")]


def _spellings(labels: list[str], cases: bool = True) -> list[str]:
    ways = (str, str.lower, str.upper, str.title, str.capitalize) if cases else (str,)
    texts = {way(label) for label in labels for way in ways} | ({"NaN"} if cases else set())
    return sorted({padded for text in texts for padded in (text, f" {text}", f"{text} ")})


def _scaled(graph: Graph, how: scaling.Scaling, x: str) -> str:
    add, kind = graph.add, type(how)
    known = (scaling.NoScaling, scaling.StandardScaling, scaling.PixelScaling)
    if kind not in known:
        raise InputError(
            f"This model's inputs go through {kind.__name__}, which has no raw graph. Leave out "
            "raw, and give the graph what model.encode returns."
        )
    if isinstance(how, scaling.StandardScaling):
        x = add("Div", add("Sub", x, how.mean.double().numpy()), how.scale.double().numpy())
        return add("Tanh", graph.cast(x, np.float32)) if how.squash else graph.cast(x, np.float32)
    x = graph.cast(x, np.float32)
    if isinstance(how, scaling.PixelScaling) and how.deviation is not None:
        size = add("Expand", np.float32(how.deviation), add("Shape", x, start=1))
        return add("LayerNormalization", x, size)
    return x
