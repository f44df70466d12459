"""A walk over the true lanes of a mask, with one mispredicted branch in all instead of one for each lane."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros

from nbops._backend import inline
from nbops._backend.simd.lanes import Value, intrinsic


def _emit_lane_bits(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.zext(builder.bitcast(args[0], ir.IntType(signature.args[0].width)), ir.IntType(64))


@intrinsic(lambda mask: types.int64, _emit_lane_bits)
def lane_bits(mask: Value) -> int:
    """A mask of at most 32 lanes as an integer, with lane 0 in the lowest bit."""
    return int(mask)


@inline
def next_lane(bits: int) -> tuple[int, int]:
    """The first true lane, and the bits of the others."""
    return trailing_zeros(bits), bits & (bits - 1)
