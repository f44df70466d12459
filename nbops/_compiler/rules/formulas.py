"""NumPy's functions that have no instruction, in the SIMD vocabulary. The rest go to libm, lane by lane."""

import math

from nbops._backend import inline, simd
from nbops._backend.simd import Value, where
from nbops._backend.simd.elementary import LN2

# Between these, no square overflows, and none that counts underflows.
_SMALLEST_SIDE, _LARGEST_SIDE = 1e-150, 1e150


@inline
def hypot(x: Value, y: Value) -> Value:
    length = simd.sqrt(simd.muladd(x, x, y * y))
    is_safe = (length > _SMALLEST_SIDE) & (length < _LARGEST_SIDE)
    if simd.all_lanes(is_safe):
        return length
    unit = where(length > 1.0, simd.splat(2.0**-600, x), 2.0**600)
    scaled = simd.sqrt((x * unit) * (x * unit) + (y * unit) * (y * unit)) / unit
    return where(is_safe, length, where((abs(x) == math.inf) | (abs(y) == math.inf), math.inf, scaled))


@inline
def logaddexp(x: Value, y: Value) -> Value:
    return where(x == y, x + LN2, where(x > y, x, y) + simd.log1p(simd.exp(-abs(x - y))))


@inline
def tanh(x: Value) -> Value:
    fall = simd.expm1(-2.0 * abs(x))
    return simd.copysign(fall / (fall + 2.0), x)


@inline
def cosh(x: Value) -> Value:
    """From exp(|x| / 2), which overflows later than the result."""
    root = simd.exp(0.5 * abs(x))
    return 0.5 * root * root + 0.5 / (root * root)
