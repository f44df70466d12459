"""Functions that change an array's shape or dtype. Each gives a view exactly where NumPy's does."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike

from nbops._array.indexing.subscript import Index
from nbops._array.math.ufunc_ops import same_gradient
from nbops._array.protocols import Order
from nbops._core import (
    ELEMENTWISE,
    NUMPY_RULES,
    Array,
    Axes,
    Axis,
    GradientLostError,
    Gradients,
    Op,
    Shape,
    Signature,
    Wanted,
    all_members,
    as_array,
    implements,
    is_mapped,
    untraced,
)


def _reshape_adjoint(
    g: Array, out: Array, wanted: Wanted, x: Array, *, shape: Shape, order: Any
) -> Gradients:
    return (g.reshape(x.shape, order=order),)


def _transpose_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, *, axes: Axes) -> Gradients:
    return (g.transpose(sorted(range(len(axes)), key=axes.__getitem__)),)


_astype = Op(
    "astype",
    lambda x, dtype, order: x.astype(dtype, order),
    same_gradient,
    signature=ELEMENTWISE,
    reads="neither",
)
_broadcast_to = Op("broadcast_to", np.broadcast_to, same_gradient, reads="neither")
_reshape = Op(
    "reshape", lambda x, shape, order: x.reshape(shape, order=order), _reshape_adjoint, reads="neither"
)
_transpose = Op("transpose", lambda x, axes: x.transpose(axes), _transpose_adjoint, reads="neither")


@implements(np.astype)
def astype(
    x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: str | None = None, order: Order = "K"
) -> Array:
    x, dtype = as_array(x, "x"), np.dtype(dtype)
    if dtype.kind not in "fciub":
        raise GradientLostError(f"conversion to dtype {dtype} would lose the gradient of a traced array")
    if not copy and (plain := untraced(x)).astype(dtype, order, copy=False) is plain:
        return x
    return _astype(x, dtype=dtype, order=order)


@implements(np.copy)
def copy(a: ArrayLike, order: Order = "K", subok: bool = False) -> Array:
    a = as_array(a, "a")
    return astype(a[...], a.dtype, order=order)


@implements(np.broadcast_to)
def broadcast_to(array: ArrayLike, shape: Any, subok: bool = False) -> Array:
    return _broadcast_to(as_array(array, "array"), shape=tuple(shape) if np.iterable(shape) else (shape,))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: ArrayLike, subok: bool = False) -> tuple[Array, ...]:
    arrays = [as_array(x, "an argument") for x in args]
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in arrays)


@implements(np.reshape)
def reshape(a: ArrayLike, /, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Array:
    a = as_array(a, "a")
    if order == "A":
        order = "F" if np.isfortran(untraced(a)) else "C"
    if copy is False:
        np.reshape(untraced(a), shape, order, copy=False)  # only to raise as NumPy does
    return _reshape(a.copy(order) if copy else a, shape=shape, order=order)


@implements(np.ravel)
def ravel(a: ArrayLike, order: Order = "C") -> Array:
    a = as_array(a, "a")
    if order == "K":
        a, order = a.transpose(_memory_order(untraced(a))), "C"
    flags = untraced(a).flags
    order = "F" if order == "F" or (order == "A" and flags.fnc) else order
    contiguous = flags.f_contiguous if order == "F" else flags.c_contiguous
    a = a if contiguous else a.copy("F" if order == "F" else "C")
    return _reshape(a, shape=(a.size,), order="C" if order == "A" else order)


@implements(np.transpose)
def transpose(a: ArrayLike, axes: Axis = None) -> Array:
    a = as_array(a, "a")
    order = range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    return _transpose(a, axes=tuple(order))


def _reshape_rule(function: Callable[..., Array]) -> Callable[..., Array]:
    """The rule for a function that adds or drops axes of length 1: NumPy says which."""

    def rule(a: ArrayLike, *args: Any, **kwargs: Any) -> Array:
        a = as_array(a, "a")
        shape = function(np.empty(a.shape, "V0"), *args, **kwargs).shape
        return a if shape == a.shape else _reshape(a, shape=shape, order="C")

    return rule


def _on_each(rule: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arys: rule(*arys) if len(arys) == 1 else tuple(map(rule, arys))


def _transpose_rule(function: Callable[..., Array]) -> Callable[..., Array]:
    """The rule for a function that permutes axes: NumPy's result on an empty array says how."""

    def rule(a: ArrayLike, *args: Any, **kwargs: Any) -> Array:
        a = as_array(a, "a")
        return _transpose(a, axes=function(np.empty(range(a.ndim), "V0"), *args, **kwargs).shape)

    return rule


NUMPY_RULES.update({f: _reshape_rule(f) for f in (np.squeeze, np.expand_dims)})
NUMPY_RULES.update({f: _on_each(_reshape_rule(f)) for f in (np.atleast_1d, np.atleast_2d, np.atleast_3d)})
_TRANSPOSES = (np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose, np.linalg.matrix_transpose)
NUMPY_RULES.update({f: _transpose_rule(f) for f in _TRANSPOSES})


@implements(np.flip)
def flip(m: ArrayLike, axis: Axis = None) -> Array:
    m = as_array(m, "m")
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in axes else 1) for i in range(m.ndim))]


implements(np.flipud)(functools.partial(flip, axis=0))
implements(np.fliplr)(functools.partial(flip, axis=1))


@implements(np.rot90)
def rot90(m: ArrayLike, k: int = 1, axes: Axes = (0, 1)) -> Array:
    m = as_array(m, "m")
    first, second = normalize_axis_tuple(axes, m.ndim, "axes")
    flipped = flip(m, ((), second, (first, second), first)[k % 4])
    return np.swapaxes(flipped, first, second) if k % 2 else flipped


def _roll_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, **params: Any) -> Gradients:
    return (flip(_roll(flip(g), **params)),)


_roll = Op("roll", np.roll, _roll_adjoint, signature=Signature("x(axes) -> (axes)"), reads="neither")


@implements(np.roll)
def roll(a: ArrayLike, shift: ArrayLike, axis: Axis = None) -> Array:
    return _roll(as_array(a, "a"), shift=np.asarray(shift), axis=tuple(axis) if np.iterable(axis) else axis)


def along(axis: int, index: object) -> Index:
    """The index that applies `index` to a non-negative `axis`."""
    return (*[slice(None)] * axis, index)


def flat_if_no_axis(a: Array, axis: int | None) -> tuple[Array, int]:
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
    plain = untraced(x)
    if is_mapped(plain):
        plain = all_members(plain)
        plain = plain[(0,) * (plain.ndim - x.ndim) + (...,)]
    return np.ones_like(plain, shape=[min(n, 2) for n in x.shape])
