"""Between a batch in global memory and a block's shared memory, in which each member has a padded slot.

Neighbouring threads move neighbouring elements. An index into shared memory is cast to uint32, which has
LLVM compute it in 32 bits, and spares Numba's test for a negative one.
"""

import math
from typing import Any

import numpy as np

from nbops._backend import inline
from nbops._gpu.threads import Steps, cuda, locate, thread

#: What a block may declare on every GPU.
SHARED_BYTES = 48 * 1024
#: Where matrices lie in shared memory: the first one's start, and the steps of a member and of a row.
Slots = tuple[int, int, int]
#: A part of a batch: the first member, how many there are, the first column, and how many of those.
Window = tuple[int, int, int, int]
#: Matrices in global memory: their elements along one axis, and the numbers of rows and of columns.
Batch = tuple[Any, int, int]
_MAGIC_BITS = 31


def as_batch(x: Any) -> Batch:
    return x.ravel(), *x.shape[-2:]


@inline
def report(status: Any, value: int) -> None:
    """Lower the status. Most members of a batch that fails throughout then need no atomic."""
    if value < status[0]:
        cuda.atomic.min(status, 0, value)


@inline
def _divisor(d: int) -> tuple[int, Any]:
    return d, np.uint32(np.uint32(1 << _MAGIC_BITS) // np.uint32(d) + 1)


@inline
def _divided(x: int, divisor: tuple[int, Any]) -> tuple[Any, Any]:
    """`divmod` by a multiplication, which is exact while x times the divisor is under 2³¹."""
    whole = np.int64(np.uint32(x)) * np.int64(divisor[1]) >> _MAGIC_BITS
    return whole, x - whole * divisor[0]


@inline
def _place(e: int, slots: Slots, divisors: Any, width: int) -> tuple[Any, Any, Any]:
    """Element `e` of a window: its member, and its places in that member and in shared memory."""
    member, rest = _divided(e, divisors[0])
    i, j = _divided(rest, divisors[1])
    return member, i * width + j, np.uint32(slots[0] + member * slots[1] + i * slots[2] + j)


@inline
def _fetched(e: int, slots: Slots, divisors: Any, source: Batch, steps: Steps, window: Window) -> Any:
    elements, rows, width = source
    member, offset, place = _place(e, slots, divisors, width)
    return elements[np.uint64(locate(steps, window[0] + member) * rows * width + window[2] + offset)], place


@inline
def read(work: Any, slots: Slots, source: Batch, steps: Steps, window: Window) -> bool:
    """Gives whether all that this thread moved is finite."""
    size, threads = source[1] * window[3], np.int64(cuda.blockDim.x)
    e, last, divisors, is_finite = thread(), window[1] * size - 1, (_divisor(size), _divisor(window[3])), True
    while e <= last:
        # Four loads are under way before the first is waited for.
        for x, place in (
            _fetched(e, slots, divisors, source, steps, window),
            _fetched(min(e + threads, last), slots, divisors, source, steps, window),
            _fetched(min(e + 2 * threads, last), slots, divisors, source, steps, window),
            _fetched(min(e + 3 * threads, last), slots, divisors, source, steps, window),
        ):
            work[place] = x
            is_finite &= (abs(x.real) < math.inf) & (abs(x.imag) < math.inf)
        e += 4 * threads
    return is_finite


@inline
def write(work: Any, slots: Slots, target: Batch, window: Window) -> None:
    (elements, rows, width), (first, count, left, columns) = target, window
    e, divisors = thread(), (_divisor(rows * columns), _divisor(columns))
    while e < count * rows * columns:
        member, offset, place = _place(e, slots, divisors, width)
        elements[np.uint64((first + member) * rows * width + left + offset)] = work[place]
        e += np.int64(cuda.blockDim.x)
