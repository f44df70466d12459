"""The reductions that skip NaN, and `average`, across chunks."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nbops._array.raw import UNSET
from nbops._array.statistics import nan_reductions as plain
from nbops._array.statistics.average import _aligned
from nbops._array.statistics.average import average as plain_average
from nbops._core import Axes, fold_axes, reduced_shape, reduction_axes, shape_of
from nbops._dask import as_lazy, common_shape, same_shape
from nbops.interop._dask.reduce import Method, add, reduce, total, widened

# So many mantissas, each at least 1/2, have a product that is a normal float64.
_SAFE_FACTORS = 1000
# Stands for a length that is not known yet, in a dry run. It must exceed any ddof.
_MANY = 2**31


def nan_reduction(
    function: Callable[..., Any], a: Any, axis: Any = None, keepdims: Any = UNSET, **options: Any
) -> da.Array:
    name, x = function.__name__, da.asarray(as_lazy(a, "a"))
    axes = reduction_axes(axis, x.ndim)
    options = {key: value for key, value in options.items() if value is not UNSET and value is not None}
    where = options.get("where")
    arrays = {key: as_lazy(options.pop(key), key) for key in ("where", "mean") if key in options}
    if isinstance(where, list | tuple):
        arrays["where"] = arrays["where"].astype(bool)  # as NumPy does
    for key, y in arrays.items():
        if not same_shape(common_shape(name, [x.shape, shape_of(y)]), x.shape):
            raise ValueError(f"{key} has shape {y.shape}, which does not broadcast to that of a, {x.shape}")
    keys, operands = ("a", *arrays), (x, *arrays.values())
    dtype = _dry_run(partial(_by_keyword, function, keys, **options), operands, axes).dtype
    whole = partial(_by_keyword, function, keys, axis=axes, keepdims=True, **options)
    method = _METHODS[name](dtype, options)
    method = method._replace(summarise=partial(_summarise_by_keyword, method.summarise, keys))
    return reduce(name, whole, method, operands, axes, keepdims is not UNSET and bool(keepdims), [dtype])[0]


def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, keepdims: Any = UNSET
) -> Any:
    operands = [x := da.asarray(as_lazy(a, "a"))]
    listed = None if axis is None else normalize_axis_tuple(axis, x.ndim, "axis")
    axes = reduction_axes(listed, x.ndim)
    if weights is not None:
        weights = da.asarray(as_lazy(weights, "weights"))
        operands.append(weights if same_shape(weights.shape, x.shape) else _aligned(weights, x, listed))
    dtypes = [result.dtype for result in _dry_run(_average_of_blocks, operands, axes)]
    method = Method(partial(_weighted_sums, widened(dtypes[0])), add, _weighted_mean)
    whole, keepdims = partial(_average_of_blocks, axis=axes), keepdims is not UNSET and bool(keepdims)
    results = reduce("average", whole, method, operands, axes, keepdims, dtypes)
    return results if returned else results[0]


def _dry_run(function: Callable[..., Any], operands: Any, axes: Axes) -> Any:
    """The results for no slices of the true length. That checks the options, and compiles nothing."""
    length = math.prod(operands[0].shape[axis] for axis in axes)
    shape = (0, _MANY if math.isnan(length) else max(length, 1))
    return function(*(np.empty(shape, x.dtype) if isinstance(x, da.Array) else x for x in operands), axis=1)


def _by_keyword(function: Callable[..., Any], keys: tuple[str, ...], *blocks: Any, **options: Any) -> Any:
    return function(**dict(zip(keys, blocks)), **options)


def _summarise_by_keyword(
    summarise: Callable[..., Any], keys: tuple[str, ...], axes: Axes, *blocks: Any
) -> Any:
    return summarise(axes=axes, **dict(zip(keys, blocks)))


def _selected(a: np.ndarray, where: Any, filler: Any) -> np.ndarray:
    return a if where is None else np.where(where, a, filler)


def _count(a: np.ndarray, where: Any, axes: Axes) -> np.ndarray:
    kept = a == a if where is None else (a == a) & where
    # count_nonzero is several times faster when it is given no axes.
    if len(axes) == a.ndim:
        return np.full((1,) * a.ndim, np.count_nonzero(kept))
    return np.count_nonzero(kept, axes, keepdims=True)


def _warn(where: np.ndarray, message: str) -> None:
    if where.any():
        warnings.warn(message, RuntimeWarning, stacklevel=2)


# A sum is its own state, and that of a mean is (sum, count).


def _part_of_sum(dtype: np.dtype, a: np.ndarray, axes: Axes, where: Any = None) -> Any:
    terms = _selected(a, where, np.zeros((), a.dtype))
    return plain.nansum(terms, axes, None if dtype.kind == "m" else dtype, keepdims=True)


def _counted_sum(dtype: np.dtype, a: np.ndarray, axes: Axes, where: Any = None) -> tuple[Any, Any]:
    return _part_of_sum(dtype, a, axes, where), _count(a, where, axes)


def _sum(initial: Any, state: np.ndarray) -> Any:
    return state + np.asarray(initial).astype(state.dtype)


def _mean(state: tuple[Any, Any]) -> Any:
    _warn(state[1] == 0, "Mean of empty slice")
    return state[0] / state[1]


# A variance.


class _Moments(NamedTuple):
    """The mean is `centre + offset`, in two parts: its rounding would spoil a small variance."""

    size: np.ndarray
    centre: Any
    offset: Any
    squares: np.ndarray


def _moments(a: np.ndarray, axes: Axes, where: Any = None, mean: Any = None) -> _Moments:
    size, dtype = _count(a, where, axes), np.result_type(a, np.float64)
    if mean is not None:
        squares = abs(a.astype(dtype) - mean) ** 2
        return _Moments(size, 0.0, 0.0, total(_selected(np.where(a == a, squares, 0), where, 0), axes))
    a, divisor = _selected(a, where, np.nan), np.maximum(size, 1)
    centre = plain.nansum(a, axes, dtype, keepdims=True) / divisor
    deviations = a - centre
    offset = plain.nansum(deviations, axes, keepdims=True) / divisor
    deviations -= offset
    deviations *= deviations.conj()
    squares = plain.nansum(deviations.real, axes, keepdims=True)
    return _Moments(size, centre, offset, np.where(np.isfinite(centre), squares, np.nan))


def _merge_moments(a: _Moments, b: _Moments) -> _Moments:
    """The update of Chan, Golub and LeVeque, about the centre of the larger part."""
    swap = b.size > a.size
    a, b = (_Moments(*(np.where(swap, y, x) for x, y in zip(*pair))) for pair in ((a, b), (b, a)))
    size = a.size + b.size
    gap = np.where(b.size > 0, (b.centre - a.centre) + (b.offset - a.offset), 0)
    share = b.size / np.maximum(size, 1)
    squares = a.squares + b.squares + abs(gap) ** 2 * (share * a.size)
    return _Moments(size, a.centre, a.offset + gap * share, squares)


def _variance(ddof: float, root: bool, state: _Moments) -> Any:
    freedom = state.size - ddof
    _warn(freedom <= 0, "Degrees of freedom <= 0 for slice.")
    variance = np.where(freedom > 0, state.squares / freedom, np.nan)
    return np.sqrt(variance) if root else variance


# A product: (mantissa, exponent), since that of one chunk may overflow where the whole does not.


def _split_product(dtype: np.dtype, a: np.ndarray, axes: Axes, where: Any = None) -> tuple[Any, Any]:
    one = a.dtype.type(1)
    factors = _selected(np.where(a == a, a, one), where, one).astype(dtype, copy=False)
    if dtype.kind != "f":
        return factors.prod(axes, dtype, keepdims=True), 0
    factors, exponent = fold_axes(factors, axes), 0
    while True:
        factors, exponents = np.frexp(factors)
        exponent += exponents.sum(axis=1, dtype=np.int64)
        if factors.shape[1] == 1:
            shape = reduced_shape(a.shape, axes, keepdims=True)
            return factors.reshape(shape), np.reshape(exponent, shape)
        factors = np.multiply.reduceat(factors, np.arange(0, factors.shape[1], _SAFE_FACTORS), axis=1)


def _merge_products(a: tuple[Any, Any], b: tuple[Any, Any]) -> tuple[Any, Any]:
    product = a[0] * b[0]
    mantissa, exponent = np.frexp(product) if product.dtype.kind == "f" else (product, 0)
    return mantissa, a[1] + b[1] + exponent


def _product(initial: Any, state: tuple[Any, Any]) -> Any:
    mantissa, exponent = _merge_products(state, (np.asarray(initial).astype(state[0].dtype), 0))
    return np.ldexp(mantissa, exponent) if mantissa.dtype.kind == "f" else mantissa


# An extremum is its own state.


def _extremum(ufunc: np.ufunc, initial: Any, a: np.ndarray, axes: Axes, where: Any = True) -> Any:
    options = {} if initial is None else {"initial": initial, "where": where}
    return ufunc.reduce(a, axes, keepdims=True, **options)


def _checked_extremum(state: np.ndarray) -> Any:
    _warn(state != state, "All-NaN slice encountered")
    return state


def _for_sum(dtype: np.dtype, options: dict[str, Any]) -> Method:
    return Method(partial(_part_of_sum, widened(dtype)), np.add, partial(_sum, options.get("initial", 0)))


def _for_mean(dtype: np.dtype, options: dict[str, Any]) -> Method:
    return Method(partial(_counted_sum, widened(dtype)), add, _mean)


def _for_variance(root: bool, dtype: np.dtype, options: dict[str, Any]) -> Method:
    ddof = options.get("correction", options.get("ddof", 0))
    return Method(_moments, _merge_moments, partial(_variance, ddof, root))


def _for_product(dtype: np.dtype, options: dict[str, Any]) -> Method:
    finish = partial(_product, options.get("initial", 1))
    return Method(partial(_split_product, widened(dtype)), _merge_products, finish)


def _for_extremum(ufunc: np.ufunc, dtype: np.dtype, options: dict[str, Any]) -> Method:
    return Method(partial(_extremum, ufunc, options.get("initial")), ufunc, _checked_extremum)


_METHODS: dict[str, Callable[..., Method]] = {
    "nansum": _for_sum,
    "nanmean": _for_mean,
    "nanvar": partial(_for_variance, False),
    "nanstd": partial(_for_variance, True),
    "nanprod": _for_product,
    "nanmin": partial(_for_extremum, np.fmin),
    "nanmax": partial(_for_extremum, np.fmax),
}


# An average: (Σ x · weights, Σ weights). Those of one chunk may well add up to 0.


def _average_of_blocks(x: np.ndarray, weights: Any = None, *, axis: Any) -> Any:
    weights = None if weights is None else np.broadcast_to(weights, x.shape)
    return plain_average(x, axis, weights, returned=True, keepdims=True)


def _weighted_sums(dtype: np.dtype, axes: Axes, x: np.ndarray, weights: Any = None) -> tuple[Any, Any]:
    x = x.astype(dtype, copy=False)
    if weights is None:
        sums = total(x, axes)
        return sums, np.full(sums.shape, math.prod(x.shape[axis] for axis in axes))
    return total(x * weights, axes), total(weights.astype(dtype, copy=False), axes)


def _weighted_mean(state: tuple[Any, Any]) -> tuple[Any, Any]:
    if (state[1] == 0).any():
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    return state[0] / state[1], state[1]
