"""Functions that pick elements: NumPy picks the positions, and indexing carries the gradient."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.indexing.subscript import check_bounds_on_gpu, items, numbered
from nbops._array.manipulation.shapes import along, flat_if_no_axis, laid_out_as, miniature
from nbops._array.protocols import Out, deliver
from nbops._core import (
    Array,
    as_array,
    implements,
    is_mapped,
    is_on_gpu,
    is_staged,
    lies_on_gpu,
    on_device_of,
    on_host,
    untraced,
)


@implements(np.take)
def take(a: ArrayLike, indices: Any, axis: int | None = None, out: Out = None, mode: Any = "raise") -> Array:
    a, axis = flat_if_no_axis(as_array(a, "a"), axis)
    positions = as_array(indices, "indices") if is_on_gpu(indices) else indices
    stays = lies_on_gpu(positions) or is_mapped(positions) or is_staged(positions)
    if not (stays and mode == "raise" and positions.dtype.kind in "iu"):
        positions = np.asarray(np.take(np.arange(a.shape[axis]), on_host(positions), mode=mode))
    taken = items(a, index=along(axis, positions))
    return deliver(taken.astype(taken.dtype, "C", copy=False), out)


@implements(np.take_along_axis)
def take_along_axis(arr: ArrayLike, indices: Any, axis: int | None = -1) -> Array:
    arr = as_array(arr, "arr")
    if lies_on_gpu(arr) or is_on_gpu(indices):
        indices, (rows, along_rows) = as_array(indices, "indices"), flat_if_no_axis(untraced(arr), axis)
        check_bounds_on_gpu(on_device_of(rows, indices), along(along_rows, indices))
    positions = np.take_along_axis(numbered(arr.shape, arr), indices, axis)
    return items(arr.ravel(), index=(positions,))


@implements(np.delete)
def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> Array:
    arr, axis = flat_if_no_axis(as_array(arr, "arr"), axis)
    kept = arr[along(axis, np.delete(np.arange(arr.shape[axis]), obj))]
    by_slices = isinstance(obj, slice) or np.size(obj) == 1
    return kept.copy("F" if np.isfortran(untraced(arr)) else "C") if by_slices else kept


@implements(np.sort)
def sort(
    a: ArrayLike, axis: int | None = -1, kind: Any = None, order: None = None, *, stable: bool | None = None
) -> Array:
    a = as_array(a, "a")
    np.sort(np.empty((0,) * a.ndim, a.dtype), axis, kind, order, stable=stable)  # only to raise as NumPy does
    # Stable whatever was asked for, so that the gradients of equal elements do not depend on the machine.
    ordered = take_along_axis(a, np.argsort(untraced(a), axis, "stable"), axis)
    return laid_out_as(ordered, miniature(a))


@implements(np.partition)
def partition(
    a: ArrayLike, kth: Any, axis: int | None = -1, kind: Any = "introselect", order: None = None
) -> Array:
    """`argpartition` may arrange each side otherwise, so NumPy's result is matched to `a` by rank."""
    a = as_array(a, "a")
    arranged = np.partition(untraced(a), kth, axis, kind, order)
    ranks = np.argsort(np.argsort(arranged, axis, "stable"), axis)
    sources = np.take_along_axis(np.argsort(untraced(a), axis, "stable"), ranks, axis)
    return laid_out_as(take_along_axis(a, sources, axis), miniature(arranged))
