"""The logistic function, its log and its inverse."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import ELEMENTWISE, SCIPY_RULES, Array, Op, as_operand, portable
from nbops._families.elementwise import apply_elementwise
from nbops.special._cpu import logistic
from nbops.special._lanewise import loop_of, native_loop, unary


@portable(ELEMENTWISE)
def expit(x: ArrayLike, out: Any = None) -> Array:
    """The logistic function 1 / (1 + exp(-x)). Its derivatives are accurate also where it rounds to 1.

    Parameters
    ----------
    x
        Real numbers.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        From 0 to 1.
    """
    return apply_elementwise(_expit, as_operand(x, "x"), out=out)


@portable(ELEMENTWISE)
def log_expit(x: ArrayLike, out: Any = None) -> Array:
    """log(expit(x)), accurate in both tails. The softplus function is `-log_expit(-x)`.

    Parameters
    ----------
    x
        Real numbers.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        From -inf to 0.

    Examples
    --------
    >>> log_expit([-1000, 50])
    array([-1.00000000e+03, -1.92874985e-22])
    """
    return apply_elementwise(_log_expit, as_operand(x, "x"), out=out)


@portable(ELEMENTWISE)
def logit(p: ArrayLike, out: Any = None) -> Array:
    """log(p / (1 - p)), the inverse of `expit`.

    Parameters
    ----------
    p
        Probabilities.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        -inf at 0, inf at 1, and NaN outside them.

    Examples
    --------
    >>> logit([0, 0.5, 0.75]).round(6)
    array([    -inf, 0.      , 1.098612])
    """
    return apply_elementwise(_logit, as_operand(p, "p"), out=out)


def _either_precision(function: Any) -> Any:
    return loop_of(function, single=function)


_expit: Op = unary("expit", native_loop(logistic.expit), lambda x, _: _expit_slope(x), 0.8, "inputs")
_expit_slope: Op = unary(
    "expit_slope", _either_precision(logistic.expit_slope), lambda x, y: y * np.tanh(-0.5 * x), 0.8, "both"
)
_log_expit: Op = unary(
    "log_expit", _either_precision(logistic.log_expit), lambda x, _: _expit(-x), 1.2, "inputs"
)
_logit: Op = unary("logit", native_loop(logistic.logit), lambda p, _: _logit_slope(p), 1, "inputs")
_logit_slope: Op = unary(
    "logit_slope", native_loop(logistic.logit_slope), lambda p, y: (2 * p - 1) * y * y, 0.5, "both"
)

SCIPY_RULES.update(expit=expit, log_expit=log_expit, logit=logit)
