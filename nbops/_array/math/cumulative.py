"""Running sums and products, and differences."""

from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from nbops._array.cotangent import with_value
from nbops._array.manipulation.shapes import along, flat_if_no_axis
from nbops._array.protocols import DType, Out, deliver
from nbops._backend import inline
from nbops._core import (
    Array,
    Gradients,
    Op,
    Wanted,
    as_array,
    as_integer,
    implements,
    reduced_shape,
    scale,
    untraced,
)
from nbops._families.batched import batched


def _cumsum_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, *, axis: int, dtype: DType) -> Gradients:
    return (np.flip(np.cumsum(np.flip(g, axis), axis), axis),)


def _cumprod_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, *, axis: int, dtype: DType) -> Gradients:
    # out[i] = x[i] · out[i - 1] is itself the recurrence, with nothing to divide by a zero.
    g, out, x = (np.moveaxis(array, axis, -1) for array in (g, out, x))
    return (np.moveaxis(scale(_carried_back(x, g), _previous(out, 1)), -1, axis),)


def _previous(rows: Array, first: int) -> Array:
    return np.concatenate([np.full(rows[..., :1].shape, first, rows.dtype), rows[..., :-1]], -1)


def _carried_back(factors: Array, g: Array) -> Array:
    """t[i] = g[i] + factors[i + 1] · t[i + 1]."""
    return _recurrence(_previous(factors[..., ::-1], 0), g[..., ::-1])[..., ::-1]


def _recurrence_dtype(function: str, factors: Array, terms: Array) -> np.dtype:
    single = np.result_type(factors.dtype, terms.dtype, np.float32)
    return single if single.char in "fdFD" else np.dtype(complex if single.kind == "c" else float)


@inline
def _recur(factors: np.ndarray, terms: np.ndarray, out: np.ndarray) -> None:
    carried = out[0] = terms[0]
    for i in range(1, len(out)):
        # What is carried is a cotangent, so its zero beats an infinite factor.
        carried = out[i] = terms[i] + factors[i] * carried if carried != 0 else terms[i]


def _recurrence_adjoint(g: Array, out: Array, wanted: Wanted, factors: Array, terms: Array) -> Gradients:
    carried = _carried_back(factors, g)
    return scale(carried, _previous(out, 0)) if wanted[0] else None, carried


_cumsum = Op("cumsum", np.cumsum, _cumsum_adjoint, reads="neither")
_cumprod = Op("cumprod", np.cumprod, _cumprod_adjoint)
#: s[i] = terms[i] + factors[i] · s[i - 1], along the last axis.
_recurrence = batched(
    "recurrence", "factors(n), terms(n) -> (n)", _recurrence_dtype, _recur, _recurrence_adjoint, cost_ns=1
)


@implements(np.cumsum)
def cumsum(a: ArrayLike, axis: int | None = None, dtype: DType = None, out: Out = None) -> Array:
    a, axis = flat_if_no_axis(as_array(a, "a"), axis)
    return deliver(_cumsum(a, axis=axis, dtype=dtype), out)


@implements(np.cumprod)
def cumprod(a: ArrayLike, axis: int | None = None, dtype: DType = None, out: Out = None) -> Array:
    a, axis = flat_if_no_axis(as_array(a, "a"), axis)
    return deliver(_cumprod(a, axis=axis, dtype=dtype), out)


def _with_initial(function: Callable[..., Array], identity: int) -> Callable[..., Array]:
    def rule(
        x: ArrayLike,
        /,
        *,
        axis: int | None = None,
        dtype: DType = None,
        out: Out = None,
        include_initial: bool = False,
    ) -> Array:
        x = as_array(x, "x")
        if axis is None and x.ndim > 1:
            raise ValueError(f"axis must be given for x of shape {x.shape}")
        running, axis = function(x, axis, dtype), axis or 0
        if include_initial:
            slab = reduced_shape(running.shape, (axis % running.ndim,), keepdims=True)
            running = np.concatenate([np.full(slab, identity, running.dtype), running], axis)
        return deliver(running, out)

    return rule


implements(np.cumulative_sum)(_with_initial(cumsum, 0))
implements(np.cumulative_prod)(_with_initial(cumprod, 1))


@implements(np.logaddexp.accumulate)
def logaddexp_accumulate(array: ArrayLike, axis: int = 0, dtype: DType = None) -> Array:
    """The derivatives are those of log s, where s[i] = Σ exp(x[j] - peak[i]) over j ≤ i, and each peak is
    the greatest x so far, held constant. s follows a recurrence, and lies between 1 and i + 1."""
    x = as_array(array, "array")
    value = np.logaddexp.accumulate(untraced(x), axis, dtype)
    rows = np.moveaxis(x.astype(np.promote_types(x.dtype, float), copy=False), axis or 0, -1)
    peaks = np.maximum.accumulate(plain := untraced(rows), -1)
    with np.errstate(all="ignore"):
        earlier = np.concatenate([peaks[..., :1], peaks[..., :-1]], -1)
        # Equal infinities share, as they do in logaddexp.
        drops, lags = (np.where(y == peaks, 0, y - peaks) for y in (earlier, plain))
        logs = np.log(_recurrence(np.exp(drops), np.exp(with_value(rows, lags))))
    return with_value(np.moveaxis(logs, -1, axis or 0).astype(value.dtype, copy=False), value)


@implements(np.diff)
def diff(
    a: ArrayLike,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Array:
    a = as_array(a, "a")
    if as_integer(n, "n", minimum=0) == 0:
        return a
    axis = normalize_axis_index(axis, a.ndim)
    if prepend is not None or append is not None:
        slab = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [as_array(part, "prepend or append") for part in (prepend, a, append) if part is not None]
        a = np.concatenate([part if part.ndim else np.broadcast_to(part, slab) for part in parts], axis)
    for _ in range(min(n, a.shape[axis])):
        a = a[along(axis, slice(1, None))] - a[along(axis, slice(-1))]
    return a
