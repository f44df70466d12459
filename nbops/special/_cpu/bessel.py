"""The modified Bessel functions of orders 0 and 1, and their derivatives, in float64.

Each is a series of positive terms up to `BESSEL_SWITCH`, and beyond it a fit in 1 / x. The derivatives of
i0e = M(1/2, 1, -2x) are Kummer's functions too, so they need not be differences, which would cancel.
"""

import math
from math import factorial, prod

from nbops._backend import inline, simd
from nbops._backend.simd import Value, any_lane, polynomial, where
from nbops._backend.simd.decay import decay
from nbops.special._cpu import coefficients as fit
from nbops.special._cpu.rational import Coefficients

# With so many terms, what is left of each series at the switch is under 1e-17 of it.
_EVEN_TERMS, _KUMMER_TERMS = 31, 92
# Iₙ(x) is inf from here on, and exp(x / 2) is not.
_OVERFLOWN = 1000.0


def _even_series(n: int) -> Coefficients:
    """Of Iₙ(x) / xⁿ in x²."""
    return tuple(1 / (2 ** (2 * k + n) * factorial(k) * factorial(k + n)) for k in range(_EVEN_TERMS))[::-1]


def _kummer_series(n: int) -> Coefficients:
    """Of exp(2x) |i0e⁽ⁿ⁾(x)| = (2n - 1)!! / n! · M(1/2, n + 1, 2x) in x."""
    lead = prod(range(1, 2 * n, 2))
    terms = (
        lead * prod(range(1, 2 * k, 2)) / (factorial(k) * factorial(k + n)) for k in range(_KUMMER_TERMS)
    )
    return tuple(terms)[::-1]


_I0, _I1, _I2 = map(_even_series, (0, 1, 2))
_SLOPE, _CURVATURE, _THIRD = map(_kummer_series, (1, 2, 3))


@inline
def _reciprocal(t: Value) -> Value:
    return 1.0 / simd.larger(fit.BESSEL_SWITCH, t)


@inline
def _unscaled(x: Value, near: Value, far: Value, u: Value) -> Value:
    """`near`, or beyond the switch `far` · √u · exp(|x|), which overflows only if the product does."""
    beyond = abs(x) > fit.BESSEL_SWITCH
    if any_lane(beyond):
        root = simd.exp(0.5 * abs(x))
        near = where(beyond, far * simd.sqrt(u) * root * root, near)
    return near


@inline
def i0(x: Value) -> Value:
    u = _reciprocal(simd.smaller(_OVERFLOWN, abs(x)))
    return _unscaled(x, polynomial(x * x, _I0), polynomial(u, fit.I0E), u)


@inline
def i1(x: Value) -> Value:
    u = _reciprocal(simd.smaller(_OVERFLOWN, abs(x)))
    return simd.copysign(_unscaled(x, x * polynomial(x * x, _I1), polynomial(u, fit.I1E), u), x)


@inline
def i1_slope(x: Value) -> Value:
    """I₀ - I₁ / x"""
    u = _reciprocal(simd.smaller(_OVERFLOWN, abs(x)))
    near = polynomial(x * x, _I0) - polynomial(x * x, _I1)
    return _unscaled(x, near, polynomial(u, fit.I0E) - u * polynomial(u, fit.I1E), u)


@inline
def i1_curvature(x: Value) -> Value:
    """I₁ - I₂ / x"""
    u = _reciprocal(simd.smaller(_OVERFLOWN, abs(x)))
    near = x * (polynomial(x * x, _I1) - polynomial(x * x, _I2))
    return simd.copysign(_unscaled(x, near, polynomial(u, fit.I1E) - u * polynomial(u, fit.I2E), u), x)


@inline
def _scaled(x: Value, near: Value, rate: float, far: Value, u: Value) -> Value:
    """`near` · exp(-rate · |x|), or beyond the switch `far` · √u."""
    return where(abs(x) > fit.BESSEL_SWITCH, far * simd.sqrt(u), near * decay(-rate * abs(x), x))


@inline
def i0e(x: Value) -> Value:
    u = _reciprocal(abs(x))
    return _scaled(x, polynomial(x * x, _I0), 1.0, polynomial(u, fit.I0E), u)


@inline
def i1e(x: Value) -> Value:
    u = _reciprocal(abs(x))
    return simd.copysign(_scaled(x, x * polynomial(x * x, _I1), 1.0, polynomial(u, fit.I1E), u), x)


@inline
def i0e_slope(x: Value) -> Value:
    """At the kink it is 0, like the slope of |x|."""
    u = _reciprocal(abs(x))
    size = _scaled(x, polynomial(abs(x), _SLOPE), 2.0, u * polynomial(u, fit.I0E_SLOPE), u)
    return where(x == 0.0, 0.0, simd.copysign(size, -x))


@inline
def i1e_slope(x: Value) -> Value:
    """i1e = i0e + i0e' for x > 0."""
    t, u = abs(x), _reciprocal(abs(x))
    far = u * (u * polynomial(u, fit.I0E_CURVATURE) - polynomial(u, fit.I0E_SLOPE))
    return _scaled(x, polynomial(t, _CURVATURE) - polynomial(t, _SLOPE), 2.0, far, u)


@inline
def scaled_curvatures(x: Value) -> tuple[Value, Value]:
    """Those of i0e and i1e. Neither has one at 0."""
    t, u = abs(x), _reciprocal(abs(x))
    second = _scaled(x, polynomial(t, _CURVATURE), 2.0, u * u * polynomial(u, fit.I0E_CURVATURE), u)
    third = _scaled(x, polynomial(t, _THIRD), 2.0, u * u * u * polynomial(u, fit.I0E_THIRD), u)
    second = where(x == 0.0, math.nan, second)
    return second, where(x < 0.0, third - second, second - third)
