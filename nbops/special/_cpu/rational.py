"""Rational functions and their divided differences. Coefficients come highest power first."""

from nbops._backend import inline, simd
from nbops._backend.simd import Value

Coefficients = tuple[float, ...]


@inline
def in_two_chains(x: Value, coefficients: Coefficients) -> Value:
    """A polynomial of even degree, in half the time if little else can run beside it."""
    square = x * x
    return simd.muladd(
        simd.polynomial(square, coefficients[1::2]), x, simd.polynomial(square, coefficients[::2])
    )


@inline
def rational(x: Value, top: Coefficients, bottom: Coefficients) -> Value:
    return simd.polynomial(x, top) / simd.polynomial(x, bottom)


@inline
def _polynomial_and_secant(u: Value, v: Value, coefficients: Coefficients) -> tuple[Value, Value]:
    """P(v) and (P(u) - P(v)) / (u - v): the partial sums of Horner's rule at v are the quotient's terms."""
    value = secant = simd.splat(0.0, u)
    for coefficient in coefficients:
        value, secant = simd.muladd(value, v, coefficient), simd.muladd(secant, u, value)
    return value, secant


@inline
def rational_and_secant(u: Value, v: Value, top: Coefficients, bottom: Coefficients) -> tuple[Value, Value]:
    """R(v) and (R(u) - R(v)) / (u - v), which does not cancel as u nears v."""
    p, p_secant = _polynomial_and_secant(u, v, top)
    q, q_secant = _polynomial_and_secant(u, v, bottom)
    value = p / q
    return value, (p_secant - value * q_secant) / simd.muladd(u - v, q_secant, q)
