"""tile, as one repeat of whole rows for each axis."""

import math
import operator
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.manipulation.repeat import equal_runs, kernel_is_faster, repeat_into, sum_runs
from nbops._array.raw import is_raw, overrides_numpy
from nbops._core import (
    Array,
    Gradients,
    Op,
    Shape,
    Spec,
    Wanted,
    as_array,
    as_integer,
    implements,
    on_first_use,
    portable,
)

# A partly tiled array up to this size is built whole; a larger one in pieces.
_SCRATCH_BYTES = 4_000_000


@implements(np.tile)
@portable("A(...) -> (...)", on_first_use("nbops._array._dask:tile"))
def tile(A: ArrayLike, reps: int | Iterable[int]) -> Array:
    """Lay copies of an array side by side, as `numpy.tile` does.

    Parameters
    ----------
    A
        An array of any dtype.
    reps
        The number of copies along each of the last axes, or along the last one.

    Returns
    -------
    ndarray
        With as many axes as `A` or `reps` has, whichever is more.

    Raises
    ------
    ValueError
        If a count is negative, or the result would be too large.

    Examples
    --------
    >>> tile([1, 2], (2, 2))
    array([[1, 2, 1, 2],
           [1, 2, 1, 2]])
    """
    listed = (reps,) if type(reps) is int or not np.iterable(reps) else reps
    counts = tuple([as_integer(count, "each of reps", minimum=0) for count in listed])
    if overrides_numpy(A):
        _checked_shape(A, counts)
        return np.tile(A, counts)
    x = as_array(A, "A")
    return _tile(x, reps=_padded(counts, x.ndim))


def _padded(lengths: Shape, ndim: int) -> Shape:
    return (1,) * (ndim - len(lengths)) + lengths


def _checked_shape(x: Any, reps: Shape) -> Shape:
    shape = tuple(map(operator.mul, _padded(x.shape, len(reps)), _padded(reps, x.ndim)))
    if math.prod(filter(None, shape)) * x.dtype.itemsize > sys.maxsize:
        raise ValueError(f"reps asks for an array of shape {shape}, which is too large")
    return shape


def _tile_cpu(x: np.ndarray, reps: Shape) -> np.ndarray:
    shape = _checked_shape(x, reps)
    x, size = x.reshape(_padded(x.shape, len(reps))), math.prod(shape)
    if x.nbytes == 0 or size == 0:
        return np.empty(shape, x.dtype)
    if size == x.size:
        return x.copy()
    if not is_raw(x.dtype) or size * x.itemsize <= _SCRATCH_BYTES:
        return _tile_each_axis(x, reps).reshape(shape)
    out = np.empty(shape, x.dtype)
    _tile_into(out, x, reps)
    return out


def _tile_each_axis(x: np.ndarray, reps: Shape, out: np.ndarray | None = None) -> np.ndarray:
    """The last axis goes first, while the array is small, since its rows are the shortest."""
    row = 1
    for axis in reversed(range(len(reps))):
        row, count = row * x.shape[axis], reps[axis]
        if count == 1:
            continue
        rows, row_bytes = x.size // row * count, row * x.itemsize
        shape = (*x.shape[:axis], x.shape[axis] * count, *x.shape[axis + 1 :])
        is_last = out is not None and shape == out.shape
        if is_last or kernel_is_faster(x.dtype, rows, row_bytes):
            tiled = out if out is not None and is_last else np.empty(shape, x.dtype)
            repeat_into(tiled, x, row_bytes, equal_runs(count))
        else:
            tiled = x.reshape(-1, row).repeat(count, axis=0).reshape(shape)
        x, row = tiled, row * count
    return x


def _tile_into(out: np.ndarray, x: np.ndarray, reps: Shape) -> None:
    outermost = next(count for count in reps if count > 1)
    if out.size == x.size * outermost or out.nbytes <= _SCRATCH_BYTES * outermost:
        _tile_each_axis(x, reps, out)
    elif reps[0] > 1:
        first = out[: len(x)]
        _tile_into(first, x, (1, *reps[1:]))
        repeat_into(out[len(x) :], first, first.nbytes, equal_runs(reps[0] - 1))
    elif len(x) > 1:
        for half in (slice(len(x) // 2), slice(len(x) // 2, None)):
            _tile_into(out[half], x[half], reps)
    else:
        _tile_into(out[0], x[0], reps[1:])


def _tile_on_gpu(x: Array, reps: Shape) -> Array:
    _checked_shape(x, reps)
    return np.tile(x, reps)


def _tile_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, reps: Shape) -> Gradients:
    for axis, (count, length) in enumerate(zip(reps, _padded(x.shape, len(reps)))):
        if count != 1:
            before, after = g.shape[:axis], (length, *g.shape[axis + 1 :])
            copies = g.reshape(*before, count, *after)
            g = sum_runs(copies, count, axis=axis, length=1).reshape(before + after)
    return (g.reshape(x.shape),)


_tile = Op(
    "tile",
    _tile_cpu,
    _tile_adjoint,
    lambda x, reps: Spec(_checked_shape(x, reps), x.dtype),
    reads="neither",
    cuda=_tile_on_gpu,
    njit=on_first_use("nbops._array._njit:tile"),
)
