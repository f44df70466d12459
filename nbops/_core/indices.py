"""From what users pass as indices to what the loops take."""

import numpy as np
from numpy.typing import ArrayLike

from nbops._core.dispatch import Array, is_symbol
from nbops._core.inputs import as_array, kernel_input

_INT64, _INT64_MAX = np.dtype(np.int64), np.iinfo(np.int64).max


def as_indices(x: ArrayLike, name: str) -> Array:
    """`x` as an array of integers. An empty list counts as one, though NumPy makes it float."""
    array = as_array(x, name)
    if array.dtype.kind in "iu":
        return array
    if not is_symbol(array) and array.size == 0:
        return np.empty(array.shape, np.int64)
    raise TypeError(f"{name} must hold integers of at most 64 bits, not {array.dtype}")


def greatest_index(indices: np.ndarray) -> int:
    """-1 if none is 0 or more."""
    # argmax starts in a third of the time that max takes, and is as fast on a contiguous array.
    flat = indices.ravel()
    return max(-1, flat.item(flat.argmax())) if flat.size else -1


def index_input(indices: np.ndarray) -> np.ndarray:
    """`indices` as int32 or int64. A uint64 that is too large stays too large, and does not turn negative."""
    if indices.dtype is _INT64:
        return kernel_input(indices)
    if indices.dtype.kind == "u" and indices.itemsize == 8:
        indices = np.minimum(indices, _INT64_MAX)
    return kernel_input(indices, np.int32 if indices.dtype.char in "bBhHi" else np.int64)
