"""Gathers, scatters and selection across the chunks of Dask arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from nbops._core import as_integer
from nbops._dask import (
    as_lazy,
    assemble,
    each_block,
    fold,
    holds_lazy,
    pick,
    same_shape,
    uncut,
    widened,
)
from nbops.indexing import _top_k
from nbops.indexing._gather import _gathered_shape
from nbops.indexing._integers import as_indices

_first = partial(pick, 0)


def as_lazy_indices(indices: Any, name: str) -> da.Array:
    lazy = as_lazy(indices if holds_lazy(indices) else as_indices(indices, name), name)
    as_indices(np.zeros(1, lazy.dtype), name)  # checks the dtype
    return lazy


def scatter_nd(function: Callable[..., Any], indices: Any, updates: Any, shape: Any) -> da.Array:
    """As for segments, the result is one chunk."""
    tuples, x = as_lazy_indices(indices, "indices"), da.asarray(as_lazy(updates, "updates"))
    lengths = shape if np.iterable(shape) else (shape,)
    shape = tuple(as_integer(length, "each length in shape", minimum=0) for length in lengths)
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
    function: Callable[..., Any], work: np.dtype, shape: Any, tuples: np.ndarray, x: np.ndarray
) -> Any:
    return function(tuples, np.asanyarray(x, work), shape)


def gather_nd(function: Callable[..., Any], params: Any, indices: Any, batch_dims: Any = 0) -> da.Array:
    x, tuples = da.asarray(as_lazy(params, "params")), as_lazy_indices(indices, "indices")
    shared = as_integer(batch_dims, "batch_dims", minimum=0)
    _gathered_shape(x.shape, tuples.shape, shared)
    last, of_params = shared + tuples.shape[-1], tuple(range(x.ndim))
    of_tuples = (*range(shared), *range(x.ndim, x.ndim + tuples.ndim - shared))
    x, tuples = uncut("gather_nd", x, range(shared, last)), uncut("gather_nd", tuples, [tuples.ndim - 1])
    gather = partial(function, batch_dims=shared)
    results = each_block("gather_nd", gather, [(x, of_params), (tuples, of_tuples)])
    return assemble(results, _first, of_tuples[:-1] + of_params[last:], x.dtype)


def top_k(
    function: Callable[..., Any], x: Any, k: Any, axis: Any = -1, largest: bool = True
) -> tuple[da.Array, ...]:
    """A state is (values, indices, length): the winners among so many elements, which may be fewer than k."""
    x, k = as_lazy(x, "x"), as_integer(k, "k", minimum=0)
    axis, labels = normalize_axis_index(as_integer(axis, "axis"), x.ndim), tuple(range(x.ndim))
    dtypes = [result.dtype for result in _top_k.top_k(np.empty((0, 0), x.dtype), 0)]
    _check_length(k, x.shape[axis], axis)
    options = (k, axis, bool(largest))
    states = each_block("top_k", partial(_winners, *options), [(x, labels)])
    states = fold(states, (axis,), partial(_merge_winners, *options))
    labels = (*labels[:axis], x.ndim, *labels[axis + 1 :])
    return tuple(
        assemble(states, partial(_of_winners, k, axis, i), labels, dtype, {x.ndim: k})
        for i, dtype in enumerate(dtypes)
    )


def _check_length(k: int, length: int, axis: int) -> None:
    if k > length:
        raise ValueError(f"k is {k}, but x has only {length} elements along axis {axis}")


def _winners(k: int, axis: int, largest: bool, x: np.ndarray) -> tuple[Any, ...]:
    return *_top_k.top_k(x, min(k, x.shape[axis]), axis, largest), x.shape[axis]


def _merge_winners(k: int, axis: int, largest: bool, earlier: Any, later: Any) -> tuple[Any, ...]:
    values, places, _ = _winners(k, axis, largest, np.concatenate((earlier[0], later[0]), axis))
    indices = np.concatenate((earlier[1], later[1] + earlier[2]), axis)
    return values, np.take_along_axis(indices, places, axis), earlier[2] + later[2]


def _of_winners(k: int, axis: int, index: int, state: tuple[Any, ...]) -> Any:
    _check_length(k, state[2], axis)
    return state[index]
