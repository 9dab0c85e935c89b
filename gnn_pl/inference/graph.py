"""Building an ONNX graph, one node at a time."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import helper, numpy_helper
from torch import Tensor


class Graph:
    """Values are names. An array or a tensor given in place of one becomes a constant."""

    def __init__(self, numbers: Iterator[int] | None = None) -> None:
        self.nodes: list[Any] = []
        self._numbers = numbers or itertools.count()

    def inner(self) -> "Graph":
        """The body of a loop, whose names must differ from those around it."""
        return Graph(self._numbers)

    def add(self, operator: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        name = name or f"{operator}_{next(self._numbers)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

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
