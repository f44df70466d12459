"""A vocabulary in which one source is both a scalar function and a SIMD loop.

Numba vectorises neither `math.exp` nor a loop whose exit depends on the data. Code written with these
intrinsics and Python's operators runs on plain numbers and on `Lanes`, which are portable LLVM vectors.
"""

from nbops._backend.simd.across import (
    all_lanes,
    any_lane,
    count_lanes,
    first_lane,
    iota,
    lane,
    max_lanes,
    min_lanes,
    registers,
    sum_lanes,
    width,
    with_lane,
    zeros,
)
from nbops._backend.simd.arithmetic import (
    by_precision,
    convert,
    copysign,
    floor,
    fma,
    from_bits,
    larger,
    muladd,
    polynomial,
    rint,
    smaller,
    splat,
    sqrt,
    to_bits,
    where,
)
from nbops._backend.simd.elementary import exp, expm1, log, log1p, two_to
from nbops._backend.simd.lanes import REGISTER_BYTES, Value
from nbops._backend.simd.memory import gather, load, prefetch, scatter, store

__all__ = [
    "REGISTER_BYTES",
    "Value",
    "all_lanes",
    "any_lane",
    "by_precision",
    "convert",
    "copysign",
    "count_lanes",
    "exp",
    "expm1",
    "first_lane",
    "floor",
    "fma",
    "from_bits",
    "gather",
    "iota",
    "lane",
    "larger",
    "load",
    "log",
    "log1p",
    "max_lanes",
    "min_lanes",
    "muladd",
    "polynomial",
    "prefetch",
    "registers",
    "rint",
    "scatter",
    "smaller",
    "splat",
    "sqrt",
    "store",
    "sum_lanes",
    "to_bits",
    "two_to",
    "where",
    "width",
    "with_lane",
    "zeros",
]
