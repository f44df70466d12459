"""Ops for log-probabilities in saddle-point form, whose large terms are cancelled on paper."""

from nbops._core import Op, no_further_derivative
from nbops._families.elementwise import elementwise
from nbops.special._cpu import gamma
from nbops.special._lanewise import loop_of, unary

#: δ(x) = gammaln(x) - (x - 1/2) log x + x - log √(2π), for x ≥ 0.
stirling_error: Op = unary(
    "stirling_error", loop_of(gamma.stirling_error), lambda x, _: stirling_slope(x), 2, "inputs"
)
stirling_slope: Op = unary(
    "stirling_slope", loop_of(gamma.stirling_slope), lambda x, _: stirling_curvature(x), 2, "inputs"
)
stirling_curvature: Op = unary(
    "stirling_curvature", loop_of(gamma.stirling_curvature), lambda x, _: _third_derivative(x), 1.5, "inputs"
)
_third_derivative: Op = elementwise(
    "stirling_third_derivative",
    loop_of(gamma.stirling_third_derivative),
    no_further_derivative("fourth derivative of Stirling's error"),
    cost_ns=1.5,
    reads="neither",
)

#: log1p(x) - x, for x ≥ -1.
log1pmx: Op = unary("log1pmx", loop_of(gamma.log1pmx), lambda x, _: _log1pmx_slope(x), 1.5, "inputs")
# The quotient rule would find the derivative of -x / (1 + x) as a difference, which cancels for large x.
_log1pmx_slope: Op = unary(
    "log1pmx_slope", loop_of(gamma.log1pmx_slope), lambda x, _: -1 / (1 + x) / (1 + x), 0.7, "inputs"
)
