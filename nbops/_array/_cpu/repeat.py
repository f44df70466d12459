"""The loops of repeat and of its adjoint.

`counts` has one count for each of `length` elements, or one for all. Threads share out the result
rather than the input, so a few huge counts do not leave one thread with all the work.
"""

import numpy as np

from nbops._array._cpu.copying import copy_row
from nbops._array._cpu.summation import add_exactly, corrected
from nbops._jit import helper, inline, kernel, simd

#: Counts are added up in blocks of this many: a thread scans half a block, on average, to find its start.
BLOCK = 1024
#: No memory holds more elements than this, and a block of counts below it cannot overflow.
TOO_MANY = 2**52


@kernel
def add_up_counts(start: int, stop: int, counts: np.ndarray, sums: np.ndarray) -> int:
    """Write the sum of each block, and return the sum of all; -1 for a negative or an absurd count."""
    total = 0
    for block in range(start, stop):
        subtotal = bits = 0
        for i in range(block * BLOCK, min(counts.size, (block + 1) * BLOCK)):
            count = simd.load(counts, i, 0)
            subtotal += count
            bits |= count
        sums[block] = subtotal
        total += subtotal
        if not 0 <= bits < TOO_MANY or total >= TOO_MANY:
            return -1
    return total


@helper
def _seek(position: int, counts: np.ndarray, sums: np.ndarray, total: int) -> tuple[int, int, int]:
    """For a row of the result: its source row, the index of that row's count, and the copies still due."""
    lap, position = divmod(position, total)
    if counts.size == 1:
        return lap, 0, total - position
    block = 0
    while block < sums.size - 1 and position >= sums[block]:
        position -= sums[block]
        block += 1
    i = block * BLOCK
    while i < counts.size - 1 and position >= counts[i]:
        position -= counts[i]
        i += 1
    return lap * counts.size + i, i, counts[i] - position


@inline
def _next(i: int, counts: np.ndarray) -> int:
    return i + 1 if i + 1 < counts.size else 0


@kernel
def repeat_words(
    start: int, stop: int, x: np.ndarray, counts: np.ndarray, sums: np.ndarray, total: int, out: np.ndarray
) -> None:
    """Each word is stored as a whole vector, and the next overwrites the surplus: no branch on short runs."""
    like = simd.registers(x, 1)
    width = simd.width(like)
    first, i, count = _seek(start, counts, sums, total)
    at = start
    for source in range(first, x.size):
        copies = simd.splat(simd.load(x, source, x.dtype.type(0)), like)
        if np.uint64(count) <= width and at + width <= stop:
            simd.store(out, at, copies)
            at += count
        else:
            end = at + max(0, min(count, stop - at))
            while at < end and at + width <= stop:
                simd.store(out, at, copies)
                at += width
            if at < end:
                simd.store(out, at, copies, end - at)
            at = end
            if at == stop:
                break
        i = _next(i, counts)
        count = simd.load(counts, i, 0)


@kernel
def repeat_rows(
    start: int, stop: int, x: np.ndarray, counts: np.ndarray, sums: np.ndarray, total: int, out: np.ndarray
) -> None:
    """`x` and `out` are matrices of bytes."""
    size = x.shape[1]
    first, i, count = _seek(start, counts, sums, total)
    at = start
    for source in range(first, len(x)):
        for _ in range(min(count, stop - at)):
            copy_row(out, at * size, stop * size, x, source * size, size)
            at += 1
        if at == stop:
            break
        i = _next(i, counts)
        count = simd.load(counts, i, 0)


@inline
def _sum_vectors(x: np.ndarray, begin: int, end: int, step: int, lanes: int, like: simd.Value) -> simd.Value:
    total, error = simd.load(x, begin, like, min(lanes, end - begin)), like
    if begin + step >= end:
        return total
    for at in range(begin + step, end, step):
        total, error = add_exactly(total, error, simd.load(x, at, like, min(lanes, end - at)))
    return corrected(total, error)


@kernel
def sum_runs(
    start: int, stop: int, x: np.ndarray, counts: np.ndarray, sums: np.ndarray, total: int, out: np.ndarray
) -> None:
    """Row i of the matrix `out` is the sum of the next `counts[i]` rows of the matrix `x`."""
    like = simd.registers(np.float64, 1)
    width, inner = simd.width(like), x.shape[1]
    lap, i = divmod(start, counts.size)
    at = lap * total
    for block in range(i // BLOCK):
        at += sums[block]
    for earlier in range(i - i % BLOCK, i):
        at += counts[earlier]
    for row in range(start, stop):
        end = min(at + simd.load(counts, i, 0), len(x))
        if inner == 1:
            simd.store(out, row, simd.sum_lanes(_sum_vectors(x, at, end, width, width, like)))
        else:
            for c in range(0, inner, width):
                column = _sum_vectors(x, at * inner + c, end * inner, inner, inner - c, like)
                simd.store(out, row * inner + c, column, inner - c)
        at, i = end, _next(i, counts)
