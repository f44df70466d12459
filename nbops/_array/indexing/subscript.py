"""Reading, writing and adding at an index. Each one's adjoint is made of the others."""

import math
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import (
    ARRAY_TYPES,
    Array,
    Gradients,
    Op,
    Shape,
    Wanted,
    as_array,
    implements,
    is_wrapper,
    lies_on_gpu,
    on_device_of,
    untraced,
)
from nbops._core.dispatch import holds_staged, is_mapped, is_staged

Index = tuple[Any, ...]
_BASIC = frozenset((int, slice, NoneType, EllipsisType))


class SparseGradient(NamedTuple):
    """A gradient that is zero but at an index without repeats. The tape adds it in place."""

    at: Index
    values: np.ndarray

    def dense(self, shape: Shape) -> np.ndarray:
        return _added_at(self.values, index=self.at, shape=shape)


def as_index(index: object) -> Index:
    """A tuple of integers, slices, None, ... and ndarrays, which a later change to a list cannot alter."""
    if type(index) in _BASIC:
        return (index,)
    return tuple(map(_index_part, index if isinstance(index, tuple) else (index,)))


def _index_part(part: Any) -> Any:
    if type(part) in _BASIC:
        return part
    if is_wrapper(part):
        raise IndexError(
            f"an index must be a plain array of integers or booleans, not a {type(part).__name__}; "
            "for ragged indices, use nbops.ragged.gather"
        )
    if isinstance(part, np.integer) and type(part) not in ARRAY_TYPES:
        return int(part)
    array = as_array(part, "the index")
    return array.astype(np.intp) if array.size == 0 and not hasattr(part, "dtype") else array


def _may_repeat(index: Index) -> bool:
    return any(type(part) not in _BASIC and part.dtype != bool for part in index)


def check_bounds_on_gpu(x: Array, index: Index) -> None:
    """Raise as NumPy does for an integer array that is out of range, which CuPy would wrap around."""
    if not (lies_on_gpu(x) and _may_repeat(index)) or any(getattr(part, "size", 1) == 0 for part in index):
        return
    for extreme in (np.min, np.max):
        ends: list[Any] = []
        for part in index:
            if type(part) in _BASIC:
                ends.append(part)
            else:
                ends += [slice(None)] * part.ndim if part.dtype == bool else [extreme(part).item()]
        np.broadcast_to(0, x.shape)[tuple(ends)]


def _staged(op: Op, *inputs: Array, **params: Any) -> Any:
    """An op dispatches on its inputs alone, but `jit` must also see one whose index is staged."""
    return ARRAY_TYPES[type(next(filter(is_staged, params["index"])))].apply(op, inputs, params)


def _items(x: Array, *, index: Index) -> Array:
    if len(index) != 1 or type(index[0]) not in _BASIC:
        if holds_staged(index):
            return _staged(items, x, index=index)
        check_bounds_on_gpu(x := on_device_of(x, *index), index)
    return x[index]


def _items_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, *, index: Index) -> tuple[Any]:
    if type(g) in ARRAY_TYPES or _may_repeat(index) or holds_staged(index):
        return (added_at(g, index=index, shape=x.shape),)
    return (SparseGradient(index, g),)


def _added_at(values: Array, *, index: Index, shape: Shape) -> np.ndarray:
    if holds_staged(index):
        return _staged(added_at, values, index=index, shape=shape)
    if not _may_repeat(index):
        total = np.zeros_like(values, order="C", shape=shape)
        total[index] = values
        return total
    size = math.prod(shape)
    total = np.zeros_like(values, np.promote_types(values.dtype, np.float64), shape=size)
    is_flat = len(shape) == len(index) == 1 and type(values) is np.ndarray
    positions = (index[0] if is_flat else numbered(shape, values)[index]).ravel()
    # On flat arrays of one dtype, add.at takes its fast path.
    terms = values.astype(total.dtype, copy=False).ravel()
    if total.dtype.kind == "c" and lies_on_gpu(total):  # CuPy's takes no complex numbers
        np.add.at(total.real, positions, terms.real)
        np.add.at(total.imag, positions, terms.imag)
    else:
        np.add.at(total, positions, terms)
    return total.astype(values.dtype, copy=False).reshape(shape)


def numbered(shape: Shape, like: Array) -> Array:
    """0, 1, 2, ... in this shape, made where `like` lies."""
    if lies_on_gpu(like):
        return np.cumsum(np.ones_like(untraced(like), np.intp, shape=math.prod(shape))).reshape(shape) - 1
    return np.arange(math.prod(shape)).reshape(shape)


def _added_at_adjoint(
    g: Array, out: Array, wanted: Wanted, values: Array, *, index: Index, shape: Shape
) -> Gradients:
    return (items(g, index=index),)


def _with_items(x: Array, values: Array, *, index: Index) -> np.ndarray:
    if holds_staged(index):
        return _staged(with_items, x, values, index=index)
    changed = np.copy(on_device_of(x, values, *index))
    check_bounds_on_gpu(changed, index)
    if _may_repeat(index) and np.ndim(values):
        # Which of several writes to one place stays depends on the values' layout: fix it for the adjoint.
        ordered = np.empty_like(changed, order="C", shape=changed[index].shape)
        ordered[...] = values
        values = _last_value_wins(ordered, index, changed.shape) if lies_on_gpu(changed) else ordered
    changed[index] = values
    return changed


def _last_value_wins(values: Array, index: Index, shape: Shape) -> Array:
    """A GPU writes in no order, so all the values for one place become the last of them."""
    positions = numbered(shape, values)[index].ravel()
    last = np.zeros_like(positions, shape=math.prod(shape))
    np.maximum.at(last, positions, numbered(positions.shape, values))
    return values.ravel()[last[positions]].reshape(values.shape)


def _with_items_adjoint(
    g: Array, out: Array, wanted: Wanted, x: Array, values: Array, *, index: Index
) -> Gradients:
    of_values = items(g, index=index) if wanted[1] else None
    if of_values is not None and _may_repeat(index) and any(getattr(part, "ndim", 0) for part in index):
        # Of several values written to one place, only the last counts.
        order = numbered(of_values.shape, g)
        last = items(with_items(np.zeros_like(order, shape=g.shape), order, index=index), index=index)
        of_values = np.where(last == order, of_values, 0)
    return with_items(g, 0, index=index) if wanted[0] else None, of_values


class _IndexOp(Op):
    """`vmap` must see a call whose index is mapped, whatever its inputs are."""

    def __call__(self, *inputs: Any, **params: Any) -> Any:
        for part in params["index"]:
            if type(part) in ARRAY_TYPES and is_mapped(part):
                return ARRAY_TYPES[type(part)].apply(self, inputs, params)
        return Op.__call__(self, *inputs, **params)


#: `x[index]`
items = _IndexOp("getitem", _items, _items_adjoint, reads="neither")
#: Zeros of `shape`, with `values` added at `index`.
added_at = _IndexOp("added_at", _added_at, _added_at_adjoint, reads="neither")
#: A copy of `x` after `x[index] = values`.
with_items = _IndexOp("setitem", _with_items, _with_items_adjoint, reads="neither")


@implements(np.add.at)
def add_at(a: Array, indices: object, b: ArrayLike) -> None:
    index, selected = as_index(indices), np.broadcast_to(0, a.shape)[as_index(indices)]
    terms = as_array(b, "b")
    terms = np.broadcast_to(terms.astype(np.result_type(a.dtype, terms.dtype)), selected.shape)
    a += added_at(terms, index=index, shape=a.shape)
