"""Arithmetic on vectors of 16 floats inside kernels, so that a kernel reads like torch code.

Importing this module gives `+`, `-`, `*`, `/`, `<=`, `min`, `max` and `abs` to such vectors. Either
operand may be a Python number, and a comparison gives 1 or 0 in each lane. These functions exist
only inside kernels, and check no bounds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, overload

from gnn_pl.kernels.compiling import MATH, kernel
from gnn_pl.kernels.simd import Lanes, loader

WIDTH = 16
_LN_2, _LOG2_E = math.log(2), 1 / math.log(2)
_VECTOR = Lanes(WIDTH)
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_Typed = tuple[Any, Callable[..., Any]]

get = loader(_VECTOR)  # Loads one row of a contiguous array of shape `(rows, WIDTH)`.


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _VECTOR:
        return value
    scalar, index = context.cast(builder, value, kind, types.float32), ir.IntType(32)
    first = builder.insert_element(_LLVM_VECTOR(None), scalar, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, WIDTH)(None))


@intrinsic
def full(_: Any, number: Any) -> _Typed:
    """Make a vector with `number` in every lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_vector(context, builder, args[0], signature.args[0])

    return _VECTOR(number), build


@intrinsic
def sqrt(_: Any, value: Any) -> _Typed:
    """Take the square root of each lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_LLVM_VECTOR, [_LLVM_VECTOR])
        root = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{WIDTH}f32")
        return builder.call(root, args)

    return _VECTOR(_VECTOR), build


@intrinsic
def where_positive(_: Any, test: Any, value: Any) -> _Typed:
    """Give `value` in the lanes where `test` is above 0, and 0 in the others."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zeros = _LLVM_VECTOR(None)
        return builder.select(builder.fcmp_ordered(">", args[0], zeros), args[1], zeros)

    return _VECTOR(_VECTOR, _VECTOR), build


def _define(functions: list[Any], emit: Callable[[Any, Any, Any], Any]) -> None:
    """Let kernels call each of `functions` with two operands, of which at least one is a vector."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> _Typed:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pairs = zip(args, signature.args, strict=True)
            return emit(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

        return _VECTOR(left, right), build

    def implementation(left, right):  # type: ignore[no-untyped-def]  # numba compares signatures.
        return (lambda left, right: apply(left, right)) if _VECTOR in (left, right) else None

    for function in functions:
        overload(function, jit_options={"forceinline": True})(implementation)


_define([operator.add, operator.iadd], lambda b, x, y: b.fadd(x, y, flags=MATH))
_define([operator.sub], lambda b, x, y: b.fsub(x, y, flags=MATH))
_define([operator.mul], lambda b, x, y: b.fmul(x, y, flags=MATH))
_define([operator.truediv], lambda b, x, y: b.fdiv(x, y))
_define([operator.le], lambda b, x, y: b.uitofp(b.fcmp_ordered("<=", x, y), _LLVM_VECTOR))
# If the first operand is NaN, these two give the second.
_define([min], lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
_define([max], lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))


@overload(abs, jit_options={"forceinline": True})
def _abs(value):  # type: ignore[no-untyped-def]
    return (lambda value: max(value, 0 - value)) if value == _VECTOR else None


@intrinsic
def _split_off_power_of_two(_: Any, exponent: Any) -> _Typed:
    """Give `2 ** n` and `exponent - n`, for the nearest integer `n`, which must be within ±126."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integers = ir.VectorType(ir.IntType(32), WIDTH)
        # Conversion truncates, which rounds down once float32's bias has made the number positive.
        biased = builder.fptosi(builder.fadd(args[0], _LLVM_VECTOR([127.5] * WIDTH)), integers)
        power = builder.bitcast(builder.shl(biased, integers([23] * WIDTH)), _LLVM_VECTOR)
        nearest = builder.sitofp(builder.sub(biased, integers([127] * WIDTH)), _LLVM_VECTOR)
        parts = power, builder.fsub(args[0], nearest)
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(_VECTOR, 2)(_VECTOR), build


@kernel
def exp(value: Any) -> Any:
    """Compute `e ** value`, clipped to between `2 ** -100` and `2 ** 100`. NaN gives the least."""
    power, rest = _split_off_power_of_two(min(max(value * _LOG2_E, -100), 100))
    x = rest * _LN_2  # It is within ±0.35, where seven terms of the series are enough for float32.
    series = 1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720)))
    return power * (1 + x * (1 + x * (1 / 2 + x * series)))
