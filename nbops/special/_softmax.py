"""softmax and its log."""

import math
from collections.abc import Callable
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
    is_readable,
    kernel_input,
    portable,
    real_result_type,
    reduction_axes,
    scale,
    untraced,
)
from nbops._families.reduction import DASK, RUNS, Reduction, reduction
from nbops._families.reduction.common.exponentials import LOG_SOFTMAX, LOGSUMEXP_SLOPE, SOFTMAX
from nbops._families.reduction.common.pullbacks import LOG_SOFTMAX_PULLBACK, SOFTMAX_PULLBACK
from nbops._families.reduction.cpu import TARGET
from nbops.special._cpu.softmax import normalise_rows
from nbops.special._forwarding import in_scipy, is_for_scipy

_FORWARD, _BACKWARD = "x(axes) -> (axes)", "g(axes), result(axes) -> (axes)"
# Fewer elements are not worth compiling another loop for. Shorter rows are faster one to a lane.
_FEWEST_TUNED, _SHORTEST_TUNED_ROW = 2**14, 16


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


def _normalisation(name: str, kernel: Reduction, adjoint: Callable[..., Gradients], log: bool) -> Op:
    """The family's op, with a loop of its own for dense rows of float32."""

    def cpu(x: Array, axes: Axes) -> Array:
        if type(x) is np.ndarray and x.size >= _FEWEST_TUNED and x.dtype == np.float32 and is_readable(x):
            first = x.ndim - len(axes)
            length = math.prod(x.shape[first:])
            if length >= _SHORTEST_TUNED_ROW and min(axes) == first:
                return normalise_rows(kernel_input(x).ravel(), length, log).reshape(x.shape)
        return RUNS[name](TARGET, x, axes=axes)

    return reduction(name, _FORWARD, kernel, adjoint, reads="output", cpu=cpu)


_softmax = _normalisation("softmax", SOFTMAX, _softmax_adjoint, log=False)
logsumexp_slope = reduction("logsumexp_slope", _FORWARD, LOGSUMEXP_SLOPE, _softmax_adjoint, reads="output")
_log_softmax = _normalisation("log_softmax", LOG_SOFTMAX, _log_softmax_adjoint, log=True)
_pullback = partial(reduction, dtype=_dtype_of_result, reads="inputs")
_softmax_pullback: Op = _pullback("softmax_pullback", _BACKWARD, SOFTMAX_PULLBACK, _softmax_pullback_adjoint)
_log_softmax_pullback: Op = _pullback(
    "log_softmax_pullback", _BACKWARD, LOG_SOFTMAX_PULLBACK, _log_softmax_pullback_adjoint
)
