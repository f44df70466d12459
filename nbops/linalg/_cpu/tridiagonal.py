"""Tridiagonal elimination with partial pivoting, one system to a lane.

A system is one column of one member's right side. Its four vectors are copied into a scratch array in
which row i holds element i of every lane. A long system goes through in blocks: the way down keeps only
the row at which each block starts, and the way up eliminates the block again.
"""

from collections.abc import Callable

import numpy as np

from nbops._jit import helper, inline, kernel, locate, simd
from nbops._jit.simd import packs, tiles
from nbops._jit.simd.pack_sums import added

#: Where some lanes lie in an array: (the start of each, how many count, the step from row to row).
Source = tuple[np.ndarray, int, int]
# The row of look-ahead, and what the last tile writes past it.
_SPARE_ROWS = 17


def scratch_rows(n: int, block: int) -> int:
    """Four regions, three saved rows for each block, and room to start on a cache line."""
    return 4 * (block + _SPARE_ROWS) + 3 * (n // block + 2) + _SPARE_ROWS


@inline
def _spacing(starts: np.ndarray, lanes: int) -> int:
    """The step from each lane's start to the next, or -1 if there is no one such step."""
    step = starts[min(1, lanes - 1)] - starts[0]
    for lane in range(2, lanes):
        step = step if starts[lane] - starts[lane - 1] == step else -1
    return step


@helper
def _read_lanes(
    scratch: np.ndarray, at: int, array: np.ndarray, source: Source, first: int, rows: int
) -> None:
    starts, lanes, stride = source
    width, step, start = packs.pack_width(array), _spacing(starts, lanes), starts[0] + first * stride
    if stride == 1 and step >= 0:
        for i in range(0, rows, width):
            tile = tiles.load(tiles.square(array), array, start + i, step, lanes, rows - i)
            tiles.store(tiles.transposed(tile), scratch, at + i * width, width, width)
    elif step == 1:
        for i in range(rows):
            packs.store(scratch, at + i * width, packs.load(array, start + i * stride, lanes))
    else:
        for lane in range(width):
            start = starts[lane] + first * stride
            for i in range(rows):
                packs.store(scratch, at + i * width + lane, packs.element(array, start + i * stride))


@helper
def _write_lanes(
    scratch: np.ndarray, at: int, array: np.ndarray, source: Source, first: int, rows: int
) -> None:
    starts, lanes, stride = source
    width, step, start = packs.pack_width(array), _spacing(starts, lanes), starts[0] + first * stride
    if stride == 1:
        for i in range(0, rows, width):
            tile = tiles.load(tiles.square(array), scratch, at + i * width, width, width)
            tiles.store(tiles.transposed(tile), array, start + i, step, lanes, rows - i)
    elif step == 1:
        for i in range(rows):
            packs.store(array, start + i * stride, packs.load(scratch, at + i * width), lanes)
    else:
        for lane in range(lanes):
            start = starts[lane] + first * stride
            for i in range(rows):
                packs.store(array, start + i * stride, packs.element(scratch, at + i * width + lane))


@inline
def _read_one(scratch: np.ndarray, at: int, array: np.ndarray, source: Source, first: int, rows: int) -> None:
    start, stride = source[0][0] + first * source[2], source[2]
    for i in range(rows):
        packs.store(scratch, at + i, packs.element(array, start + i * stride))


@inline
def _write_one(
    scratch: np.ndarray, at: int, array: np.ndarray, source: Source, first: int, rows: int
) -> None:
    start, stride = source[0][0] + first * source[2], source[2]
    for i in range(rows):
        packs.store(array, start + i * stride, packs.element(scratch, at + i))


def _solver(
    fetch: Callable[..., simd.Value], read: Callable[..., None], write: Callable[..., None]
) -> Callable[..., None]:
    @inline
    def eliminate(scratch: np.ndarray, places: tuple, rows: int, row: tuple, pivots: bool) -> tuple:
        """Turn `rows` rows into those of U and y; `row` is the first one's diagonal, upper and right side."""
        lower, diagonal, upper, side = places
        d, u, y = row
        width, nothing, singular = (
            simd.width(packs.real_part(d)),
            packs.where(True, 0.0, d),
            packs.magnitude(d) < 0,
        )
        for i in range(0, rows * width, width):
            next_l, next_d = fetch(scratch, lower + i), fetch(scratch, diagonal + i + width)
            next_u, next_y = fetch(scratch, upper + i + width), fetch(scratch, side + i + width)
            size = packs.magnitude(next_l)
            swap = (size > packs.magnitude(d)) | (size != size)
            pivot, right = packs.where(swap, next_l, d), packs.where(swap, next_y, y)
            first, second = (
                packs.negated(packs.where(swap, next_d, u)),
                packs.where(swap, packs.negated(next_u), 0.0),
            )
            factor = packs.quotient(packs.where(swap, d, next_l), pivot)
            # Not fused: a product's rounding is what cancels exactly in a matrix like [[1, 2], [3, 6]].
            d = added(packs.muladd(factor, first, packs.negated(nothing)), packs.where(swap, u, next_d))
            u = packs.muladd(factor, second, packs.where(swap, 0.0, next_u))
            y = packs.muladd(factor, packs.negated(right), packs.where(swap, y, next_y))
            singular |= packs.magnitude(pivot) == 0
            packs.store(scratch, diagonal + i, pivot)
            packs.store(scratch, upper + i, first)
            packs.store(scratch, lower + i, second)
            packs.store(
                scratch, side + i, packs.where(swap, packs.negated(pivot), pivot) if pivots else right
            )
        return (d, u, y), singular

    @inline
    def substitute(scratch: np.ndarray, places: tuple, rows: int, later: tuple) -> tuple:
        """Turn y into x from the last row up; `later` holds the two unknowns after it."""
        second, diagonal, first, side = places
        x, after = later
        width = simd.width(packs.real_part(x))
        for i in range((rows - 1) * width, -1, -width):
            rest = packs.muladd(fetch(scratch, second + i), after, fetch(scratch, side + i))
            rest = packs.muladd(fetch(scratch, first + i), x, rest)
            x, after = packs.quotient(rest, fetch(scratch, diagonal + i)), x
            packs.store(scratch, side + i, x)
        return x, after

    @kernel
    def solve(
        start: int,
        stop: int,
        arrays: tuple,
        steps: tuple,
        out: np.ndarray,
        singular: np.ndarray,
        space: np.ndarray,
        block: int,
        pivots: bool,
    ) -> None:
        """Solve systems `start` to `stop` into `out`, (members, n, k), and mark the singular members.

        `arrays` are lower, diag, upper and b, a row to a member. With `pivots`, write those instead, negated
        where rows were exchanged. `space` has `scratch_rows(n, block)` rows.
        """
        scratch, (_, n, k) = packs.aligned(space), out.shape
        nothing = packs.where(True, 0.0, fetch(scratch, 0))
        width = simd.width(packs.real_part(nothing))
        blocks, region = -(-n // block), (block + _SPARE_ROWS) * width
        places, starts = (0, region, 2 * region, 3 * region), np.empty((5, width), np.int64)
        for group in range(start, stop, width):
            lanes = min(width, stop - group)
            for lane in range(width):
                member, column = divmod(group + min(lane, lanes - 1), k)
                for a in range(4):
                    starts[a, lane] = locate(steps[a], member) * arrays[a].shape[1]
                starts[3, lane] += column
                starts[4, lane] = member * n * k + column
            later = nothing, nothing
            for turn in range(blocks if pivots else 2 * blocks - 1):
                index = min(turn, 2 * blocks - 2 - turn)
                first, saved = index * block, 4 * region + 3 * index * width
                rows = min(block, n - first)
                for a in range(4):
                    # Each step looks one row ahead; past the end, that row is zero.
                    count = min(rows + 1, n - first - (a % 2 == 0))
                    read(scratch, places[a], arrays[a], (starts[a], lanes, k if a == 3 else 1), first, count)
                    for i in range(count, rows + 1):
                        packs.store(scratch, places[a] + i * width, nothing)
                at, apart = (saved, width) if index else (region, region)
                row = fetch(scratch, at), fetch(scratch, at + apart), fetch(scratch, at + 2 * apart)
                row, zeros = eliminate(scratch, places, rows, row, pivots)
                for a in range(3):
                    packs.store(scratch, saved + (3 + a) * width, row[a])
                if simd.any_lane(zeros):
                    for lane in range(lanes):
                        if simd.lane(zeros, lane):
                            singular[(group + lane) // k] = True
                if not pivots and turn >= blocks - 1:
                    later = substitute(scratch, places, rows, later)
                if pivots or turn >= blocks - 1:
                    write(scratch, places[3], out, (starts[4], lanes, k), first, rows)

    return solve


solve_in_lanes = _solver(packs.load, _read_lanes, _write_lanes)
solve_one_by_one = _solver(packs.element, _read_one, _write_one)


@kernel
def recur(start: int, stop: int, arrays: tuple, steps: tuple, out: np.ndarray) -> None:
    """x[i] = near[i] x[i - 1] + far[i] x[i - 2] + b[i], where `arrays` are b, near and far."""
    b, near, far = arrays
    for member in range(start, stop):
        i_b, i_near, i_far = locate(steps[0], member), locate(steps[1], member), locate(steps[2], member)
        x = before = out.dtype.type(0)
        for i in range(out.shape[1]):
            x, before = near[i_near, i] * x + (far[i_far, i] * before + b[i_b, i]), x
            out[member, i] = x
