"""Sums of packs: the zero that they start from, the sum of two, and the sum within one."""

from collections.abc import Sequence
from typing import Any

from nbops._backend.simd.across import sum_lanes
from nbops._backend.simd.lanes import Value, emit_zeros, intrinsic
from nbops._backend.simd.packs import join, number_type, part_count, part_type, split


@intrinsic(lambda like: like, emit_zeros)
def zero_like(like: Value) -> Value:
    return type(like)(0)


def _emit_added(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    kind = signature.return_type
    pairs = zip(*(split(builder, arg, kind) for arg in args))
    return join(context, builder, [builder.fadd(*pair) for pair in pairs], kind)


@intrinsic(lambda x, y: x if x == y else None, _emit_added)
def added(x: Value, y: Value) -> Value:
    return x + y


def _emit_total(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    vector = part_type(signature.args[0])
    fold = context.get_function(sum_lanes, vector.dtype(vector))
    sums = [fold(builder, [part]) for part in split(builder, args[0], signature.args[0])]
    return join(context, builder, sums, signature.return_type)


@intrinsic(lambda pack: number_type(part_type(pack).dtype, part_count(pack)), _emit_total)
def total(pack: Value) -> Value:
    """The sum of the lanes, a real or complex number."""
    return pack
