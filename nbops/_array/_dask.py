"""Repetition and the matrix product across the chunks of Dask arrays."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from nbops._array.manipulation.repeat import _as_counts, check_counts
from nbops._core import as_integer
from nbops._dask import advice, as_lazy, assemble, each_block, holds_lazy, pick, same_shape


def repeat(function: Callable[..., Any], a: Any, repeats: Any, axis: int | None = None) -> da.Array:
    """With counts in a Dask array, the result's length is unknown, as after a boolean index."""
    x = da.asarray(as_lazy(a, "a"))
    if axis is None and x.ndim > 1 and math.isnan(x.size):
        raise ValueError(f"repeat with no axis cannot flatten the shape {x.shape}{advice(x.shape)}")
    x = x.ravel() if axis is None or not x.ndim else x
    axis, labels = normalize_axis_index(operator.index(axis or 0), x.ndim), tuple(range(x.ndim))
    lengths: list[Any]
    if holds_lazy(repeats):
        counts = as_lazy(repeats, "repeats")
        if counts.dtype.kind not in "biu":
            raise TypeError(f"repeats must hold integers, not {counts.dtype}")
        if counts.shape not in ((), (1,)) and not same_shape(counts.shape, x.shape[axis : axis + 1]):
            raise ValueError(f"repeats has shape {counts.shape}, but the axis has {x.shape[axis]} elements")
    else:
        given = np.asarray(_as_counts(repeats))
        check_counts(given, given.size if math.isnan(x.shape[axis]) else x.shape[axis])
        counts = as_lazy(given, "repeats")
    operands = [(x, labels), (counts, (axis,) * counts.ndim)]
    results = each_block("repeat", partial(function, axis=axis), operands)
    before = results.grid.chunks[axis]
    if holds_lazy(repeats):
        lengths = [np.nan] * len(before)
    elif given.size == 1:
        lengths = [length * int(given.item()) for length in before]
    else:
        lengths = [int(part.sum()) for part in np.split(given, np.cumsum(before)[:-1])]
    out = assemble(results, partial(pick, 0), labels, x.dtype)
    chunks = (*out.chunks[:axis], tuple(lengths), *out.chunks[axis + 1 :])
    return da.Array(out.dask, out.name, chunks, dtype=out.dtype)


def tile(function: Callable[..., Any], A: Any, reps: Any) -> da.Array:
    listed = reps if np.iterable(reps) else (reps,)
    return da.tile(as_lazy(A, "A"), [as_integer(count, "each of reps", minimum=0) for count in listed])


def matmul(function: Callable[..., Any], x1: Any, x2: Any, args: Any = (), kwargs: Any = None) -> Any:
    """Dask's own product sums over an inner axis that has several chunks."""
    if args or kwargs:
        raise TypeError(f"matmul takes no options with Dask arrays, but has {args or kwargs}")
    a, b = da.asarray(as_lazy(x1, "x1")), da.asarray(as_lazy(x2, "x2"))
    inner = -min(b.ndim, 2)
    if not a.ndim or not b.ndim or not same_shape(a.shape[-1], b.shape[inner]):
        raise ValueError(
            f"matmul cannot multiply the shapes {a.shape} and {b.shape}{advice(a.shape, b.shape)}"
        )
    if a.numblocks[-1] > 1 or b.numblocks[inner] > 1:
        return da.matmul(a, b).astype(np.result_type(a.dtype, b.dtype))  # its sum widens integers
    return NotImplemented
