"""Products in which a zero `x` wins against any `y` but NaN."""

from nbops._backend import inline, simd
from nbops._backend.simd import Value, where


@inline
def _unless_zero(x: Value, y: Value, result: Value) -> Value:
    return where((x == 0.0) & (y == y), simd.splat(0.0, x), result)


@inline
def xlogy(x: Value, y: Value) -> Value:
    return _unless_zero(x, y, x * simd.log(y))


@inline
def xlog1py(x: Value, y: Value) -> Value:
    return _unless_zero(x, y, x * simd.log1p(y))


@inline
def xdivy(x: Value, y: Value) -> Value:
    return _unless_zero(x, y, x / y)
