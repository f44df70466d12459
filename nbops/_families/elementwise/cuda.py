"""The elementwise family on a GPU: a thread for each element, which runs the op's formula."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._backend import inline, on_scalars
from nbops._core import OPS
from nbops._gpu.array import DeviceArray
from nbops._gpu.kernels import Kernel, kernel, kernel_factory
from nbops._gpu.memory import empty, members
from nbops._gpu.threads import first_item, item_step, locate

# In place of an operand's first extent: it is a number, and comes with the launch.
_CONSTANT = (-1, 0, 1, 0, 0)


def run(name: str, *inputs: Any) -> Any:
    """The op of this name, on device arrays, host arrays and numbers."""
    specs = OPS[name].result(*inputs)  # type: ignore[misc]
    several = type(specs) is tuple
    shape, dtype = specs[0] if several else specs
    # As on the CPU, float16 is worked out in float64.
    work = np.float32 if dtype == np.float32 else np.float64
    outputs = tuple(empty(math.prod(shape), work) for _ in range(len(specs) if several else 1))
    if outputs[0].size:
        operands = tuple(_operand(x, shape, outputs[0]) for x in inputs)
        _map(name, work, len(inputs)).over(outputs[0].size, operands, outputs)
    results = tuple(y.reshape(shape).astype(dtype, copy=False) for y in outputs)
    return results if several else results[0]


def _operand(x: Any, shape: tuple[int, ...], like: DeviceArray) -> tuple[Any, ...]:
    if type(x) is not DeviceArray and np.size(x) == 1:
        return like, _CONSTANT, float(np.asarray(x).item())
    return *members(x, 0, shape, like.dtype), 0.0


@functools.cache
def _reader(count: int) -> Callable[..., tuple[Any, ...]]:
    """Numba builds a tuple only from pieces whose number it knows."""
    last = count - 1
    before = _reader(last) if last else inline(lambda operands, i: ())

    @inline
    def read(operands: Any, i: int) -> tuple[Any, ...]:
        array, steps, constant = operands[last]
        return before(operands, i) + (constant if steps[0] < 0 else array[locate(steps, i)],)

    return read


@kernel_factory
def _map(name: str, dtype: type, count: int) -> Kernel:
    read, scalar = _reader(count), on_scalars(OPS[name].kernel, dtype)

    @kernel()
    def map_elements(operands: Any, outputs: Any) -> None:
        # `range` would divide to count its turns, which costs as much as a cheap formula.
        i = first_item()
        while i < outputs[0].size:
            results = scalar(read(operands, i))
            for j in range(len(outputs)):
                outputs[j][i] = results[j]
            i += item_step()

    return map_elements
