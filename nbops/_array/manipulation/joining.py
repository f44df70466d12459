"""Joining arrays and splitting them."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from nbops._array.indexing.subscript import items
from nbops._array.manipulation.shapes import along
from nbops._array.protocols import Order, Out, converted, deliver
from nbops._core import NUMPY_RULES, Array, Gradients, Op, Wanted, as_array, implements, untraced


def _concatenate_adjoint(
    g: Array, out: Array, wanted: Wanted, *parts: Array, axis: int, **options: Any
) -> Gradients:
    edges = itertools.pairwise(itertools.accumulate((x.shape[axis] for x in parts), initial=0))
    return tuple(g[along(axis % g.ndim, slice(*ends))] if want else None for want, ends in zip(wanted, edges))


def _stack_adjoint(
    g: Array, out: Array, wanted: Wanted, *parts: Array, axis: int, **options: Any
) -> Gradients:
    return tuple(g[along(axis % g.ndim, i)] if want else None for i, want in enumerate(wanted))


_concatenate = Op(
    "concatenate",
    lambda *parts, **options: np.concatenate(parts, **options),
    _concatenate_adjoint,
    reads="neither",
)
_stack = Op("stack", lambda *parts, **options: np.stack(parts, **options), _stack_adjoint, reads="neither")


def _arrays(arrays: Iterable[ArrayLike]) -> list[Array]:
    return [as_array(x, "an array to join") for x in arrays]


@implements(np.concatenate)
def concatenate(
    arrays: Iterable[ArrayLike], /, axis: int | None = 0, out: Out = None, **options: Any
) -> Array:
    parts = _arrays(arrays)
    if axis is None:
        parts, axis = [x.ravel() for x in parts], 0
    return deliver(_concatenate(*parts, axis=axis, **options), out)


@implements(np.stack)
def stack(arrays: Iterable[ArrayLike], axis: int = 0, out: Out = None, **options: Any) -> Array:
    return deliver(_stack(*_arrays(arrays), axis=axis, **options), out)


@implements(np.hstack)
def hstack(tup: Iterable[ArrayLike], **options: Any) -> Array:
    parts = [np.atleast_1d(x) for x in _arrays(tup)]
    return concatenate(parts, min(parts[0].ndim - 1, 1), **options)


@implements(np.vstack)
def vstack(tup: Iterable[ArrayLike], **options: Any) -> Array:
    return concatenate(map(np.atleast_2d, _arrays(tup)), 0, **options)


@implements(np.dstack)
def dstack(tup: Iterable[ArrayLike]) -> Array:
    return concatenate(map(np.atleast_3d, _arrays(tup)), 2)


@implements(np.column_stack)
def column_stack(tup: Iterable[ArrayLike]) -> Array:
    return concatenate([x.reshape(x.size, 1) if x.ndim < 2 else x for x in _arrays(tup)], 1)


@implements(np.append)
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    return concatenate((arr, values), axis)


@implements(np.block)
def block(arrays: Any) -> Array:
    arrays = converted(arrays, lambda x: as_array(x, "a block"))
    # NumPy checks the nesting and the shapes, on arrays that take no memory.
    ndim = np.block(converted(arrays, lambda x: np.empty(x.shape, "V0"))).ndim

    def joined(nested: Any) -> tuple[Array, int]:
        """The array, and the depth of the lists that it was made from."""
        if type(nested) is not list:
            return nested.reshape((1,) * (ndim - nested.ndim) + nested.shape), 0
        parts, depths = zip(*map(joined, nested))
        return concatenate(parts, -1 - depths[0]), 1 + depths[0]

    return joined(arrays)[0] if type(arrays) is list else np.copy(arrays, "C")


@implements(np.insert)
def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Array:
    """NumPy inserts the values' positions among those of `arr`, and indexing carries the gradient."""
    arr, values = as_array(arr, "arr"), as_array(values, "values")
    order: Order = "F" if np.isfortran(untraced(arr)) else "C"
    own, new = np.arange(arr.size).reshape(arr.shape), arr.size + np.arange(values.size).reshape(values.shape)
    pool = concatenate([arr, values.astype(arr.dtype, copy=False)], None)
    return items(pool, index=(np.insert(own, obj, new, axis),)).astype(arr.dtype, order, copy=False)


def _split_rule(function: Callable[..., list[Array]]) -> Callable[..., list[Array]]:
    def rule(ary: ArrayLike, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Array]:
        ary = as_array(ary, "ary")
        runs = function(np.arange(ary.shape[axis]), indices_or_sections)
        return [
            ary[along(axis % ary.ndim, slice(run[0], run[-1] + 1) if run.size else slice(0))] for run in runs
        ]

    return rule


NUMPY_RULES.update({function: _split_rule(function) for function in (np.split, np.array_split)})


def _split_along(axis: int, least_ndim: int) -> Callable[..., list[Array]]:
    def rule(ary: ArrayLike, indices_or_sections: int | Sequence[int]) -> list[Array]:
        ary = as_array(ary, "ary")
        if ary.ndim < least_ndim:
            raise ValueError(f"ary must have at least {least_ndim} axes, not the shape {ary.shape}")
        return NUMPY_RULES[np.split](ary, indices_or_sections, min(axis, ary.ndim - 1))

    return rule


NUMPY_RULES.update(
    {np.vsplit: _split_along(0, 2), np.hsplit: _split_along(1, 1), np.dsplit: _split_along(2, 3)}
)


@implements(np.unstack)
def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    x = as_array(x, "x")
    return tuple(np.moveaxis(x, normalize_axis_index(axis, x.ndim), 0))
