"""Gathers, scatters and selection across the chunks of Dask arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from nbops._core import Array, Shape, as_axis, as_integer, as_shape
from nbops._dask import (
    as_lazy,
    as_lazy_indices,
    assemble,
    each_block,
    fold,
    pick,
    same_shape,
    uncut,
    widened,
)
from nbops.indexing import _top_k
from nbops.indexing._gather import _gathered_shape

#: The values and indices of the best k among some elements, or of all if there are fewer; and their number.
Candidates = tuple[Array, Array, int]

_first = partial(pick, 0)


def scatter_nd(function: Callable[..., Array], indices: Any, updates: Any, shape: Shape | int) -> da.Array:
    """As for segments, the result is one chunk."""
    tuples, x = as_lazy_indices(indices, "indices"), da.asarray(as_lazy(updates, "updates"))
    shape = as_shape(shape, "shape")
    dtype = function(np.empty((0, 1), np.intp), np.empty(0, x.dtype), 1).dtype
    needed, rows = _gathered_shape(shape, tuples.shape, 0), tuple(range(tuples.ndim - 1))
    missing = len(needed) - x.ndim
    if missing < 0 or not all(n == 1 or same_shape(n, m) for n, m in zip(x.shape, needed[missing:])):
        raise ValueError(f"updates has shape {x.shape}, but these indices need {needed}")
    x = uncut("scatter_nd", x, range(max(len(rows) - missing, 0), x.ndim))
    tuples, free = uncut("scatter_nd", tuples, [len(rows)]), len(needed)
    operands = [(tuples, (*rows, free)), (x, tuple(range(missing, free)))]
    tables = each_block("scatter_nd", partial(_scattered, function, widened(dtype), shape), operands)
    new_axes = dict(enumerate(shape, free + 1))
    return assemble(fold(tables, rows, np.add), _first, tuple(new_axes), dtype, new_axes)


def _scattered(
    function: Callable[..., Array], work: np.dtype, shape: Shape, tuples: np.ndarray, x: np.ndarray
) -> Array:
    return function(tuples, np.asanyarray(x, work), shape)


def gather_nd(function: Callable[..., Array], params: Any, indices: Any, batch_dims: int = 0) -> da.Array:
    x, tuples = da.asarray(as_lazy(params, "params")), as_lazy_indices(indices, "indices")
    shared = as_integer(batch_dims, "batch_dims", minimum=0)
    _gathered_shape(x.shape, tuples.shape, shared)
    last, of_params = shared + tuples.shape[-1], tuple(range(x.ndim))
    of_tuples = (*range(shared), *range(x.ndim, x.ndim + tuples.ndim - shared))
    x, tuples = uncut("gather_nd", x, range(shared, last)), uncut("gather_nd", tuples, [tuples.ndim - 1])
    gather = partial(function, batch_dims=shared)
    results = each_block("gather_nd", gather, [(x, of_params), (tuples, of_tuples)])
    return assemble(results, _first, of_tuples[:-1] + of_params[last:], x.dtype)


def top_k(function: object, x: Any, k: int, axis: int = -1, largest: bool = True) -> tuple[da.Array, ...]:
    x, k = as_lazy(x, "x"), as_integer(k, "k", minimum=0)
    axis, labels = as_axis(axis, x.ndim), tuple(range(x.ndim))
    dtypes = [result.dtype for result in _top_k.top_k(np.empty((0, 0), x.dtype), 0)]
    _top_k.check_k(k, x.shape[axis], axis)
    options = (k, axis, bool(largest))
    states = each_block("top_k", partial(_candidates, *options), [(x, labels)])
    states = fold(states, (axis,), partial(_merge, *options))
    labels = (*labels[:axis], x.ndim, *labels[axis + 1 :])
    return tuple(
        assemble(states, partial(_finish, k, axis, i), labels, dtype, {x.ndim: k})
        for i, dtype in enumerate(dtypes)
    )


def _candidates(k: int, axis: int, largest: bool, x: np.ndarray) -> Candidates:
    return *_top_k.top_k(x, min(k, x.shape[axis]), axis, largest), x.shape[axis]


def _merge(k: int, axis: int, largest: bool, earlier: Candidates, later: Candidates) -> Candidates:
    values, places, _ = _candidates(k, axis, largest, np.concatenate((earlier[0], later[0]), axis))
    indices = np.concatenate((earlier[1], later[1] + earlier[2]), axis)
    return values, np.take_along_axis(indices, places, axis), earlier[2] + later[2]


def _finish(k: int, axis: int, index: int, state: Candidates) -> Array:
    _top_k.check_k(k, state[2], axis)
    return state[:2][index]
