"""softmax and its log."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import (
    Array,
    Axes,
    Gradients,
    Op,
    Wanted,
    as_array,
    portable,
    real_result_type,
    reduction_axes,
    scale,
    untraced,
)
from nbops._families.reduction import DASK, reduction
from nbops._families.reduction.common.exponentials import LOG_SOFTMAX, LOGSUMEXP_SLOPE, SOFTMAX
from nbops._families.reduction.common.pullbacks import LOG_SOFTMAX_PULLBACK, SOFTMAX_PULLBACK
from nbops.special._forwarding import in_scipy, is_for_scipy

_FORWARD, _BACKWARD = "x(axes) -> (axes)", "g(axes), result(axes) -> (axes)"


@portable(_FORWARD, DASK)
def softmax(x: ArrayLike, axis: int | tuple[int, ...] | None = None) -> Array:
    """exp(x) / Σ exp(x), without overflow.

    Parameters
    ----------
    x
        Real numbers. An element of -inf is masked: its result and its gradient are 0.
    axis
        The axes to normalise over. As in SciPy, the default is all of them.

    Returns
    -------
    ndarray
        Of the shape of `x`. NaN throughout a slice that is all masked, or holds inf or NaN.

    Examples
    --------
    >>> softmax([[1000, 1000], [0, -np.inf]], axis=1)
    array([[0.5, 0.5],
           [1. , 0. ]])
    """
    x = as_array(x, "x")
    if is_for_scipy(x):
        return in_scipy("softmax")(x, axis)
    return _softmax(x, axes=reduction_axes(axis, x.ndim))


@portable(_FORWARD, DASK)
def log_softmax(x: ArrayLike, axis: int | tuple[int, ...] | None = None) -> Array:
    """log(softmax(x, axis)), accurate also where that underflows or rounds to 1.

    Parameters
    ----------
    x
        Real numbers. An element of -inf is masked, and stays -inf.
    axis
        The axes to normalise over. As in SciPy, the default is all of them.

    Returns
    -------
    ndarray
        Of the shape of `x`.

    Examples
    --------
    >>> log_softmax([0, -50, -np.inf])
    array([-1.92874985e-22, -5.00000000e+01,            -inf])
    """
    x = as_array(x, "x")
    if is_for_scipy(x):
        return in_scipy("log_softmax")(x, axis)
    return _log_softmax(x, axes=reduction_axes(axis, x.ndim))


def _softmax_adjoint(g: Array, p: Array, wanted: Wanted, x: Array, axes: Axes) -> Gradients:
    return (_softmax_pullback(g, p, axes=axes),)


def _log_softmax_adjoint(g: Array, log_p: Array, wanted: Wanted, x: Array, axes: Axes) -> Gradients:
    return (_log_softmax_pullback(g, log_p, axes=axes),)


def _mean(g: Array, p: Array, axes: Axes) -> Array:
    return np.sum(scale(g, p, either=True), axes, keepdims=True)


def _centred(g: Array, p: Array, axes: Axes) -> Array:
    """g - Σ p g. It is measured from the element with p > 1/2, if any, where it would cancel."""
    g = g - np.sum(np.where(untraced(p) > 0.5, g, 0), axes, keepdims=True)
    return g - _mean(g, p, axes)


def _softmax_pullback_adjoint(
    h: Array, _: Array, wanted: Wanted, g: Array, p: Array, axes: Axes
) -> Gradients:
    # Of p · (g - Σ p g), which is symmetric as a map of g.
    by_g = _softmax_pullback(h, p, axes=axes) if wanted[0] else None
    if not wanted[1]:
        return by_g, None
    # What reaches p goes on through this pullback, which ignores a constant. That frees a form that does
    # not cancel.
    return by_g, scale(_centred(h, p, axes), _centred(g, p, axes), either=True)


def _log_softmax_pullback_adjoint(
    h: Array, _: Array, wanted: Wanted, g: Array, log_p: Array, axes: Axes
) -> Gradients:
    # Of g - p · Σ g, where masked elements are constants.
    h, p = np.where(log_p == -np.inf, 0, h), np.exp(log_p)
    centred = _centred(h, p, axes)
    if not wanted[1]:
        return centred, None
    # Likewise, this pullback ignores a multiple of p.
    return centred, -scale(scale(centred, p, either=True), np.sum(g, axes, keepdims=True), either=True)


def _dtype_of_result(name: str, g: Array, result: Array) -> np.dtype:
    return real_result_type(name, result)


_softmax = reduction("softmax", _FORWARD, SOFTMAX, _softmax_adjoint, reads="output")
logsumexp_slope = reduction("logsumexp_slope", _FORWARD, LOGSUMEXP_SLOPE, _softmax_adjoint, reads="output")
_log_softmax = reduction("log_softmax", _FORWARD, LOG_SOFTMAX, _log_softmax_adjoint, reads="output")
_pullback = partial(reduction, dtype=_dtype_of_result, reads="inputs")
_softmax_pullback: Op = _pullback("softmax_pullback", _BACKWARD, SOFTMAX_PULLBACK, _softmax_pullback_adjoint)
_log_softmax_pullback: Op = _pullback(
    "log_softmax_pullback", _BACKWARD, LOG_SOFTMAX_PULLBACK, _log_softmax_pullback_adjoint
)
