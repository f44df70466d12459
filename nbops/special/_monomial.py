"""A power of x times a power of its log: the term in which a function's expansion at 0 is written."""

import numpy as np

from nbops._core import ELEMENTWISE, Array, Gradients, Op, Spec, Wanted, broadcast_shape, scale, untraced


def _compute(coefficient: Array, x: Array, power: Array, logs: int = 0) -> Array:
    with np.errstate(all="ignore"):
        factor = np.power(x, power)
        return np.where((coefficient == 0) | (factor == 0), 0.0, coefficient * factor * np.log(x) ** logs)


def _adjoint(
    g: Array, out: Array, wanted: Wanted, coefficient: Array, x: Array, power: Array, logs: int = 0
) -> Gradients:
    by_x = None
    if wanted[1]:
        # A constant power of 0 ends the term, whatever the coefficient's slope.
        lowered = scale(coefficient, power, either=untraced(power) is power)
        by_x = monomial(lowered, x, power - 1, logs=logs)
        if logs:
            by_x = by_x + monomial(coefficient * logs, x, power - 1, logs=logs - 1)
    return (
        scale(g, monomial(1.0, x, power, logs=logs)) if wanted[0] else None,
        scale(g, by_x) if wanted[1] else None,
        scale(g, monomial(coefficient, x, power, logs=logs + 1)) if wanted[2] else None,
    )


def _result(*inputs: Array, logs: int = 0) -> Spec:
    return Spec(broadcast_shape("monomial", inputs), np.dtype(np.float64))


#: `monomial(coefficient, x, power, logs=0)` is coefficient · x^power · log(x)^logs, for float64 and x ≥ 0.
#: Its derivatives are sums of such terms, so at x = 0 each one is its limit.
monomial = Op("monomial", _compute, _adjoint, _result, signature=ELEMENTWISE, reads="inputs", cuda=_compute)
