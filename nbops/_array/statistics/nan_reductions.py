"""The reductions that skip NaN, with NumPy's signatures."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nbops._array.protocols import deliver
from nbops._array.raw import UNSET, overrides_numpy
from nbops._array.statistics import nan_ops
from nbops._core import (
    ARRAY_TYPES,
    Array,
    Op,
    as_array,
    as_operand,
    implements,
    is_symbol,
    on_device_of,
    portable,
    reduction_axes,
)
from nbops._families.reduction import DASK


@implements(np.nansum)
@portable("a(axes), where(axes), initial(...) -> ()", DASK)
def nansum(
    a: ArrayLike,
    axis: Any = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: Any = UNSET,
    initial: Any = UNSET,
    where: Any = UNSET,
) -> Array:
    """The sum of the elements that are not NaN, as `numpy.nansum`.

    It is at least as accurate as pairwise summation along every axis, and float32 adds up in float64.

    Examples
    --------
    >>> nansum([[1, np.nan], [2, 3]], axis=0)
    array([3., 3.])
    """
    return _reduce(nan_ops.nansum, a, axis, out, keepdims, dtype=dtype, initial=initial, where=where)


@implements(np.nanprod)
@portable("a(axes), where(axes), initial(...) -> ()", DASK)
def nanprod(
    a: ArrayLike,
    axis: Any = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: Any = UNSET,
    initial: Any = UNSET,
    where: Any = UNSET,
) -> Array:
    """The product of the elements that are not NaN, as `numpy.nanprod`.

    It overflows or underflows only if the result does, whatever the order of the factors.
    """
    return _reduce(nan_ops.nanprod, a, axis, out, keepdims, dtype=dtype, initial=initial, where=where)


@implements(np.nanmean)
@portable("a(axes), where(axes) -> ()", DASK)
def nanmean(
    a: ArrayLike,
    axis: Any = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: Any = UNSET,
    *,
    where: Any = UNSET,
) -> Array:
    """The mean of the elements that are not NaN, as `numpy.nanmean`, and as accurate as `nansum`.

    Examples
    --------
    >>> nanmean([[1, np.nan], [2, 3]], axis=1)
    array([1. , 2.5])
    """
    return _reduce(nan_ops.nanmean, a, axis, out, keepdims, dtype=dtype, where=where)


@implements(np.nanvar)
@portable("a(axes), where(axes), mean(axes) -> ()", DASK)
def nanvar(
    a: ArrayLike,
    axis: Any = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: Any = UNSET,
    *,
    where: Any = UNSET,
    mean: Any = UNSET,
    correction: Any = UNSET,
) -> Array:
    """The variance of the elements that are not NaN, as `numpy.nanvar`: from two passes, in float64."""
    ddof = _ddof(ddof, correction)
    return _reduce(nan_ops.nanvar, a, axis, out, keepdims, dtype=dtype, ddof=ddof, where=where, mean=mean)


@implements(np.nanstd)
@portable("a(axes), where(axes), mean(axes) -> ()", DASK)
def nanstd(
    a: ArrayLike,
    axis: Any = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: Any = UNSET,
    *,
    where: Any = UNSET,
    mean: Any = UNSET,
    correction: Any = UNSET,
) -> Array:
    """The square root of `nanvar`, as `numpy.nanstd`. Where it is 0, so is its gradient."""
    ddof = _ddof(ddof, correction)
    return _reduce(nan_ops.nanstd, a, axis, out, keepdims, dtype=dtype, ddof=ddof, where=where, mean=mean)


@implements(np.nanmin)
@portable("a(axes), where(axes), initial(...) -> ()", DASK)
def nanmin(
    a: ArrayLike,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = UNSET,
    initial: Any = UNSET,
    where: Any = UNSET,
) -> Array:
    """The least element that is not NaN, as `numpy.nanmin`. Ties share the gradient equally."""
    return _reduce(nan_ops.nanmin, a, axis, out, keepdims, initial=initial, where=where)


@implements(np.nanmax)
@portable("a(axes), where(axes), initial(...) -> ()", DASK)
def nanmax(
    a: ArrayLike,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = UNSET,
    initial: Any = UNSET,
    where: Any = UNSET,
) -> Array:
    """The greatest element that is not NaN, as `numpy.nanmax`. Ties share the gradient equally."""
    return _reduce(nan_ops.nanmax, a, axis, out, keepdims, initial=initial, where=where)


def _ddof(ddof: Any, correction: Any) -> Any:
    if correction is not UNSET and (is_symbol(ddof) or ddof != 0):
        raise ValueError(f"ddof ({ddof}) and correction ({correction}) cannot both be given")
    ddof = ddof if correction is UNSET else correction
    return UNSET if type(ddof) is int and ddof == 0 else ddof


def _is_for_numpy(out: Any, x: Array, given: dict[str, Any]) -> bool:
    """The dtype of `out` takes part in NumPy's choice of a loop, so we fill only one that changes nothing."""
    if any(type(y) in ARRAY_TYPES for y in (x, out, *given.values())):
        return False
    return not (type(out) is np.ndarray and out.dtype.char == x.dtype.char in "fd" and "dtype" not in given)


def _reduce(op: Op, a: Any, axis: Any, out: Any, keepdims: Any, dtype: Any = None, **keywords: Any) -> Array:
    given = {key: value for key, value in keywords.items() if value is not UNSET and value is not None}
    if given.get("where") is True:
        del given["where"]
    if dtype is not None:
        given["dtype"] = np.dtype(dtype)
    if overrides_numpy(a, out):
        return getattr(np, op.name)(a, axis, out=out, keepdims=keepdims, **given)
    x = as_array(a, "a")
    if out is not None and _is_for_numpy(out, x, given):
        return getattr(np, op.name)(x, axis, out=out, keepdims=keepdims, **given)
    if isinstance(axis, bool | list):
        raise TypeError(f"axis must be None, an integer or a tuple of integers, not {axis!r}")
    if "where" in given:
        mask = as_array(given["where"], "where")
        given["where"] = mask if hasattr(given["where"], "dtype") else mask.astype(bool)  # as NumPy does
        x = on_device_of(x, mask)
    if is_symbol(out):
        given["out"], out = out, None
    second = [as_operand(given.pop(key), key) for key in ("initial", "mean") if key in given] if given else ()
    axes, keepdims = reduction_axes(axis, x.ndim), keepdims is not UNSET and bool(keepdims)
    return deliver(op(x, *second, axes=axes, keepdims=keepdims, **given), out)
