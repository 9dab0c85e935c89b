"""SIMD vector types for the numba kernels, and helpers for the arrays that kernels take.

numba vectorises loops, but it will not keep a running sum of 64 floats in registers. `Lanes` is an
LLVM vector of floats, which LLVM splits into whatever registers the processor has. The functions on
it work only inside kernels, read float32 arrays as flat memory, and check no bounds.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

from gnn_pl.kernels.compiling import MATH, kernel

LANES, SQUARE = 64, 16
FEATURES = binding.get_host_cpu_features()
# The number of floats in one hardware register.
REGISTER = 16 if FEATURES.get("avx512f") else 8 if FEATURES.get("avx") else 4
HAS_BFLOAT16 = bool(FEATURES.get("avx512bf16"))


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """Return a contiguous array of the tensor's values, without a copy if possible."""
    return tensor.detach().contiguous().numpy()


def scratch(*shape: int) -> np.ndarray:
    """Allocate uninitialised floats that start on a cache line, which NumPy does not promise."""
    return torch.empty(shape, dtype=torch.float32, device="cpu").numpy()


_FLOAT = ir.FloatType()
_INT = ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, LANES)
_Typed = tuple[Any, Callable[..., Any]]


class Lanes(types.Type):
    """The numba type of a vector of `count` floats."""

    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(name=f"Lanes{count}")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, ir.VectorType(_FLOAT, numba_type.count))


lanes = Lanes(LANES)


def _address(context: Any, builder: Any, signature: Any, args: Any, stride: int) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.gep(data, [builder.mul(index, index.type(stride))])


def loader(vector: Lanes) -> Any:
    """Make a `load(array, row)` for arrays whose rows each hold one `vector`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(vector)
        address = _address(context, builder, signature, args, vector.count)
        return builder.load(builder.bitcast(address, kind.as_pointer()), align=4, typ=kind)

    return intrinsic(lambda _, array, row: (vector(array, row), build))


def zeros_maker(vector: Lanes) -> Any:
    """Make a `zeros()` that returns a `vector` of zeros."""
    return intrinsic(lambda _: (vector(), lambda context, *_: context.get_constant_null(vector)))


load, zeros = loader(lanes), zeros_maker(lanes)


@intrinsic
def load_bytes(_: Any, array: Any) -> _Typed:
    """Load the first `LANES` values of a uint8 array as floats."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(ir.IntType(8), LANES)
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        values = builder.load(builder.bitcast(data, kind.as_pointer()), align=1, typ=kind)
        return builder.uitofp(values, _VECTOR)

    return lanes(array), build


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> _Typed:
    """Store a vector of any width as one row of an array whose rows have that width."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, value.count)
        builder.store(args[2], builder.bitcast(address, args[2].type.as_pointer()), align=4)

    return types.void(array, row, value), build


@intrinsic
def add_scaled(_: Any, total: Any, scale: Any, value: Any) -> _Typed:
    """Compute `total + scale * value`, for a scalar `scale`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(args[0].type(None), args[1], _INT(0))
        spread = builder.shuffle_vector(first, first, ir.VectorType(_INT, total.count)(None))
        return builder.fadd(args[0], builder.fmul(spread, args[2], flags=MATH), flags=MATH)

    return total(total, types.float32, total), build


@intrinsic
def add_product(_: Any, total: Any, left: Any, right: Any) -> _Typed:
    """Compute `total + left * right`, lane by lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(args[0], builder.fmul(args[1], args[2], flags=MATH), flags=MATH)

    return total(total, total, total), build


@intrinsic
def sum_lanes(_: Any, value: Any) -> _Typed:
    """Add up the lanes of a vector."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_FLOAT, [_FLOAT, args[0].type])
        name = f"llvm.vector.reduce.fadd.v{value.count}f32"
        reduce = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(reduce, [_FLOAT(0), args[0]], fastmath=MATH)

    return types.float32(value), build


@intrinsic
def transpose_square(_: Any, target: Any, target_pitch: Any, source: Any, pitch: Any) -> _Typed:
    """Transpose `SQUARE` rows of `SQUARE` floats. A pitch is the distance between two rows."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind, half = ir.VectorType(_FLOAT, SQUARE), SQUARE // 2

        def address(which: int, row: int) -> Any:
            data = context.make_array(signature.args[which])(context, builder, args[which]).data
            offset = builder.mul(args[which + 1], args[which + 1].type(row))
            return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())

        rows = [builder.load(address(2, row), align=4, typ=kind) for row in range(SQUARE)]
        order = np.arange(2 * SQUARE).reshape(2, SQUARE).T.reshape(2, SQUARE).tolist()
        masks = [ir.VectorType(_INT, SQUARE)(lanes) for lanes in order]
        for _ in range(half.bit_length()):  # Interleaving the two halves this often transposes.
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(*pair, mask) for pair in pairs for mask in masks]
        for row, values in enumerate(rows):
            builder.store(values, address(0, row), align=4)

    return types.void(target, types.intp, source, types.intp), build


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> _Typed:
    """Start fetching `array[index]` into the cache. An index past the end does no harm."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args, 1), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(fetch, [address, _INT(0), _INT(3), _INT(1)])

    return types.void(array, index), build


@intrinsic
def multiply_high(_: Any, left: Any, right: Any) -> _Typed:
    """Compute `left * right >> 16` for two uint16, without widening them to 32 bits."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type, args[0].type, _INT])
        multiply = cgutils.get_or_insert_function(builder.module, kind, "llvm.umul.fix.i16")
        return builder.call(multiply, [*args, _INT(16)])

    return types.uint16(types.uint16, types.uint16), build


@kernel
def transpose_into(target: np.ndarray, source: np.ndarray, top: int, left: int) -> None:
    """Set `target` to `source[top:, left:].T`, cut or padded with zeros to fit."""
    height, width = min(LANES, source.shape[0] - top), min(len(target), source.shape[1] - left)
    if height < LANES or width < len(target):
        for j in range(len(target)):
            store(target, j, zeros())
    for i in range(height):
        row = source[top + i, left:]
        for j in range(width):
            target[j, i] = row[j]
