"""Intrinsics that make vectors or look across their lanes. A scalar counts as a vector of one lane."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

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


def _emit_with_lane(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    kind = signature.return_type
    scalar = context.cast(builder, args[2], signature.args[2], element_of(kind))
    return builder.insert_element(args[0], scalar, args[1]) if isinstance(kind, Lanes) else scalar


@intrinsic(lambda x, index, scalar: types.unliteral(x), _emit_with_lane)
def with_lane(x: Value, index: int, scalar: Any) -> Value:
    """`x` with one lane replaced."""
    return scalar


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


def _folding_intrinsic(combine: Callable[..., Any]) -> Decorator:
    """Halves are combined until one lane is left, so the order is fixed and sums are pairwise."""

    def emit(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        x, count = args[0], width_of(signature.args[0])
        while count > 1:
            count //= 2
            halves = (shuffle(builder, x, x, range(first, first + count)) for first in (0, count))
            x = combine(builder, signature.return_type, *halves)
        return _emit_lane(context, builder, signature, (x, cgutils.int32_t(0)))

    return intrinsic(lambda x: element_of(x) if width_of(x).bit_count() == 1 else None, emit)


@_folding_intrinsic(lambda b, dtype, x, y: b.fadd(x, y) if isinstance(dtype, types.Float) else b.add(x, y))
def sum_lanes(x: Value) -> Any:
    return x


@_folding_intrinsic(choosing("<"))
def min_lanes(x: Value) -> Any:
    """The least lane. A NaN may or may not be seen: test for it apart."""
    return x


@_folding_intrinsic(choosing(">"))
def max_lanes(x: Value) -> Any:
    """The greatest lane. A NaN may or may not be seen: test for it apart."""
    return x
