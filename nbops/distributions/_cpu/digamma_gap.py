"""The part of a difference of digammas that is left beside the difference of logs."""

from nbops._backend import inline, simd
from nbops._backend.simd import Value, any_lane, muladd, where
from nbops.special._cpu import coefficients as fit
from nbops.special._cpu.gamma import digamma_difference
from nbops.special._cpu.rational import rational_and_secant


@inline
def digamma_gap(x: Value, step: Value) -> Value:
    """ψ(x + step) - ψ(x) - log(1 + step / x), about step / (2x (x + step)), however small the step."""
    # ψ(x) - log x = -u / 2 + u² R(u) with u = 1 / x, and u - v = u · step · v.
    u, v = 1.0 / x, 1.0 / (x + step)
    value, secant = rational_and_secant(u, v, fit.STIRLING_SLOPE_P, fit.STIRLING_SLOPE_Q)
    result = u * (step * v) * (0.5 - muladd(u * u, secant, (u + v) * value))
    if any_lane(x < 1.0):
        result = where(x < 1.0, digamma_difference(x, step) - simd.log1p(step / x), result)
    return result
