"""The loop that casts and checks in one pass."""

import numpy as np

from nbops._backend import inline, kernel, simd


@inline
def _cast(
    x: simd.Value, bounds: np.ndarray, keep_nan: bool, out: np.ndarray
) -> tuple[simd.Value, simd.Value]:
    """The cast lanes, and which of them changed. The cast of a float outside the bounds is undefined."""
    kept_nan = (x != x) & keep_nan
    inside = (x >= bounds[0]) & (x <= bounds[1])
    y = simd.convert(simd.where(inside | kept_nan, x, 0), out)
    return y, (simd.convert(y, x) != x) & ~kept_nan


@kernel
def cast_checked(
    start: int, stop: int, x: np.ndarray, bounds: np.ndarray, keep_nan: bool, out: np.ndarray
) -> int:
    """Return -1 if all survive the cast, and else the start of the first 16 of which one does not."""
    like = simd.zeros(x, 16)
    whole = stop - (stop - start) % 16
    for i in range(start, whole, 16):
        y, changed = _cast(simd.load(x, i, like), bounds, keep_nan, out)
        if simd.any_lane(changed):
            return i
        simd.store(out, i, y)
    y, changed = _cast(simd.load(x, whole, like, stop - whole), bounds, keep_nan, out)
    simd.store(out, whole, y, stop - whole)
    return whole if simd.any_lane(changed) else -1
