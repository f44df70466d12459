"""The checked cast on a GPU, in one pass."""

from typing import Any

import numpy as np

from nbops._gpu import DeviceArray, dense, empty, full, kernel
from nbops._gpu.threads import cuda, first_item, item_step


def cast_checked(x: DeviceArray, dtype: np.dtype, bounds: np.ndarray) -> tuple[DeviceArray, int | None]:
    """The cast, and the flat index of the first element that changes or is out of `bounds`."""
    out, first = empty(x.shape, dtype), full(1, x.size, np.int64)
    target = out.reshape(-1).view(np.uint8) if dtype.kind == "b" else out.reshape(-1)
    _cast.over(x.size, dense(x).reshape(-1), *bounds, dtype.kind == "f", target, first)
    index = first.item()
    return out, index if index < x.size else None


@kernel()
def _cast(x: Any, low: Any, high: Any, keeps_nan: bool, out: Any, first: Any) -> None:
    for i in range(first_item(), x.size, item_step()):
        value = x[i]
        is_exact = keeps_nan and value != value
        if is_exact or low <= value <= high:
            out[i] = cast = out.dtype.type(value)
            is_exact |= x.dtype.type(cast) == value
        if not is_exact:
            if i < first[0]:
                cuda.atomic.min(first, 0, i)
            return
