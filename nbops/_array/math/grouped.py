"""Sums over groups of elements: by bin, and between indices."""

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.indexing.subscript import added_at
from nbops._array.protocols import DType
from nbops._core import Array, all_members, as_array, as_integer, implements


def _as_indices(x: ArrayLike, name: str) -> Array:
    x = as_array(x, name)
    if x.size and x.dtype.kind not in "iub":
        raise TypeError(f"{name} must hold integers, not {x.dtype}")
    if x.ndim != 1:
        raise ValueError(f"{name} must have one axis, not the shape {x.shape}")
    return x.astype(np.intp, copy=False)


@implements(np.bincount)
def bincount(x: ArrayLike, /, weights: ArrayLike | None = None, minlength: int = 0) -> Array:
    x, length = _as_indices(x, "x"), as_integer(minlength, "minlength", minimum=0)
    if weights is None:
        terms = np.ones_like(x)
    else:
        terms = as_array(weights, "weights").astype(float, casting="safe", copy=False)
    if terms.shape != x.shape:
        raise ValueError(f"weights must have the shape of x, {x.shape}, not {terms.shape}")
    if (x < 0).any():
        raise ValueError(f"x must not be negative, but holds {x.min()}")
    return added_at(terms, index=(x,), shape=(int(x.max()) + 1 if (x >= length).any() else length,))


@implements(np.add.reduceat)
def add_reduceat(array: ArrayLike, indices: ArrayLike, axis: int = 0, dtype: DType = None) -> Array:
    """Each range is a few nodes of a binary tree of sums. So ranges may overlap at no cost in memory, and
    nothing cancels, as it would in a difference of running sums."""
    a, starts = as_array(array, "array"), _as_indices(indices, "indices")
    dtype = np.add.reduceat(np.zeros((1,) * a.ndim, a.dtype), [0], axis, dtype).dtype
    nodes = np.moveaxis(a, axis := axis or 0, -1).astype(dtype, copy=False)
    if (is_outside := (starts < 0) | (starts >= a.shape[axis])).any():
        raise IndexError(f"index {starts[is_outside][0]} is out of bounds for the length {a.shape[axis]}")
    # A range has its first element even if the next one starts earlier.
    total, low, high = nodes[..., starts], starts + 1, np.append(starts, a.shape[axis])[1:]
    zero = np.zeros((), total.dtype)
    while all_members(is_open := low < high).any():
        for end, node in ((low, low), (high, high - 1)):
            is_odd = is_open & (end & 1 == 1)
            total = total + np.where(is_odd, nodes[..., np.where(is_odd, node, 0)], zero)
        with np.errstate(all="ignore"):  # a node need not lie in any range
            nodes, low, high = nodes[..., :-1:2] + nodes[..., 1::2], (low + 1) >> 1, high >> 1
    return np.moveaxis(total, -1, axis)
