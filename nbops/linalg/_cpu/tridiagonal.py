"""Tridiagonal elimination with partial pivoting, one system to a lane.

The lower, main and upper diagonals and the right side are copied into four regions of a scratch array, where
U and the solution overwrite them. A long system goes through in blocks: the way down keeps only the row at
which each block starts, and the way up eliminates the block again.
"""

from collections.abc import Callable

import numpy as np

from nbops._jit import inline, kernel, simd
from nbops._jit.simd import packs
from nbops._jit.simd.pack_sums import added, zero_like
from nbops._jit.simd.packs import magnitude, muladd, negated, quotient, where
from nbops.linalg._cpu.systems import read_lanes, read_one, start_of, write_lanes, write_one

# The row of look-ahead, and what the last tile spoils after it.
_SPARE_ROWS = 17


def scratch_rows(n: int, block: int) -> int:
    """Four regions, three saved rows for each block, and room to start on a cache line."""
    return 4 * (block + _SPARE_ROWS) + 3 * (n // block + 2) + _SPARE_ROWS


@inline
def _step(row: tuple, below: tuple) -> tuple:
    """Eliminate under the pivot. Gives the row of U, whether it came from `below`, and the row that is left.

    `row` is (diagonal, upper, side), `below` is (lower, diagonal, upper, side), and U's row is
    (-second upper, pivot, -first upper, side).
    """
    (d, u, y), (next_l, next_d, next_u, next_y) = row, below
    size = magnitude(next_l)
    swap = (size > magnitude(d)) | (size != size)
    pivot, side = where(swap, next_l, d), where(swap, next_y, y)
    first, second = negated(where(swap, next_d, u)), where(swap, negated(next_u), 0.0)
    factor = quotient(where(swap, d, next_l), pivot)
    # Not fused: the product's rounding is what makes a matrix like [[1, 2], [3, 6]] exactly singular.
    d = added(muladd(factor, first, negated(zero_like(d))), where(swap, u, next_d))
    u = muladd(factor, second, where(swap, 0.0, next_u))
    y = muladd(factor, negated(side), where(swap, y, next_y))
    return (second, pivot, first, side), swap, (d, u, y)


def _solver(fetch: Callable, read: Callable, write: Callable) -> Callable[..., None]:
    @kernel
    def solve(
        start: int, stop: int, arrays: tuple, steps: tuple, singular: np.ndarray, space: np.ndarray, block: int, pivots: bool
    ) -> None:
        """Solve systems `start` to `stop`, and mark the singular members.

        `arrays` are lower, diag, upper, b and the result, each of shape (members, rows, columns). With
        `pivots`, the result is those, negated where rows were exchanged. `space` has `scratch_rows` rows.
        """
        scratch, (_, n, k) = packs.aligned(space), arrays[4].shape
        zero = zero_like(fetch(scratch, 0))
        width = simd.width(packs.real_part(zero))
        blocks, region = -(-n // block), (block + _SPARE_ROWS) * width
        lower, diagonal, upper, side, saved = 0, region, 2 * region, 3 * region, 4 * region
        operands = (
            (packs.flat(arrays[0]), steps[0], n - 1, np.int64(1)),
            (packs.flat(arrays[1]), steps[1], n, np.int64(1)),
            (packs.flat(arrays[2]), steps[2], n - 1, np.int64(1)),
            (packs.flat(arrays[3]), steps[3], n * k, k),
            (packs.flat(arrays[4]), steps[4], n * k, k),
        )
        for system in range(start, stop, width):
            lanes, x, after = min(width, stop - system), zero, zero
            coming = min(system + width, stop - 1)
            ahead = (start_of(operands[0], coming, k, 0), start_of(operands[1], coming, k, 0), start_of(operands[2], coming, k, 0), start_of(operands[3], coming, k, 0), start_of(operands[4], coming, k, 0))
            for turn in range(blocks if pivots else 2 * blocks - 1):
                index = min(turn, 2 * blocks - 2 - turn)
                first = index * block
                rows = min(block, n - first)
                for a in range(4):
                    # Each step looks one row ahead; past the end, that row is zero.
                    count = min(rows + 1, n - first - (a % 2 == 0))
                    read(scratch, a * region, operands[a], (system, lanes, k, first, count))
                    for i in range(count, rows + 1):
                        packs.store(scratch, a * region + i * width, zero)

                at, apart = (saved + 3 * index * width, width) if index else (diagonal, region)
                row = fetch(scratch, at), fetch(scratch, at + apart), fetch(scratch, at + 2 * apart)
                zeros = magnitude(zero) < 0
                for i in range(0, rows * width, width):
                    j = i + width
                    below = fetch(scratch, lower + i), fetch(scratch, diagonal + j), fetch(scratch, upper + j), fetch(scratch, side + j)
                    done, swap, row = _step(row, below)
                    zeros |= magnitude(done[1]) == 0
                    for a in range(3):
                        packs.store(scratch, a * region + i, done[a])
                    packs.store(scratch, side + i, where(swap, negated(done[1]), done[1]) if pivots else done[3])
                    # This loop waits on divisions, so it has time to fetch the next systems, a line to a row.
                    if width > 1:
                        for a in range(5):
                            simd.prefetch(operands[a][0], ahead[a] + i)
                for a in range(3):
                    packs.store(scratch, saved + (3 * index + 3 + a) * width, row[a])
                for lane in range(lanes if simd.any_lane(zeros) else 0):
                    if simd.lane(zeros, lane):
                        singular[(system + lane) // k] = True

                if not pivots:
                    if turn < blocks - 1:
                        continue
                    for i in range((rows - 1) * width, -1, -width):
                        rest = muladd(fetch(scratch, lower + i), after, fetch(scratch, side + i))
                        rest = muladd(fetch(scratch, upper + i), x, rest)
                        x, after = quotient(rest, fetch(scratch, diagonal + i)), x
                        packs.store(scratch, side + i, x)
                write(scratch, side, operands[4], (system, lanes, k, first, rows))

    return solve


solve_in_lanes = _solver(packs.load, read_lanes, write_lanes)
solve_one_by_one = _solver(packs.element, read_one, write_one)
