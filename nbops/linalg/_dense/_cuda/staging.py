"""Between a batch in global memory and a block's shared memory, in which each member has a padded slot.

Neighbouring threads move neighbouring elements. An index into shared memory is cast to uint32, which has
LLVM compute it in 32 bits, and spares Numba's test for a negative one.
"""

import math
from typing import Any

import numpy as np

from nbops._backend import inline
from nbops._gpu.threads import Steps, cuda, locate, thread

#: Where matrices lie in shared memory: the steps of a member and of a row.
Slots = tuple[int, int]
#: Matrices in global memory: their elements along one axis, and the numbers of rows and of columns.
Batch = tuple[Any, int, int]
_MAGIC_BITS = 31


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
def _place(e: int, slots: Slots, divisors: Any) -> tuple[Any, Any, Any]:
    """Element `e` of a block's members: which of them, and its places in that member and in shared memory."""
    member, offset = _divided(e, divisors[0])
    i, j = _divided(offset, divisors[1])
    return member, offset, np.uint32(member * slots[0] + i * slots[1] + j)


@inline
def _fetched(e: int, slots: Slots, divisors: Any, elements: Any, steps: Steps, first: int) -> Any:
    member, offset, place = _place(e, slots, divisors)
    return elements[np.uint64(locate(steps, first + member) * divisors[0][0] + offset)], place


@inline
def read(work: Any, slots: Slots, source: Batch, steps: Steps, first: int, count: int) -> bool:
    """So many members from `first` on. Gives whether all that this thread moved is finite."""
    (elements, m, n), threads = source, np.int64(cuda.blockDim.x)
    e, last, divisors, is_finite = thread(), count * m * n - 1, (_divisor(m * n), _divisor(n)), True
    while e <= last:
        # Four loads are under way before the first is waited for.
        for x, place in (
            _fetched(e, slots, divisors, elements, steps, first),
            _fetched(min(e + threads, last), slots, divisors, elements, steps, first),
            _fetched(min(e + 2 * threads, last), slots, divisors, elements, steps, first),
            _fetched(min(e + 3 * threads, last), slots, divisors, elements, steps, first),
        ):
            work[place] = x
            is_finite &= (abs(x.real) < math.inf) & (abs(x.imag) < math.inf)
        e += 4 * threads
    return is_finite


@inline
def write(work: Any, slots: Slots, target: Batch, first: int, count: int) -> None:
    elements, m, n = target
    e, divisors = thread(), (_divisor(m * n), _divisor(n))
    while e < count * m * n:
        elements[np.uint64(first * m * n + e)] = work[_place(e, slots, divisors)[2]]
        e += np.int64(cuda.blockDim.x)
