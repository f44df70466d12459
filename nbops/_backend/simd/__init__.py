"""A vocabulary in which one source is both a scalar function and a SIMD loop.

Numba vectorises neither `math.exp` nor a loop whose exit depends on the data. Code written with these
intrinsics and Python's operators runs on plain numbers and on `Lanes`, which are portable LLVM vectors.
"""

# ruff: noqa: F401
from nbops._backend.simd.across import (
    all_lanes,
    any_lane,
    count_lanes,
    first_lane,
    iota,
    lane,
    lane_bits,
    max_lanes,
    next_lane,
    registers,
    sum_lanes,
    width,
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
