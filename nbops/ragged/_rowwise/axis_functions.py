"""NumPy's reductions, running sums and sorts of a `Ragged`, with NumPy's signatures."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nbops._array.math.roots import root_of
from nbops._core import Array, as_axis, is_wrapper, untraced
from nbops._families.segmented.rows import per_row
from nbops.ragged._ragged import Ragged
from nbops.ragged._rowwise import along
from nbops.ragged._rowwise.order import row_cumsum, row_sort, sorting_positions
from nbops.ragged._rowwise.reductions import (
    row_argmax,
    row_argmin,
    row_max,
    row_mean,
    row_min,
    row_prod,
    row_sum,
    row_var,
)


def refuse_out(out: Any) -> None:
    if out is not None:
        raise TypeError("a function of a Ragged does not take out=")


def _in_dtype(a: Array | Ragged, dtype: Any) -> Any:
    return a if dtype is None or a.dtype == dtype else a.astype(dtype)


def _accumulation(dense: Callable[..., Any], by_row: Callable[..., Any]) -> Callable[..., Any]:
    def function(
        a: Ragged, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
    ) -> Array:
        refuse_out(out)
        return _in_dtype(along.reduce(dense, by_row, _in_dtype(a, dtype), axis, keepdims), dtype)

    return function


def _extreme(
    dense: Callable[..., Any], by_row: Callable[..., Any], truth: bool = False
) -> Callable[..., Any]:
    def function(a: Ragged, axis: Any = None, out: Any = None, keepdims: bool = False) -> Array:
        refuse_out(out)
        return along.reduce(dense, by_row, _in_dtype(untraced(a), bool) if truth else a, axis, keepdims)

    return function


def _arg_extreme(
    largest: bool, a: Ragged, axis: Any = None, out: Any = None, *, keepdims: bool = False
) -> Array:
    """Without an axis, the index is into the flattened values."""
    refuse_out(out)
    a, (dense, by_row) = untraced(a), (np.argmax, row_argmax) if largest else (np.argmin, row_argmin)
    if axis is None or not (axis := as_axis(axis, a.ndim)) < a.ragged_rank:
        return along.reduce(dense, by_row, a, axis, keepdims)
    grouping = along.Grouping(a, (axis,))
    indices = by_row(grouping.values, rows=grouping.rows)
    found = indices >= 0
    indices[found] = grouping.indices((indices + per_row(grouping.rows.starts, indices))[found], axis)
    return along.with_kept_axes(grouping.reduced(indices), (axis,) if keepdims else ())


def _variance(dense: Callable[..., Any], by_row: Callable[..., Any]) -> Callable[..., Any]:
    def function(
        a: Ragged,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        correction: float = 0,
    ) -> Array:
        refuse_out(out)
        if ddof and correction:
            raise ValueError(f"ddof ({ddof}) and correction ({correction}) cannot both be given")
        components: Any = (_in_dtype(a, dtype),)
        if a.dtype.kind == "c":  # a NaN in either part is one in both
            components = (np.where(np.isnan(a), np.nan, part(a)) for part in (np.real, np.imag))
        first, *rest = (
            along.reduce(dense, by_row, x, axis, keepdims, ddof=ddof or correction) for x in components
        )
        return _in_dtype(sum(rest, first), dtype)

    return function


def _deviation(variance: Callable[..., Any]) -> Callable[..., Any]:
    """Under a gradient not by `np.sqrt`, whose infinite slope at 0 gives NaN for a row of equal items."""

    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
        **options: Any,
    ) -> Array:
        total_of = partial(variance, axis=axis, dtype=dtype, out=out, ddof=ddof, keepdims=keepdims, **options)
        return root_of(total_of, [a], axis, keepdims) if is_wrapper(a.flat_values) else np.sqrt(total_of(a))

    return function


def _cumsum(a: Ragged, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
    refuse_out(out)
    if axis is None:
        return _in_dtype(np.cumsum(_in_dtype(a, dtype).flat_values), dtype)
    return _in_dtype(
        along.transform(np.cumsum, row_cumsum, _in_dtype(a, dtype), as_axis(axis, a.ndim)), dtype
    )


def _sort(a: Ragged, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    """Sorts along a ragged axis are stable, which satisfies every `kind`."""
    if axis is None:
        return np.sort(a.flat_values, axis=None)
    return along.transform(np.sort, row_sort, a, as_axis(axis, a.ndim))


def _argsort(a: Ragged, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    a = untraced(a)
    if axis is None:
        return np.argsort(a.flat_values, axis=None, kind="stable")
    if (axis := as_axis(axis, a.ndim)) > a.ragged_rank:
        return a.with_flat_values(np.argsort(a.flat_values, axis - a.ragged_rank, kind="stable"))
    grouping = along.Grouping(a, (axis,))
    return grouping.restored(grouping.indices(sorting_positions(grouping.values, rows=grouping.rows), axis))


_var = _variance(np.var, row_var)
_nanvar = _variance(np.nanvar, along.skipping_nan(row_var, needs_items=True))
AXIS_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.sum: _accumulation(np.sum, row_sum),
    np.prod: _accumulation(np.prod, row_prod),
    np.mean: _accumulation(np.mean, row_mean),
    np.var: _var,
    np.std: _deviation(_var),
    np.nansum: _accumulation(np.nansum, along.skipping_nan(row_sum, needs_items=False)),
    np.nanprod: _accumulation(np.nanprod, along.skipping_nan(row_prod, needs_items=False)),
    np.nanmean: _accumulation(np.nanmean, along.skipping_nan(row_mean, needs_items=True)),
    np.nanvar: _nanvar,
    np.nanstd: _deviation(_nanvar),
    np.nanmax: _extreme(np.nanmax, along.skipping_nan(row_max, needs_items=True)),
    np.nanmin: _extreme(np.nanmin, along.skipping_nan(row_min, needs_items=True)),
    **dict.fromkeys((np.max, np.amax), _extreme(np.max, row_max)),
    **dict.fromkeys((np.min, np.amin), _extreme(np.min, row_min)),
    np.any: _extreme(np.any, row_max, truth=True),
    np.all: _extreme(np.all, row_min, truth=True),
    np.argmax: partial(_arg_extreme, True),
    np.argmin: partial(_arg_extreme, False),
    np.cumsum: _cumsum,
    np.sort: _sort,
    np.argsort: _argsort,
}
