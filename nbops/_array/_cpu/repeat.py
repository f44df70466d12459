"""The loops of repeat and of its adjoint.

`counts` has one count for each of `length` elements, or one for all. Threads share out the result
rather than the input, so a few huge counts do not leave one thread with all the work.
"""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from nbops._array._cpu.copying import copy_bytes
from nbops._backend import helper, inline, kernel, simd
from nbops._backend.simd.summation import add_exactly, corrected

#: A C-ordered matrix with a row for each element along the repeated axis.
Rows = np.ndarray
Counts = NDArray[np.int64]

#: Counts are added up in blocks of this many: a thread scans half a block, on average, to find its start.
BLOCK = 1024
#: No memory holds more elements than this, and a block of counts below it cannot overflow.
TOO_MANY = 2**52
_ROW_VECTOR = 32
# A longer run repays calls into the C library, which aligns its stores; a pattern that it copies stays in L1.
_LONGEST_INLINE_BYTES = 1024
_PATTERN_BYTES = 8192


@kernel
def add_up_counts(start: int, stop: int, counts: Counts, sums: Counts) -> int:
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
def _seek(position: int, counts: Counts, sums: Counts, total: int) -> tuple[int, int, int]:
    """For a row of the result: its source row, the index of that row's count, and the copies still due."""
    cycle, position = divmod(position, total)
    if counts.size == 1:
        return cycle, 0, total - position
    block = 0
    while block < sums.size - 1 and position >= sums[block]:
        position -= sums[block]
        block += 1
    i = block * BLOCK
    while i < counts.size - 1 and position >= counts[i]:
        position -= counts[i]
        i += 1
    return cycle * counts.size + i, i, counts[i] - position


@inline
def _next(i: int, counts: Counts) -> int:
    return i + 1 if i + 1 < counts.size else 0


@helper
def _fill(out: np.ndarray, at: int, end: int, word: simd.Value) -> None:
    """A long run, or the last of a chunk. Stores that straddle two cache lines would cost twice as much."""
    copies = simd.splat(word, simd.registers(out, 1))
    width = simd.width(copies)
    if end - at >= width:
        simd.store(out, at, copies)
        simd.store(out, end - width, copies)
        skew = (np.int64(out.ctypes.data) // out.itemsize + at) % width
        for i in range(at + width - skew, end - width, width):
            simd.store(out, i, copies)
    else:
        simd.store(out, at, copies, end - at)


@functools.cache
def repeat_words(width: int) -> Callable[..., None]:
    """The loop that stores each word as `width` copies, of which the next word overwrites the surplus.

    So runs of up to that length take no branch that depends on their length.
    """

    @kernel
    def loop(start: int, stop: int, x: Rows, counts: Counts, sums: Counts, total: int, out: Rows) -> None:
        like, word = simd.zeros(x, width), x.dtype.type(0)
        source, i, count = _seek(start, counts, sums, total)
        at, step = start, int(counts.size > 1)
        while at < stop and source < x.size:
            end = at + max(0, min(count, stop - at))
            _fill(out, at, end, simd.load(x, source, word))
            at, source, i = end, source + 1, _next(i, counts)
            while source < x.size:
                # As many words as surely fit, before the counts wrap around.
                safe = min((stop - at) // width, x.size - source, counts.size - i if step else x.size)
                if safe <= 0:
                    break
                done = 0
                while done < safe:
                    count = simd.load(counts, i + done * step, 0)
                    if np.uint64(count) > width:
                        break
                    simd.store(out, at, simd.splat(simd.load(x, source + done, word), like))
                    at, done = at + count, done + 1
                source, i = source + done, i + done * step
                i = 0 if i == counts.size else i
                if done < safe:
                    break
            count = simd.load(counts, i, 0)

    return loop


@helper
def _fill_rows(out: np.ndarray, at: int, end: int, x: np.ndarray, source: int, size: int) -> None:
    """A long run of rows: the copies double until they are worth a call of memcpy."""
    copy_bytes(out, at, x, source, size)
    filled = ready = size
    while filled < end - at:
        copy_bytes(out, at + filled, out, at, min(ready, end - at - filled))
        filled += ready
        ready = filled if ready < _PATTERN_BYTES else ready


@kernel
def repeat_rows(start: int, stop: int, x: Rows, counts: Counts, sums: Counts, total: int, out: Rows) -> None:
    """`x` and `out` are matrices of bytes. Short rows go in whole vectors, which spill into the next row."""
    like, size = simd.zeros(np.uint8, _ROW_VECTOR), x.shape[1]
    first, i, count = _seek(start, counts, sums, total)
    at, limit = start * size, stop * size
    most, last = _LONGEST_INLINE_BYTES // size, x.size - size - _ROW_VECTOR
    for source in range(first * size, x.size, size):
        if np.uint64(count) <= most and at + _LONGEST_INLINE_BYTES + _ROW_VECTOR <= limit and source <= last:
            if size <= _ROW_VECTOR:
                row = simd.load(x, source, like)
                # Always store two copies: the commonest counts then take no branch.
                simd.store(out, at, row)
                simd.store(out, at + size, row)
                for copy in range(2, count):
                    simd.store(out, at + copy * size, row)
            else:
                for to in range(at, at + count * size, size):
                    offset = 0
                    while offset < size:
                        simd.store(out, to + offset, simd.load(x, source + offset, like))
                        offset += _ROW_VECTOR
            at += count * size
        elif count > 0:
            end = min(at + min(count, stop) * size, limit)
            _fill_rows(out, at, end, x, source, size)
            at = end
            if at == limit:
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
def sum_runs(start: int, stop: int, x: Rows, counts: Counts, sums: Counts, total: int, out: Rows) -> None:
    """Row i of the matrix `out` is the sum of the next `counts[i]` rows of the matrix `x`."""
    like = simd.registers(np.float64, 1)
    width, inner = simd.width(like), x.shape[1]
    cycle, i = divmod(start, counts.size)
    at = cycle * total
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
