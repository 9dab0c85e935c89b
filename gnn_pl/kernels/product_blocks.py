"""The innermost loops of matrix products, written in LLVM so that their sums stay in registers.

The operands are matrices of *words*. A word is either one float32, or an int32 that holds two
bfloat16 values, which one instruction multiplies in pairs. Results are always float32.

These functions work only inside kernels, and check no bounds.
"""

from collections.abc import Callable, Sequence
from itertools import product, zip_longest
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from gnn_pl.kernels.compiling import MATH
from gnn_pl.kernels.simd import REGISTER

# A block of results fills three quarters of the registers: 24 with AVX-512, and 12 with AVX2.
BLOCK = 6  # The rows of a block.
DOTS = 4 if REGISTER == 16 else 2  # The columns of a block of dot products.
TILE = 64 if REGISTER == 16 else 16  # The columns of any other block.

_INDEX, _INT = ir.IntType(64), ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), REGISTER)
_Typed = tuple[Any, Callable[..., Any]]


class _Bfloat16(ir.Type):
    """LLVM's `bfloat`, for which llvmlite has no class."""

    def __str__(self) -> str:
        return "bfloat"


_HALVES = ir.VectorType(_Bfloat16(), 2 * REGISTER)


class _Matrix:
    """Emits the code that reads and writes one array argument."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.context, self.builder, self.kind = context, builder, kind
        self.array = context.make_array(kind)(context, builder, value)
        self.shape = cgutils.unpack_tuple(builder, self.array.shape)

    def address(self, *indices: Any) -> Any:
        return cgutils.get_item_pointer(self.context, self.builder, self.kind, self.array, indices)

    def rows_from(self, first: Any, count: int) -> list[Any]:
        """Give `count` row numbers. Past the end, the last row is repeated."""
        builder, last = self.builder, self.builder.sub(self.shape[0], _INDEX(1))
        rows = (builder.add(first, _INDEX(i)) for i in range(count))
        return [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]

    def load(self, row: Any, column: Any) -> Any:
        address = self.address(row, column)
        kind = ir.VectorType(self.context.get_value_type(self.kind.dtype), REGISTER)
        return self.builder.load(self.builder.bitcast(address, kind.as_pointer()), align=4)

    def broadcast(self, row: Any, column: Any) -> Any:
        word = self.builder.load(self.address(row, column))
        first = self.builder.insert_element(ir.VectorType(word.type, REGISTER)(None), word, _INT(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(_INT, REGISTER)(None))

    def store(self, row: Any, column: Any, value: Any) -> None:
        address = self.builder.bitcast(self.address(row, column), value.type.as_pointer())
        self.builder.store(value, address, align=4)


def _add_product(builder: Any, total: Any, left: Any, right: Any) -> Any:
    if left.type == _FLOATS:
        return builder.fadd(total, builder.fmul(left, right, flags=MATH), flags=MATH)
    kind, name = ir.FunctionType(_FLOATS, [_FLOATS, _HALVES, _HALVES]), "dpbf16ps.512"
    dot = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.avx512bf16.{name}")
    return builder.call(dot, [total, *(builder.bitcast(words, _HALVES) for words in (left, right))])


def _sum_products(
    builder: Any, steps: Any, width: int, operands: Callable[[Any], tuple[list[Any], list[Any]]]
) -> list[Any]:
    """Emit a loop that adds up the outer products of `operands(step)`, `BLOCK` by `width`."""
    totals = [cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in range(BLOCK * width)]
    with cgutils.for_range(builder, steps) as loop:
        for total, pair in zip(totals, product(*operands(loop.index)), strict=True):
            builder.store(_add_product(builder, builder.load(total), *pair), total)
    return [builder.load(total) for total in totals]


def _sum_lanes_of_each(builder: Any, vectors: Sequence[Any]) -> list[Any]:
    """Add up each vector's lanes. Doing so for many at once takes three instructions for each."""
    masks = [ir.VectorType(_INT, REGISTER)(list(range(odd, 2 * REGISTER, 2))) for odd in (0, 1)]
    for _ in range(REGISTER.bit_length() - 1):
        pairs = zip_longest(vectors[::2], vectors[1::2], fillvalue=_FLOATS(None))
        vectors = [builder.fadd(*(builder.shuffle_vector(*p, m) for m in masks)) for p in pairs]
    return [builder.extract_element(v, _INT(lane)) for v in vectors for lane in range(REGISTER)]


@intrinsic
def multiply_block(_: Any, result: Any, left: Any, right: Any, start: Any) -> _Typed:
    """Set `result[:BLOCK, columns]` to `left[:BLOCK] @ right[:, columns]`.

    The columns are `TILE` from `start` on. `left` may be any view, and sets the inner dimension.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        result, left, right = (
            _Matrix(context, builder, signature.args[i], args[i]) for i in range(3)
        )
        rows = left.rows_from(_INDEX(0), BLOCK)
        columns = [builder.add(args[3], _INDEX(i)) for i in range(0, TILE, REGISTER)]

        def operands(k: Any) -> tuple[list[Any], list[Any]]:
            return [left.broadcast(row, k) for row in rows], [right.load(k, c) for c in columns]

        totals = _sum_products(builder, left.shape[1], len(columns), operands)
        for total, (row, column) in zip(totals, product(range(BLOCK), columns), strict=True):
            result.store(_INDEX(row), column, total)

    return types.void(result, left, right, types.intp), build


@intrinsic
def dot_block(
    _: Any, result: Any, first: Any, second: Any, rows: Any, start: Any, width: Any
) -> _Typed:
    """Set `result[:BLOCK, columns]` to `first[:BLOCK] @ second[rows[columns]].T`.

    The columns are `DOTS` from `start` on. `width` is the inner dimension, which must be a whole
    number of registers.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        result, first, second, rows = (
            _Matrix(context, builder, signature.args[i], args[i]) for i in range(4)
        )
        own, columns = result.rows_from(_INDEX(0), BLOCK), rows.rows_from(args[4], DOTS)
        others = [builder.load(rows.address(column)) for column in columns]

        def operands(step: Any) -> tuple[list[Any], list[Any]]:
            k = builder.mul(step, _INDEX(REGISTER))
            return [first.load(row, k) for row in own], [second.load(row, k) for row in others]

        steps = builder.udiv(args[5], _INDEX(REGISTER))
        totals = _sum_lanes_of_each(builder, _sum_products(builder, steps, DOTS, operands))
        for total, place in zip(totals, product(own, columns), strict=False):
            result.store(*place, total)

    return types.void(result, first, second, rows, types.intp, types.intp), build


@intrinsic
def values_per_word(_: Any, words: Any) -> _Typed:
    """Give 1 for an array of float32, and 2 for an array of bfloat16 pairs."""
    return types.intp(words), lambda *_: _INDEX(1 if words.dtype == types.float32 else 2)


@intrinsic
def make_word(_: Any, words: Any, first: Any, second: Any) -> _Typed:
    """Make a word for the array `words`: both values rounded to bfloat16, or `first` as it is."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if words.dtype == types.float32:
            return args[1]
        # A bfloat16 is the upper half of a float32.
        low, high = (builder.add(builder.bitcast(value, _INT), _INT(2**15)) for value in args[1:])
        return builder.or_(builder.lshr(low, _INT(16)), builder.and_(high, _INT(-(2**16))))

    return words.dtype(words, types.float32, types.float32), build
