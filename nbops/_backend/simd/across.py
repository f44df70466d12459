"""Intrinsics that make vectors or look across their lanes. A scalar counts as a vector of one lane."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros

from nbops._backend.compile import inline
from nbops._backend.simd.lanes import (
    REGISTER_BYTES,
    Decorator,
    Lanes,
    Value,
    element_of,
    emit_zeros,
    intrinsic,
    shuffle,
    width_of,
)
from nbops._backend.simd.operators import choosing


def _zeros_type(like: Any, count: Any) -> Any:
    return Lanes(element_of(like), count.literal_value) if isinstance(count, types.IntegerLiteral) else None


@intrinsic(_zeros_type, emit_zeros)
def zeros(like: Any, count: int) -> Value:
    """A vector of `count` zeros, a constant, with the scalar type of `like` (see `convert`)."""
    return np.zeros(count, like if isinstance(like, type) else np.asarray(like).dtype)


def _registers_type(like: Any, count: Any) -> Any:
    per_count = _zeros_type(like, count)
    bits = getattr(element_of(like), "bitwidth", 8)
    return per_count and Lanes(per_count.dtype, per_count.width * REGISTER_BYTES * 8 // bits)


@intrinsic(_registers_type, emit_zeros)
def registers(like: Any, count: int) -> Value:
    """A vector of zeros that fills `count` of this machine's registers."""
    return zeros(like, count * REGISTER_BYTES // zeros(like, 1).itemsize)


@intrinsic(
    lambda x: types.intp,
    lambda context, b, sig, args: context.get_constant(types.intp, width_of(sig.args[0])),
)
def width(x: Value) -> int:
    return 1


def _emit_iota(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    kind = signature.return_type
    return context.get_value_type(kind)(list(range(kind.width)) if isinstance(kind, Lanes) else 0)


@intrinsic(types.unliteral, _emit_iota)
def iota(like: Value) -> Value:
    """0, 1, 2, ... in the type of `like`."""
    return type(like)(0)


def _emit_lane(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    return builder.extract_element(*args) if isinstance(signature.args[0], Lanes) else args[0]


@intrinsic(lambda x, index: element_of(x), _emit_lane)
def lane(x: Value, index: int) -> Any:
    return x


def _mask_intrinsic(result: Any, emit: Callable[[Any, Any], Any]) -> Decorator:
    def lower(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        return emit(builder, builder.bitcast(args[0], ir.IntType(width_of(signature.args[0]))))

    return intrinsic(lambda mask: result if element_of(mask) == types.boolean else None, lower)


def _as_int64(builder: Any, bits: Any) -> Any:
    return (builder.zext if bits.type.width < 64 else builder.trunc)(bits, ir.IntType(64))


@_mask_intrinsic(types.boolean, lambda builder, bits: builder.icmp_unsigned("!=", bits, bits.type(0)))
def any_lane(mask: Value) -> bool:
    return bool(mask)


@_mask_intrinsic(types.boolean, lambda builder, bits: builder.icmp_unsigned("==", bits, bits.type(-1)))
def all_lanes(mask: Value) -> bool:
    return bool(mask)


def _emit_count(builder: Any, bits: Any) -> Any:
    # NVVM cannot count the bits of a one-bit integer.
    return _as_int64(builder, bits if bits.type.width == 1 else builder.ctpop(bits))


@_mask_intrinsic(types.int64, _emit_count)
def count_lanes(mask: Value) -> int:
    return int(mask)


@_mask_intrinsic(types.int64, lambda builder, bits: _as_int64(builder, builder.cttz(bits, cgutils.false_bit)))
def first_lane(mask: Value) -> int:
    """The index of the first true lane, or the width if there is none."""
    return int(not mask)


@_mask_intrinsic(types.int64, _as_int64)
def lane_bits(mask: Value) -> int:
    """A mask of at most 32 lanes as an integer, with lane 0 in the lowest bit."""
    return int(mask)


@inline
def next_lane(bits: int) -> tuple[int, int]:
    """The first true lane, and the bits of the others. A walk by this mispredicts one branch in all."""
    return trailing_zeros(bits), bits & (bits - 1)


def emit_fold(builder: Any, x: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Halves are combined until one lane is left, so the order is fixed and sums are pairwise."""
    if not isinstance(x.type, ir.VectorType):
        return x
    while (half := x.type.count // 2) > 1:  # for no shuffle to one lane, as in `emit_store`
        x = combine(*(shuffle(builder, x, x, range(first, first + half)) for first in (0, half)))
    return functools.reduce(
        combine, [builder.extract_element(x, cgutils.int32_t(i)) for i in range(x.type.count)]
    )


def _folding_intrinsic(combine: Callable[..., Any]) -> Decorator:
    def emit(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        return emit_fold(builder, args[0], lambda x, y: combine(builder, signature.return_type, x, y))

    return intrinsic(lambda x: element_of(x) if width_of(x).bit_count() == 1 else None, emit)


@_folding_intrinsic(lambda b, dtype, x, y: b.fadd(x, y) if isinstance(dtype, types.Float) else b.add(x, y))
def sum_lanes(x: Value) -> Any:
    return x


@_folding_intrinsic(choosing(">"))
def max_lanes(x: Value) -> Any:
    """The greatest lane. A NaN may or may not be seen: test for it apart."""
    return x
