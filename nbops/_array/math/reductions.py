"""Sums, products, moments and extrema along axes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.math.arithmetic import squared_magnitude
from nbops._array.math.piecewise import is_extremum
from nbops._array.math.roots import is_in_range, root_of
from nbops._array.protocols import DType, Out, deliver
from nbops._core import (
    Array,
    Axes,
    Axis,
    Gradients,
    Op,
    Shape,
    Signature,
    Wanted,
    as_array,
    as_operand,
    implements,
    reduced_shape,
    reduction_axes,
    repeated,
    scale,
    untraced,
    with_axes,
)


def _count(shape: Shape, axes: Axes) -> int:
    return math.prod(shape[axis] for axis in axes)


def _sum_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, *, axis: Axes, **options: Any) -> Gradients:
    return (repeated(with_axes(g, x.shape, axis) if g.ndim else g, x.shape),)


def _mean_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, *, axis: Axes, **options: Any) -> Gradients:
    return _sum_adjoint(g / np.float64(_count(x.shape, axis)), out, wanted, x, axis=axis)


def prod_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, *, axis: Axes, **options: Any) -> Gradients:
    # The product of the others, without dividing: right at zeros, and where the whole underflows.
    rows = as_rows(x, axis)
    others = _products_of_others(rows)
    if x.dtype.kind == "f" and not is_in_range(abs(untraced(others))).all():
        # Powers of two keep each running product near 1, so that only a slope itself can leave the range.
        logs = np.log2(abs(untraced(rows)).astype(np.float64))
        totals = np.rint(np.cumsum(np.where(np.isfinite(logs), logs, 0), -1)).astype(np.int64)
        shifts = np.diff(totals, prepend=0)
        others = np.ldexp(_products_of_others(np.ldexp(rows, -shifts)), totals[..., -1:] - shifts)
    others = others.reshape(rows.shape[:-1] + tuple(x.shape[i] for i in axis))
    return (scale(with_axes(g, x.shape, axis), np.moveaxis(others, range(-len(axis), 0), axis)),)


def as_rows(x: Array, axes: Axes) -> Array:
    """`x` with the reduced axes merged into one last axis."""
    shape = (*reduced_shape(x.shape, axes), _count(x.shape, axes))
    return np.moveaxis(x, axes, range(-len(axes), 0)).reshape(shape)


def _products_of_others(rows: Array) -> Array:
    return _products_before(rows) * _products_before(rows[..., ::-1])[..., ::-1]


def _products_before(rows: Array) -> Array:
    return np.cumprod(np.concatenate([np.ones(rows[..., :1].shape, rows.dtype), rows[..., :-1]], -1), -1)


def _extremum_adjoint(
    g: Array, out: Array, wanted: Wanted, x: Array, *, axis: Axes, **options: Any
) -> Gradients:
    chosen = is_extremum(x, with_axes(out, x.shape, axis))
    return (np.where(chosen, with_axes(g, x.shape, axis) / chosen.sum(axis, keepdims=True), 0),)


_REDUCTION = Signature("x(axes) -> ()")
_sum = Op("sum", np.add.reduce, _sum_adjoint, signature=_REDUCTION, reads="neither")
_mean = Op("mean", np.mean, _mean_adjoint, signature=_REDUCTION, reads="neither")
_prod = Op("prod", np.multiply.reduce, prod_adjoint, signature=_REDUCTION, reads="inputs")
_min = Op("min", np.minimum.reduce, _extremum_adjoint, signature=_REDUCTION, kink="minimum")
_max = Op("max", np.maximum.reduce, _extremum_adjoint, signature=_REDUCTION, kink="maximum")


def _masked(a: Array, where: ArrayLike, identity: float) -> Array:
    return a if where is True else np.where(np.broadcast_to(where, a.shape), a, identity)


def _sum_or_product_rule(op: Op, ufunc: np.ufunc) -> Callable[..., Array]:
    def rule(
        a: ArrayLike,
        axis: Axis = None,
        dtype: DType = None,
        out: Out = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike = True,
    ) -> Array:
        a = _masked(as_array(a, "a"), where, ufunc.identity)
        total = op(a, axis=reduction_axes(axis, a.ndim), dtype=dtype, keepdims=keepdims)
        if initial is not None:
            total = ufunc(total, as_array(initial, "initial").astype(total.dtype))
        return deliver(total, out)

    return rule


def _extremum_rule(op: Op, identity: float) -> Callable[..., Array]:
    def rule(
        a: ArrayLike,
        axis: Axis = None,
        out: Out = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike = True,
    ) -> Array:
        a = as_array(a, "a")
        axes = reduction_axes(axis, a.ndim)
        if initial is None:
            if where is not True:
                raise ValueError(f"{op.name} has no identity, so with a where mask it needs initial")
            return deliver(op(a, axis=axes, keepdims=keepdims), out)
        # One more element of each row, so that it takes an equal share in a tie.
        rows = as_rows(_masked(a, where, identity), axes)
        first = np.broadcast_to(as_array(initial, "initial").astype(a.dtype), (*rows.shape[:-1], 1))
        chosen = op(np.concatenate([first, rows], -1), axis=(rows.ndim - 1,))
        return deliver(with_axes(chosen, a.shape, axes) if keepdims else chosen, out)

    return rule


implements(np.sum)(_sum_or_product_rule(_sum, np.add))
implements(np.prod)(_sum_or_product_rule(_prod, np.multiply))
implements(np.min, np.amin)(_extremum_rule(_min, math.inf))
implements(np.max, np.amax)(_extremum_rule(_max, -math.inf))


def _moment_axes(axis: Axis, ndim: int) -> Axes:
    """Unlike `sum`, NumPy's statistics refuse axis 0 of a scalar."""
    return reduction_axes(axis if axis is None or isinstance(axis, tuple) else (axis,), ndim)


def _count_where(a: Array, axes: Axes, keepdims: bool, where: ArrayLike) -> Any:
    if where is True:
        return np.intp(_count(a.shape, axes))
    return np.broadcast_to(where, a.shape).sum(axes, keepdims=keepdims)


@implements(np.mean)
def mean(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: Out = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Array:
    a = as_array(a, "a")
    axes = _moment_axes(axis, a.ndim)
    if where is True:
        return deliver(_mean(a, axis=axes, dtype=dtype, keepdims=keepdims), out)
    total = np.sum(a, axes, dtype, keepdims=keepdims, where=where)
    return deliver((total / _count_where(a, axes, keepdims, where)).astype(total.dtype), out)


@implements(np.var)
def var(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: Out = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: ArrayLike | None = None,
    correction: float | None = None,
) -> Array:
    if correction is not None and ddof != 0:
        raise ValueError("give ddof or correction, not both")
    a = as_array(a, "a")
    axes = _moment_axes(axis, a.ndim)
    centre = np.mean(a, axes, dtype, keepdims=True, where=where) if mean is None else as_operand(mean, "mean")
    total = np.sum(squared_magnitude(a - centre), axes, dtype, keepdims=keepdims, where=where)
    freedom = np.maximum(_count_where(a, axes, keepdims, where) - (correction or ddof), 0)
    return deliver((total / freedom).astype(total.dtype), out)


@implements(np.std)
def std(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DType = None,
    out: Out = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    mean: ArrayLike | None = None,
    **options: Any,
) -> Array:
    def variance(x: Array, centre: Array | None = None) -> Array:
        return var(x, axis, dtype, None, ddof, keepdims, mean=centre, **options)

    arrays = [as_array(a, "a")] + ([] if mean is None else [as_operand(mean, "mean")])
    return deliver(root_of(variance, arrays, axis, keepdims), out)


@implements(np.ptp)
def ptp(a: ArrayLike, axis: Axis = None, out: Out = None, keepdims: bool = False) -> Array:
    a = as_array(a, "a")
    return deliver(np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims), out)


@implements(np.median)
def median(
    a: ArrayLike, axis: Axis = None, out: Out = None, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    a = as_array(a, "a")
    axes = _moment_axes(axis, a.ndim)
    rows, count = np.sort(as_rows(a, axes)), _count(a.shape, axes)
    middle = mean(rows[..., (count - 1) // 2 : count // 2 + 1], -1)
    middle = np.where(np.isnan(untraced(rows)).any(-1), np.nan, middle)
    return deliver(middle.reshape(reduced_shape(a.shape, axes, keepdims))[()], out)
