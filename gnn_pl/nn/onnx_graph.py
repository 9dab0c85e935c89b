"""Building an ONNX graph, one node at a time."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor


class Graph:
    """Values are names. An array or a tensor given in place of one becomes a constant."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.nodes: list[Any] = []
        self._numbers, self._taken = itertools.count(), frozenset(taken)

    def inner(self) -> "Graph":
        """The body of a loop, whose names must differ from those around it."""
        body = Graph(self._taken)
        body._numbers = self._numbers
        return body

    def free(self, name: str) -> str:
        """The name, or one like it if a user's column has `taken` it."""
        return self.free(f"{name}_") if name in self._taken else name

    def add(
        self,
        operator: str,
        *inputs: Any,
        name: str | None = None,
        spare_outputs: int = 0,
        **attributes: Any,
    ) -> str:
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
        """Over `axes`, which hold `count` values. `ReduceMean` differs between our two opsets."""
        return self.add("Div", self.add("ReduceSum", values, axes, keepdims=0), np.float32(count))

    def place(self, text: str, keys: Sequence[str], places: Any) -> str:
        """The number that goes with each text, or -1."""
        table: dict[str, Any] = {
            "keys_strings": keys,
            "values_int64s": list(map(int, places)),
            "default_int64": -1,
        }
        return self.add("LabelEncoder", text, domain="ai.onnx.ml", **table)

    def unless(self, bad: str, value: str, message: str) -> str:
        """The float64 `value`. If any row is `bad`, the runtime fails and shows the message."""
        zero = self.add("Gather", np.zeros(1), self.cast(bad, np.int64))
        self.nodes[-1].name = message  # ONNX has no assertion, but an index can be out of range.
        return self.add("Add", value, zero)

    def cast(self, value: str, dtype: type) -> str:
        return self.add("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def constant(self, value: Any) -> str:
        array = value.float().numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)
        return self.add("Constant", value=numpy_helper.from_array(array))

    def matrix(self, weight: Tensor) -> str:
        """A mostly empty matrix is stored as its entries. Runtimes fill it in once, on loading."""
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
