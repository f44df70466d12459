"""NumPy's functions on mapped arrays. Most are composites of ops already, and need nothing here."""

import functools
import inspect
from contextvars import ContextVar
from typing import Any

import numpy as np

from nbops._array.protocols import QUERIES, call_ufunc
from nbops._core import ARRAY_TYPES, NUMPY_RULES, Array, is_mapped, shape_of
from nbops.autodiff.batching.batch import Batch, one_member
from nbops.autodiff.batching.calls import Rule, call, shares_memory
from nbops.autodiff.batching.rules import elementwise, shifted
from nbops.autodiff.tree import leaves, map_leaves

# Their results follow from shapes and dtypes.
_ABOUT_TYPES = {np.shape, np.ndim, np.size, np.result_type, np.can_cast, np.common_type}
_ABOUT_TYPES |= {
    np.iscomplexobj,
    np.isrealobj,
    np.diag_indices_from,
    np.tril_indices_from,
    np.triu_indices_from,
}
# With no axis, these work on all the axes, and those on the flattened array.
_OVER_AXES = {np.sum, np.prod, np.mean, np.var, np.std, np.min, np.amin, np.max, np.amax, np.ptp, np.median}
_OVER_AXES |= {np.any, np.all, np.count_nonzero, np.nanmedian, np.nansum, np.nanprod, np.nanmean}
_OVER_AXES |= {np.nanvar, np.nanstd, np.nanmin, np.nanmax}
_FLATTENING = {np.argmax, np.argmin, np.nanargmax, np.nanargmin, np.argsort, np.argpartition, np.sort}
_FLATTENING |= {np.partition, np.cumsum, np.cumprod, np.nancumsum, np.nancumprod}
# The usual functions that never give an array of no axes.
_GIVING_SCALARS = _OVER_AXES | _FLATTENING | {np.dot, np.linalg.norm}

_signature = functools.cache(inspect.signature)
# The functions whose composites are running, and may call them on plain values.
_expanding: ContextVar[tuple[Any, ...]] = ContextVar("expanding", default=())


def function_call(batch: Batch, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if function in _ABOUT_TYPES:
        args, kwargs = map_leaves(lambda x: one_member(x) if is_mapped(x) else x, (args, kwargs))
        return function(*args, **kwargs)
    if function is np.may_share_memory:
        return shares_memory(*args, **kwargs)
    has_composite = function in NUMPY_RULES and function not in QUERIES and function not in _expanding.get()
    composite = functools.partial(_expanded, function) if has_composite else None
    result = call(batch, function, args, kwargs, _RULES.get(function), composite)
    if function not in _GIVING_SCALARS and batch.size and not _expanding.get():
        _tell_arrays_from_scalars(result, function, (args, kwargs))
    return result


def _tell_arrays_from_scalars(result: Any, function: Any, arguments: Any) -> None:
    """NumPy has no rule for which a result of no axes is, and `+=` writes to only one. One member shows."""
    found = leaves(result)
    unknown = [is_mapped(y) and not y.ndim and not any(y is x for x in leaves(arguments)) for y in found]
    if any(unknown):
        args, kwargs = map_leaves(_first_member, arguments)
        with np.errstate(all="ignore"):
            for y, is_unknown, plain in zip(found, unknown, leaves(function(*args, **kwargs))):
                if is_unknown:
                    y.is_array = type(plain) is np.ndarray


def _first_member(x: Any) -> Any:
    if type(x) not in ARRAY_TYPES:
        return x
    return one_member(x) if x.ndim or getattr(x, "is_array", False) else one_member(x)[()]


def _expanded(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    token = _expanding.set((*_expanding.get(), function))
    try:
        return NUMPY_RULES[function](*args, **kwargs)
    finally:
        _expanding.reset(token)


def ufunc_method(batch: Batch, ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    """Anything but a plain elementwise call."""
    if method in ("reduce", "accumulate"):
        return call(batch, getattr(ufunc, method), inputs, kwargs, _ufunc_along_axis)
    if method == "at" and not (ufunc is np.add and batch.owns(inputs[0])):
        batch.diverge()
    key = ufunc.reduceat if method == "reduceat" else ufunc
    has_composite = key in NUMPY_RULES and ufunc not in QUERIES

    def composite(*inputs: Any, **kwargs: Any) -> Any:
        return call_ufunc(ufunc, method, inputs, kwargs)

    return call(batch, getattr(ufunc, method), inputs, kwargs, None, composite if has_composite else None)


def _are_settings(*options: Any) -> bool:
    return not any(is_mapped(x) or shape_of(x) or type(x) is list for x in options)


def _ufunc_along_axis(method: Any, batch: Batch, x: Any, axis: Any = 0, **options: Any) -> Any:
    if "out" in options or not (x.ndim and _are_settings(*options.values())):
        return NotImplemented
    return method(x.value, shifted(axis, x.ndim), **options)


def _along_axis(function: Any, batch: Batch, *args: Any, **kwargs: Any) -> Any:
    options = _signature(function).bind(*args, **kwargs).arguments
    x, axis = options.pop("a"), options.pop("axis", _signature(function).parameters["axis"].default)
    if not (batch.owns(x) and options.get("out") is None and _are_settings(*options.values())):
        return NotImplemented
    if axis is None and function in _FLATTENING and not options.get("keepdims"):
        x, axis = x.reshape(-1), 0
    elif not x.ndim and (axis is not None or function in _FLATTENING):
        return NotImplemented
    return function(x.value, axis=shifted(axis, x.ndim), **options)


def _in_argument(position: int, ndim: int = 0) -> Rule:
    """For a function that treats each element of one argument, or each matrix in it, on its own."""

    def rule(function: Any, batch: Batch, *args: Any, **kwargs: Any) -> Any:
        others = (*args[:position], *args[position + 1 :], *kwargs.values())
        if len(args) <= position or any(map(is_mapped, others)) or not batch.owns(x := args[position]):
            return NotImplemented
        return function(*map(batch.unwrap, args), **kwargs) if x.ndim >= ndim else NotImplemented

    return rule


def _is_close(function: Any, batch: Batch, *args: Any, **kwargs: Any) -> Any:
    is_plain = len(args) == 2 and _are_settings(*kwargs.values()) and list not in map(type, args)
    return elementwise(function, batch, *args, **kwargs) if is_plain else NotImplemented


def _take_along_axis(function: Any, batch: Batch, arr: Array, indices: Array, axis: Any = -1) -> Any:
    if axis is None:
        arr, axis = np.reshape(arr, -1), 0
    return function(batch.whole(arr), batch.whole(indices), shifted(axis, np.ndim(arr)))


_RULES: dict[Any, Rule] = {
    **dict.fromkeys(_OVER_AXES | _FLATTENING, _along_axis),
    **dict.fromkeys((np.isposinf, np.isneginf, np.isreal, np.iscomplex, np.isin), _in_argument(0)),
    **dict.fromkeys((np.digitize, np.interp, np.sinc, np.i0, np.angle), _in_argument(0)),
    **dict.fromkeys(
        (np.linalg.eigh, np.linalg.eigvalsh, np.linalg.svd, np.linalg.svdvals), _in_argument(0, 2)
    ),
    **dict.fromkeys((np.linalg.qr, np.linalg.pinv, np.linalg.matrix_power), _in_argument(0, 2)),
    **dict.fromkeys((np.searchsorted, np.quantile, np.percentile), _in_argument(1)),
    np.isclose: _is_close,
    np.take_along_axis: _take_along_axis,
}
