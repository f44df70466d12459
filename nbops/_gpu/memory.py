"""Arrays for kernels. These act on the current device, which is the operands' while an op runs."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbops._core import Shape, unrepeated
from nbops._core.batch import member_steps
from nbops._gpu.array import DeviceArray, upload
from nbops._gpu.threads import Steps
from nbops._gpu.toolkit import xp

#: The steps of an operand that has every member of the batch.
IN_ORDER: Steps = (0, 0, 1, 0, 1)
_MOST_BYTES = 2**62


def empty(shape: Shape | int, dtype: DTypeLike) -> DeviceArray:
    shape = (shape,) if isinstance(shape, int) else shape
    # CuPy's own product may wrap around.
    if math.prod(filter(None, shape)) * np.dtype(dtype).itemsize >= _MOST_BYTES:
        raise ValueError(f"an array of shape {shape} is too large")
    return DeviceArray(xp.empty(shape, dtype))


def full(shape: Shape | int, value: Any, dtype: DTypeLike) -> DeviceArray:
    out = empty(shape, dtype)
    out.data.fill(value)
    return out


def arange(count: int, dtype: DTypeLike = np.int64) -> DeviceArray:
    return DeviceArray(xp.arange(count, dtype=dtype))


def on_device(x: Any) -> DeviceArray:
    return x if type(x) is DeviceArray else DeviceArray(upload(np.asarray(x)))


def dense(x: Any, dtype: DTypeLike | None = None) -> DeviceArray:
    """A host or device array as kernels take it: on the device, in C order. It may be `x` itself."""
    x = on_device(x)
    return x.astype(x.dtype if dtype is None else dtype, "C", copy=False)


def index_input(indices: Any) -> DeviceArray:
    """`indices` as int32 or int64. A uint64 that is too large stays too large, and does not turn negative."""
    if indices.dtype.kind == "u" and indices.itemsize == 8:
        indices = np.minimum(indices, np.uint64(2**63 - 1))
    return dense(indices, np.int32 if indices.dtype.char in "bBhHi" else np.int64)


def members(x: Any, core_ndim: int, batch: Shape, dtype: DTypeLike) -> tuple[DeviceArray, Steps]:
    """The distinct members of `x` along one leading axis, and the steps by which `locate` finds them."""
    axes = x.ndim - core_ndim
    x = unrepeated(x, axes)
    *inner, (_, last) = runs = member_steps(x.shape[:axes], batch).tolist()
    if len(runs) > 3:
        # Axes that are broadcast and not, by turns, more often than the steps can say.
        x, axes, inner, last = np.broadcast_to(on_device(x), batch + x.shape[axes:]), len(batch), [], 1
    steps = (*(inner[0] if inner else (0, 0)), *(inner[1] if len(inner) > 1 else (1, 0)), last)
    return dense(x, dtype).reshape(math.prod(x.shape[:axes]), *x.shape[axes:]), steps
