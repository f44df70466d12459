"""Functions that change an array's shape or dtype. Each gives a view exactly where NumPy's does."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from nbops._core import (
    ELEMENTWISE,
    NUMPY_RULES,
    Array,
    GradientLostError,
    Gradients,
    Op,
    Shape,
    Signature,
    Wanted,
    as_array,
    implements,
    untraced,
)


def _passed_on(g: Array, out: Array, wanted: Wanted, x: Array, **params: Any) -> Gradients:
    """The tape itself sums over broadcast axes, and casts."""
    return (g,)


def _reshape_adjoint(
    g: Array, out: Array, wanted: Wanted, x: Array, *, shape: Shape, order: Any
) -> Gradients:
    return (g.reshape(x.shape, order=order),)


def _transpose_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, *, axes: tuple[int, ...]) -> Gradients:
    return (g.transpose(sorted(range(len(axes)), key=axes.__getitem__)),)


_astype = Op(
    "astype",
    lambda x, dtype, order: x.astype(dtype, order),
    _passed_on,
    signature=ELEMENTWISE,
    reads="neither",
)
_broadcast_to = Op("broadcast_to", np.broadcast_to, _passed_on, reads="neither")
_reshape = Op(
    "reshape", lambda x, shape, order: x.reshape(shape, order=order), _reshape_adjoint, reads="neither"
)
_transpose = Op("transpose", lambda x, axes: x.transpose(axes), _transpose_adjoint, reads="neither")


@implements(np.astype)
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None, order: Any = "K") -> Array:
    x, dtype = as_array(x, "x"), np.dtype(dtype)
    if dtype.kind not in "fciub":
        raise GradientLostError(f"conversion to dtype {dtype} would lose the gradient of a traced array")
    if not copy and untraced(x).astype(dtype, order, copy=False) is untraced(x):
        return x
    return _astype(x, dtype=dtype, order=order)


@implements(np.copy)
def copy(a: Any, order: Any = "K", subok: bool = False) -> Array:
    a = as_array(a, "a")
    return astype(a[...], a.dtype, order=order)


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Array:
    return _broadcast_to(as_array(array, "array"), shape=tuple(shape) if np.iterable(shape) else (shape,))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Array, ...]:
    arrays = [as_array(x, "an argument") for x in args]
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in arrays)


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Array:
    a = as_array(a, "a")
    if order == "A":
        order = "F" if np.isfortran(untraced(a)) else "C"
    if copy is False:
        np.reshape(untraced(a), shape, order, copy=False)  # only to raise as NumPy does
    return _reshape(a.copy(order) if copy else a, shape=shape, order=order)


@implements(np.ravel)
def ravel(a: Any, order: Any = "C") -> Array:
    a = as_array(a, "a")
    if order == "K":
        a, order = a.transpose(_memory_order(untraced(a))), "C"
    flags = untraced(a).flags
    order = "F" if order == "F" or (order == "A" and flags.fnc) else order
    contiguous = flags.f_contiguous if order == "F" else flags.c_contiguous
    return _reshape(
        a if contiguous else a.copy("F" if order == "F" else "C"),
        shape=(a.size,),
        order="C" if order == "A" else order,
    )


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Array:
    a = as_array(a, "a")
    order = range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    return _transpose(a, axes=tuple(order))


def _reshaping(function: Callable[..., Any]) -> Callable[..., Any]:
    """The rule for a function that adds or drops axes of length 1: NumPy says which."""

    def rule(a: Any, *args: Any, **kwargs: Any) -> Array:
        a = as_array(a, "a")
        shape = function(untraced(a), *args, **kwargs).shape
        return a if shape == a.shape else _reshape(a, shape=shape, order="C")

    return rule


def _on_each(rule: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arys: rule(*arys) if len(arys) == 1 else tuple(map(rule, arys))


def _transposing(function: Callable[..., Any]) -> Callable[..., Any]:
    """The rule for a function that permutes axes: NumPy's result on an empty array says how."""

    def rule(a: Any, *args: Any, **kwargs: Any) -> Array:
        a = as_array(a, "a")
        return _transpose(a, axes=function(np.empty(range(a.ndim), "V0"), *args, **kwargs).shape)

    return rule


NUMPY_RULES.update({f: _reshaping(f) for f in (np.squeeze, np.expand_dims)})
NUMPY_RULES.update({f: _on_each(_reshaping(f)) for f in (np.atleast_1d, np.atleast_2d, np.atleast_3d)})
NUMPY_RULES.update(
    {
        f: _transposing(f)
        for f in (np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose, np.linalg.matrix_transpose)
    }
)


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Array:
    m = as_array(m, "m")
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in axes else 1) for i in range(m.ndim))]


@implements(np.flipud)
def flipud(m: Any) -> Array:
    return flip(m, 0)


@implements(np.fliplr)
def fliplr(m: Any) -> Array:
    return flip(m, 1)


def _roll_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, *, shift: Any, axis: Any) -> Gradients:
    return (flip(_roll(flip(g), shift=shift, axis=axis)),)


_roll = Op("roll", np.roll, _roll_adjoint, signature=Signature("x(axes) -> (axes)"), reads="neither")


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Array:
    return _roll(as_array(a, "a"), shift=np.asarray(shift), axis=tuple(axis) if np.iterable(axis) else axis)


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The index that applies `index` to a non-negative `axis`."""
    return (*[slice(None)] * axis, index)


def flat_if_no_axis(a: Array, axis: Any) -> tuple[Array, int]:
    """NumPy's rule for `axis=None` and for scalars in take, sort and the cumulative functions."""
    if axis is None or a.ndim == 0:
        a = a.ravel()
    return a, normalize_axis_index(0 if axis is None else axis, a.ndim)


def laid_out_as(result: Array, template: np.ndarray) -> Array:
    """`result`, with its axes in memory in the order of `template`'s, which is what NumPy would give.

    Whether a later `reshape` is a view, and so passes a write on, depends on that order.
    """
    order = _memory_order(template)
    if result.ndim < 2 or untraced(result).transpose(order).flags.c_contiguous:
        return result
    return result.transpose(order).copy().transpose(np.argsort(order))


def _memory_order(x: np.ndarray) -> list[int]:
    return sorted(range(x.ndim), key=lambda i: -abs(x.strides[i]))


def miniature(x: Array) -> np.ndarray:
    """Ones in the layout of `x`, with at most two along each axis: a cheap probe of what NumPy does."""
    return np.ones_like(untraced(x), shape=[min(n, 2) for n in x.shape])
