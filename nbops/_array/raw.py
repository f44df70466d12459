"""Arrays of any dtype as rows of bytes, and which arrays are left to NumPy."""

import inspect
from typing import Any

import numpy as np

from nbops._core import ARRAY_TYPES

#: NumPy's own mark of a keyword that was not given; wrappers of its functions pass it on.
UNSET: Any = inspect.signature(np.sum).parameters["keepdims"].default
#: By its size in bytes, the unsigned integer as which an element of any dtype can be copied.
WORDS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
#: The time that one core takes to write a byte of a new array.
NS_PER_BYTE = 0.04


def overrides_numpy(x: object, *others: object) -> bool:
    """Whether `x` gives NumPy's functions a meaning of its own, as a masked array or a matrix does.

    Not if one of the `others` is traced, since NumPy would hand the call straight back.
    """
    kind = type(x)
    if kind is np.ndarray or kind is np.memmap or not hasattr(kind, "__array_function__"):
        return False
    return not any(type(y) in ARRAY_TYPES for y in (x, *others))


def is_raw(dtype: np.dtype) -> bool:
    """Whether copying an element's bytes copies the element, as it does not for an object."""
    return not dtype.hasobject and dtype.itemsize > 0


def byte_rows(x: np.ndarray, row_bytes: int) -> np.ndarray:
    """The memory of a non-empty array in C order, as a matrix of bytes. A view where `x` is contiguous."""
    return np.ascontiguousarray(x).reshape(-1).view(np.uint8).reshape(-1, row_bytes)
