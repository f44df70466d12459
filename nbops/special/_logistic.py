"""The logistic function, its log and its inverse."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import ELEMENTWISE, SCIPY_RULES, Array, portable
from nbops._families.elementwise import any_precision, elementwise, per_precision
from nbops.special._cpu import logistic
from nbops.special._forwarding import apply_or_forward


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
    return apply_or_forward(_expit, x=x, out=out)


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
    return apply_or_forward(_log_expit, x=x, out=out)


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
    return apply_or_forward(_logit, p=p, out=out)


_expit_slope = elementwise(
    "expit_slope",
    per_precision(logistic.expit_slope, logistic.expit_slope),
    lambda x, y: y * np.tanh(-0.5 * x),
    reads="both",
    cost_ns=0.8,
)
_expit = elementwise("expit", any_precision(logistic.expit), _expit_slope, cost_ns=0.8)
_log_expit = elementwise(
    "log_expit", per_precision(logistic.log_expit, logistic.log_expit), lambda x: _expit(-x), cost_ns=1.2
)
_logit_slope = elementwise(
    "logit_slope",
    any_precision(logistic.logit_slope),
    lambda p, y: (2 * p - 1) * y * y,
    reads="both",
    cost_ns=0.5,
)
_logit = elementwise("logit", any_precision(logistic.logit), _logit_slope)

SCIPY_RULES.update(expit=expit, log_expit=log_expit, logit=logit)
