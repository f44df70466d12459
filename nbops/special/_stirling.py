"""Ops for log-probabilities in saddle-point form, whose large terms cancel analytically."""

from nbops._core import no_further_derivative
from nbops._families.elementwise import elementwise
from nbops.special._cpu import gamma

_third_derivative = elementwise(
    "stirling_third_derivative",
    gamma.stirling_third_derivative,
    adjoint=no_further_derivative("fourth derivative of Stirling's error"),
    reads="neither",
    cost_ns=1.5,
)
stirling_curvature = elementwise(
    "stirling_curvature", gamma.stirling_curvature, _third_derivative, cost_ns=1.5
)
stirling_slope = elementwise("stirling_slope", gamma.stirling_slope, stirling_curvature, cost_ns=2)
#: δ(x) = gammaln(x) - (x - 1/2) log x + x - log √(2π), for x ≥ 0.
stirling_error = elementwise("stirling_error", gamma.stirling_error, stirling_slope, cost_ns=2)

# The quotient rule would find the derivative of -x / (1 + x) as a difference, which cancels for large x.
log1pmx_slope = elementwise(
    "log1pmx_slope", gamma.log1pmx_slope, lambda x: -1 / (1 + x) / (1 + x), cost_ns=0.7
)
#: log1p(x) - x, for x ≥ -1.
log1pmx = elementwise("log1pmx", gamma.log1pmx, log1pmx_slope, cost_ns=1.5)
