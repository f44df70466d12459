"""Indices as kernels take them."""

from typing import Any

import numpy as np

from nbops._gpu import DeviceArray, dense


def index_input(indices: Any) -> DeviceArray:
    """`indices` as int32 or int64. A uint64 that is too large stays too large, and does not turn negative."""
    if indices.dtype.kind == "u" and indices.itemsize == 8:
        indices = np.minimum(indices, np.uint64(2**63 - 1))
    return dense(indices, np.int32 if indices.dtype.char in "bBhHi" else np.int64)
