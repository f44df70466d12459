"""NumPy's reductions, running sums and sorts of a `Ragged`, with NumPy's signatures."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nbops._array.math.roots import root_of
from nbops._core import Array, is_wrapper, untraced
from nbops.ragged._ragged import Ragged
from nbops.ragged._rowwise import along
from nbops.ragged._rowwise.reductions import row_max, row_mean, row_min, row_prod, row_sum, row_var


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
    refuse_out(out)
    return along.arg_extreme(a, axis, keepdims, largest)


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
    return _in_dtype(along.cumsum(_in_dtype(a, dtype), axis), dtype)


def _sorting(function: Callable[..., Any]) -> Callable[..., Any]:
    """Sorts along a ragged axis are stable, which satisfies every `kind`."""
    return lambda a, axis=-1, kind=None, *, stable=None: function(a, axis)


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
    np.sort: _sorting(along.sort),
    np.argsort: _sorting(along.argsort),
}
