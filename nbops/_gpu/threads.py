"""The vocabulary inside a kernel: which work is this thread's, and how a warp or a block combines values.

Indices are 64-bit. Every thread of the warp, or of the block, must reach a function that combines.
"""

from typing import Any

import numpy as np

from nbops._backend import inline
from nbops._gpu.toolkit import cuda

WARP = 32
_EVERY_LANE = 0xFFFFFFFF
#: Where a broadcast operand keeps its members: (extent, stride) for two runs of axes, then the last stride.
Steps = tuple[int, int, int, int, int]


@inline
def thread() -> Any:
    """This thread's number in its block."""
    return np.int64(cuda.threadIdx.x)


@inline
def first_item() -> Any:
    """With `item_step`, a grid-stride loop: `for i in range(first_item(), count, item_step())`."""
    return np.int64(cuda.blockIdx.x) * np.int64(cuda.blockDim.x) + thread()


@inline
def item_step() -> Any:
    return np.int64(cuda.gridDim.x) * np.int64(cuda.blockDim.x)


@inline
def first_block() -> Any:
    """With `block_step`, a loop in which a whole block takes each item."""
    return np.int64(cuda.blockIdx.x)


@inline
def block_step() -> Any:
    return np.int64(cuda.gridDim.x)


@inline
def locate(steps: Steps, index: Any) -> Any:
    """The operand's member that goes with member `index` of the batch. One run costs no division."""
    if steps[0] == 0:
        return index * steps[4]
    outer = np.int64(np.uint64(index) // np.uint64(steps[0]))
    outermost = np.int64(np.uint64(outer) // np.uint64(steps[2]))
    return (
        (index - outer * steps[0]) * steps[1]
        + (outer - outermost * steps[2]) * steps[3]
        + outermost * steps[4]
    )


@inline
def divided(n: int, divisor: int) -> tuple[Any, Any]:
    """divmod of numbers that are not negative. A divisor of 1 costs nothing."""
    quotient = n if divisor == 1 else np.int64(np.uint64(n) // np.uint64(divisor))
    return quotient, n - quotient * divisor


@inline
def lane() -> int:
    return thread() & (WARP - 1)


@inline
def shuffle(x: Any, source: int) -> Any:
    """Lane `source`'s `x`: a real number or an integer, of 32 or 64 bits."""
    return cuda.shfl_sync(_EVERY_LANE, x, source)


@inline
def add(x: Any, y: Any) -> Any:
    return x + y


@inline
def warp_running_sum(x: Any) -> Any:
    """The sum over this lane and those before it."""
    for level in range(5):
        before = shuffle(x, lane() - (1 << level))
        if lane() >= 1 << level:
            x += before
    return x
