"""Arrays of any dtype as rows of bytes, and which arrays are left to NumPy."""

from typing import Any

import numpy as np

from nbops._core import ARRAY_TYPES

WORDS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
#: The time that one core takes to write a byte of a new array.
NS_PER_BYTE = 0.04


def is_foreign(x: Any) -> bool:
    """Whether `x` gives NumPy's functions a meaning of its own, as a masked array or a matrix does."""
    kind = type(x)
    return (
        kind is not np.ndarray
        and kind not in ARRAY_TYPES
        and kind is not np.memmap
        and hasattr(kind, "__array_function__")
    )


def is_raw(dtype: np.dtype) -> bool:
    """Whether copying an element's bytes copies the element, as it does not for an object."""
    return not dtype.hasobject and dtype.itemsize > 0


def byte_rows(x: np.ndarray, row_bytes: int) -> np.ndarray:
    """The memory of a non-empty array in C order, as a matrix of bytes. A view where `x` is contiguous."""
    return np.ascontiguousarray(x).reshape(-1).view(np.uint8).reshape(-1, row_bytes)
