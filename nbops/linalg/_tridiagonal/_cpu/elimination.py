"""Tridiagonal elimination with partial pivoting, one system to a lane.

The lower, main and upper diagonals and the right side are copied into four regions of a scratch array, where
U and the solution overwrite them. A long system goes through in blocks: the way down keeps only the row at
which each block starts, and the way up eliminates the block again.
"""

from collections.abc import Callable

import numpy as np

from nbops._backend import inline, kernel, simd
from nbops._backend.simd import packs
from nbops._backend.simd.packs import added, magnitude, muladd, negated, quotient, where, zero_like
from nbops._backend.simd.rolled import rolled
from nbops._families.batched.protocol import NO_FAILURE, Members, borrowed
from nbops.linalg._tridiagonal._cpu.systems import Operand, read_lanes, read_one, write_lanes, write_one

# The row of look-ahead, and what the last tile spoils after it.
_SPARE_ROWS = 17


@inline
def scratch_rows(n: int, block: int) -> int:
    """Four regions, three saved rows for each block, and room to start on a cache line."""
    return 4 * (block + _SPARE_ROWS) + 3 * (n // block + 2) + _SPARE_ROWS


@inline
def eliminate_row(row: tuple, below: tuple) -> tuple:
    """Eliminate under the pivot. Gives the row of U, whether it came from `below`, and the row that is left.

    `row` is (diagonal, upper, side), `below` is (lower, diagonal, upper, side), and U's row is
    (-second upper, pivot, -first upper, side).
    """
    (d, u, y), (next_l, next_d, next_u, next_y) = row, below
    # A row that its diagonal dominates causes no growth. Passed over again and again, it would underflow.
    size, beside = magnitude(next_l), magnitude(u)
    swap = (where(beside < size, beside, size) > magnitude(d)) | (size != size)
    pivot, side = where(swap, next_l, d), where(swap, next_y, y)
    first, second = negated(where(swap, next_d, u)), where(swap, negated(next_u), 0.0)
    factor = quotient(where(swap, d, next_l), pivot)
    # Not fused: the product's rounding is what makes a matrix like [[1, 2], [3, 6]] exactly singular.
    d = added(muladd(factor, first, negated(zero_like(d))), where(swap, u, next_d))
    u = muladd(factor, second, where(swap, 0.0, next_u))
    y = muladd(factor, negated(side), where(swap, y, next_y))
    return (second, pivot, first, side), swap, (d, u, y)


@inline
def _operand(members: Members) -> Operand:
    array, steps = borrowed(members)
    return packs.flat(array), steps, array.shape[1] * array.shape[2], array.shape[2]


def _solver(fetch: Callable, read: Callable, write: Callable) -> Callable[..., int]:
    @inline
    def eliminate(
        scratch: np.ndarray, region: int, rows: int, row: tuple, pivots: bool, ahead: tuple
    ) -> tuple:
        """The way down from `row`. Gives the row after the block, and the lanes that met a zero pivot."""
        width, singular = simd.width(magnitude(row[0])), magnitude(row[0]) < 0
        operands, coming = ahead
        for i in range(0, rows * width, width):
            j = region + i + width
            below = (
                fetch(scratch, i),
                fetch(scratch, j),
                fetch(scratch, region + j),
                fetch(scratch, 2 * region + j),
            )
            (second, pivot, first, side), swap, row = eliminate_row(row, below)
            singular |= magnitude(pivot) == 0
            if pivots:
                side = where(swap, negated(pivot), pivot)
            for a, part in enumerate((second, pivot, first, side)):
                packs.store(scratch, a * region + i, part)
            # This loop waits on divisions, so it has time to fetch the coming systems, a line to a row.
            if width > 1 and coming:
                for a in range(5):
                    array, _, length, _ = operands[a]
                    simd.prefetch(array, min(coming * length + i, len(array)))
        return row, singular

    @inline
    def substitute(scratch: np.ndarray, region: int, rows: int, later: tuple) -> tuple:
        """The way up, from the two unknowns after the block. Gives its own first two."""
        (x, after), width = later, simd.width(magnitude(later[0]))
        for i in range((rows - 1) * width, -1, -width):
            rest = muladd(fetch(scratch, i), after, fetch(scratch, 3 * region + i))
            rest = muladd(fetch(scratch, 2 * region + i), x, rest)
            x, after = quotient(rest, fetch(scratch, region + i)), x
            packs.store(scratch, 3 * region + i, x)
        return x, after

    @kernel
    def solve(
        start: int,
        stop: int,
        space: np.ndarray,
        iwork: np.ndarray,
        settings: tuple[int],
        lower: Members,
        diag: Members,
        upper: Members,
        b: Members,
        x: np.ndarray,
        in_order: np.ndarray,
        marks: np.ndarray,
        pivots: bool,
    ) -> int:
        """Solve systems `start` to `stop`, and mark the singular ones. `space` has `scratch_rows` rows.

        With `pivots`, the result is those, negated where rows were exchanged.
        """
        scratch, (block,), (_, n, k), status = packs.aligned(space), settings, x.shape, NO_FAILURE
        zero = zero_like(fetch(scratch, 0))
        width = simd.width(magnitude(zero))
        blocks, region = -(-n // block), (block + _SPARE_ROWS) * width
        operands = _operand(lower), _operand(diag), _operand(upper), _operand(b), _operand((x, in_order))
        lengths, singular = (n - 1, n, n - 1, n), packs.flat(marks)
        for system in range(start, stop, width):
            lanes, later, failed = min(width, stop - system), (zero, zero), magnitude(zero) < 0
            ahead = operands, system + width if k == blocks == 1 else 0
            for turn in range(blocks if pivots else 2 * blocks - 1):
                index = min(turn, 2 * blocks - 2 - turn)
                first, saved = index * block, 4 * region + 3 * index * width
                rows = min(block, n - first)
                for a in range(4):
                    # Each step looks one row ahead; past the end, that row is zero.
                    count = min(rows + 1, lengths[a] - first)
                    read(scratch, a * region, operands[a], (system, lanes, k, first, count))
                    for i in range(count, rows + 1):
                        packs.store(scratch, a * region + i * width, zero)

                at, apart = (saved, width) if index else (region, region)
                row = fetch(scratch, at), fetch(scratch, at + apart), fetch(scratch, at + 2 * apart)
                row, zeros = eliminate(scratch, region, rows, row, pivots, ahead)
                for a in range(3):
                    packs.store(scratch, saved + (3 + a) * width, row[a])
                failed |= zeros

                if not pivots and turn >= blocks - 1:
                    later = substitute(scratch, region, rows, later)
                if pivots or turn >= blocks - 1:
                    write(scratch, 3 * region, operands[4], (system, lanes, k, first, rows))
            for lane in rolled(0, lanes):
                singular[system + lane] = simd.lane(failed, lane)
                if singular[system + lane] and status == NO_FAILURE:
                    status = (system + lane) // k
        return status

    return solve


solve_in_lanes = _solver(packs.load, read_lanes, write_lanes)
solve_one_by_one = _solver(packs.element, read_one, write_one)
