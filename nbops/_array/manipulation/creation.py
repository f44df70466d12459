"""Arrays made from traced values, and traced arrays to write into.

NumPy has checked the keywords before a rule runs. `subok`, `device` and `like` have no effect on the result.
"""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.indexing.subscript import with_items
from nbops._array.manipulation.joining import stack
from nbops._array.manipulation.shapes import astype
from nbops._array.math.ufunc_ops import no_gradient
from nbops._array.protocols import DType, Order
from nbops._core import (
    ARRAY_TYPES,
    Array,
    GradientLostError,
    Gradients,
    Op,
    Wanted,
    as_array,
    as_operand,
    implements,
    quotient,
    scale,
)
from nbops._core.classes import StandIn


@implements(np.array)
def array(
    object: Any,
    dtype: DType = None,
    *,
    copy: bool | None = True,
    order: Order | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Any = None,
) -> Array:
    if isinstance(object, list | tuple):
        object = stack(object)
    elif isinstance(object, StandIn):
        object = object.array
    elif type(object) not in ARRAY_TYPES:
        raise GradientLostError(
            f"traced arrays can be gathered from lists and tuples, not from a {type(object).__name__}; "
            "before such an object meets a traced array, convert it with .to_numpy() or numpy.asarray"
        )
    object = as_array(object, "object")
    dtype = object.dtype if dtype is None else dtype
    result = astype(object if object.ndim else object[...], dtype, copy=bool(copy), order=order or "K")
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


@implements(np.asarray, np.asanyarray)
def asarray(
    a: ArrayLike, dtype: DType = None, order: Order | None = None, *, copy: bool | None = None, **_: object
) -> Array:
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: ArrayLike, dtype: DType = None, **_: object) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


_like = Op("like", lambda a, make, **options: make(a, **options), no_gradient, reads="neither")


def _like_rule(make: Callable[..., Array]) -> Callable[..., Array]:
    def rule(
        a: ArrayLike,
        dtype: DType = None,
        order: Order = "K",
        subok: bool = True,
        shape: Any = None,
        **_: object,
    ) -> Array:
        return _like(as_array(a, "a"), make=make, dtype=dtype, order=order, shape=shape)

    return rule


implements(np.ones_like)(_like_rule(np.ones_like))
# empty_like gives zeros, since the tape may look at every element.
zeros_like = implements(np.zeros_like, np.empty_like)(_like_rule(np.zeros_like))


@implements(np.full_like)
def full_like(a: ArrayLike, fill_value: ArrayLike, *args: Any, **kwargs: Any) -> Array:
    zeros = zeros_like(a, *args, **kwargs)
    return with_items(zeros, as_operand(fill_value, "fill_value"), index=(...,))


@implements(np.full)
def full(shape: Any, fill_value: ArrayLike, dtype: DType = None, order: Order = "C", **_: object) -> Array:
    return full_like(fill_value, fill_value, dtype, order, shape=shape)


def _fractions(out: Array, num: int, endpoint: bool) -> np.ndarray:
    """How far along each point is, shaped to broadcast along the first axis."""
    return np.linspace(0, 1, num, endpoint).reshape(num, *[1] * (len(out.shape) - 1))


def _linspace_adjoint(
    g: Array, out: Array, wanted: Wanted, start: Array, stop: Array, *, num: int, endpoint: bool, dtype: DType
) -> Gradients:
    t = _fractions(out, num, endpoint)
    return scale(g, 1 - t, either=True), scale(g, t, either=True)


def _geomspace_adjoint(
    g: Array, out: Array, wanted: Wanted, start: Array, stop: Array, **params: Any
) -> Gradients:
    of_logs = _linspace_adjoint(scale(g, out), out, wanted, start, stop, **params)
    return tuple(quotient(of_log, end) for of_log, end in zip(of_logs, (start, stop)))


_linspace = Op("linspace", np.linspace, _linspace_adjoint, reads="neither")
_geomspace = Op("geomspace", np.geomspace, _geomspace_adjoint)


@implements(np.linspace)
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DType = None,
    axis: int = 0,
    *,
    device: str | None = None,
) -> Any:
    start, stop = as_operand(start, "start"), as_operand(stop, "stop")
    points = np.moveaxis(_linspace(start, stop, num=num, endpoint=endpoint, dtype=dtype), 0, axis)
    if not retstep:
        return points
    intervals = num - 1 if endpoint else num
    return points, (stop - start) / int(intervals) if intervals > 0 else np.nan


@implements(np.geomspace)
def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DType = None,
    axis: int = 0,
) -> Array:
    start, stop = as_operand(start, "start"), as_operand(stop, "stop")
    return np.moveaxis(_geomspace(start, stop, num=num, endpoint=endpoint, dtype=dtype), 0, axis)


@implements(np.logspace)
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DType = None,
    axis: int = 0,
) -> Array:
    start, stop, base = as_operand(start, "start"), as_operand(stop, "stop"), as_operand(base, "base")
    exponents = linspace(start, stop, num, endpoint)
    missing = np.ndim(base) - (exponents.ndim - 1)
    points = np.moveaxis(np.power(base, exponents[(slice(None), *[None] * missing)]), 0, axis)
    return points if dtype is None else points.astype(dtype, copy=False)


@implements(np.meshgrid)
def meshgrid(
    *xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: Literal["xy", "ij"] = "xy"
) -> tuple[Array, ...]:
    vectors = [as_array(x, "a coordinate vector") for x in xi]
    dummies = [np.empty(x.size, bool) for x in vectors]
    layouts = np.meshgrid(*dummies, copy=False, sparse=True, indexing=indexing)
    grids = [x.reshape(layout.shape) for x, layout in zip(vectors, layouts)]
    return tuple(grid.copy() if copy else grid for grid in (grids if sparse else np.broadcast_arrays(*grids)))
