"""Building an ONNX graph, one node at a time."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor


class Graph:
    """An ONNX graph under construction. Each value in it is known by its name."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.nodes: list[Any] = []
        self._numbers, self._taken = itertools.count(), frozenset(taken)

    def inner(self) -> "Graph":
        """Start the body of a loop. Its values' names will differ from this graph's."""
        body = Graph(self._taken)
        body._numbers = self._numbers
        return body

    def free(self, name: str) -> str:
        """Give this name, with underscores added if a user's column already has it."""
        return self.free(f"{name}_") if name in self._taken else name

    def add(
        self,
        operator: str,
        *inputs: Any,
        name: str | None = None,
        spare_outputs: int = 0,
        **attributes: Any,
    ) -> str:
        """Add a node, and return its output's name. An array among `inputs` becomes a constant."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        made = [self.free(f"{operator}_{next(self._numbers)}") for _ in range(1 + spare_outputs)]
        made[0] = self.free(name) if name else made[0]
        self.nodes.append(helper.make_node(operator, names, made, **attributes))
        return made[0]

    def text(self, value: str) -> str:
        return self.constant(np.array(value, object))

    def any(self, flags: Sequence[str]) -> str:
        return functools.reduce(functools.partial(self.add, "Or"), flags)

    def mean(self, values: str, axes: list[int], count: int) -> str:
        """Average the `count` values along `axes`. `ReduceMean` differs between opsets."""
        return self.add("Div", self.add("ReduceSum", values, axes, keepdims=0), np.float32(count))

    def place(self, text: str, keys: Sequence[str], places: Any) -> str:
        """Look up each text in `keys`, and give its entry of `places`, or -1 if it is absent."""
        table: dict[str, Any] = {
            "keys_strings": keys,
            "values_int64s": list(map(int, places)),
            "default_int64": -1,
        }
        return self.add("LabelEncoder", text, domain="ai.onnx.ml", **table)

    def unless(self, bad: str, value: str, message: str) -> str:
        """Pass on the float64 `value`, but make the runtime fail with `message` on a `bad` row."""
        zero = self.add("Gather", np.zeros(1), self.cast(bad, np.int64))
        self.nodes[-1].name = message  # ONNX has no assertion, but an index can be out of range.
        return self.add("Add", value, zero)

    def cast(self, value: str, dtype: type) -> str:
        return self.add("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def constant(self, value: Any) -> str:
        array = value.float().numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)
        return self.add("Constant", value=numpy_helper.from_array(array))

    def matrix(self, weight: Tensor) -> str:
        """Add a weight matrix. A sparse one is stored as its entries, and expanded on loading."""
        values = weight.float().numpy(force=True).ravel()
        places = np.flatnonzero(values).astype(np.int32)
        if 2 * len(places) >= len(values):
            return self.constant(weight)
        zeros = self.add("ConstantOfShape", [len(values)])
        filled = self.add("ScatterElements", zeros, places, values[places])
        return self.add("Reshape", filled, list(weight.shape))


def matrix_info(name: str, width: int = 0) -> Any:
    """Declare a value of `(rows, width)` in float32. A width of 0 is left open."""
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width or None])
