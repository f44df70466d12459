"""Tridiagonal elimination with partial pivoting on a GPU, a thread to a system.

A system is one column of one member's right side. A warp moves its systems through shared memory a tile of
rows at a time. As on the CPU, the way down keeps only the row at which each tile starts, and the way up
eliminates the tile again: that moves fewer bytes than storing U would.
"""

import math
from typing import Any

import numpy as np

from nbops._backend import inline
from nbops._backend.simd.packs import magnitude, where
from nbops._core import Spec
from nbops._gpu import DeviceArray, Kernel, empty, full, kernel, kernel_factory, members
from nbops._gpu.threads import WARP, block_step, cuda, first_block, locate, thread
from nbops.linalg._dense._cuda.numbers import quotient, rounded_product

# A system's rows in a tile: two sectors of each operand, and few enough to leave room for 16 warps.
_TILE_BYTES = 64


def eliminate(
    b: Any, lower: Any, diag: Any, upper: Any, spec: Spec, pivots: bool = False
) -> tuple[DeviceArray, DeviceArray]:
    """The solution, or with `pivots` those, negated where rows were exchanged; and the singular members."""
    batch, (n, k), dtype = spec.shape[:-2], spec.shape[-2:], spec.dtype
    out, singular = empty(*spec), full(batch, False, bool)
    arrays, steps = zip(
        *(members(x, 2 if i == 3 else 1, batch, dtype) for i, x in enumerate((lower, diag, upper, b)))
    )
    systems, tiles = math.prod(batch) * k, -(-n * dtype.itemsize // _TILE_BYTES)
    saved, outputs = empty((tiles - 1, 3, systems), dtype), (out.ravel(), singular.ravel())
    _solver(dtype.type).launch(
        -(-systems // WARP), tuple(x.ravel() for x in arrays), steps, *outputs, saved, n, k, pivots
    )
    return out, singular


@inline
def _step(row: Any, below: Any, zero: Any) -> Any:
    """Eliminate under the pivot. Gives the row of U, whether it came from `below`, and the row that is left.

    `row` is (diagonal, upper, side) and `below` (lower, diagonal, upper, side), as is U's row.
    """
    (d, u, y), size = row, magnitude(below[0])
    swap = ((size > magnitude(d)) & (not magnitude(u) <= magnitude(d))) | (size != size)
    kept, other = (below, (d, u, zero, y)) if swap else ((d, u, zero, y), below)
    factor = quotient(other[0], kept[0])
    left = (
        other[1] - rounded_product(factor, kept[1]),
        other[2] - factor * kept[2],
        other[3] - factor * kept[3],
    )
    return kept, swap, left


@kernel_factory
def _solver(dtype: type) -> Kernel:
    rows = _TILE_BYTES // np.dtype(dtype).itemsize
    # Rows of an odd length start in different banks.
    shape, space, apart = (4, WARP, rows + 1), 4 * rows, WARP // rows

    @inline
    def fetch(held: Any, at: int, array: Any, starts: Any, first: int, length: int, stride: int) -> None:
        """This thread's share of one operand's tile. Past the end of a system it is zero."""
        i = first + (thread() & (rows - 1))
        for turn in range(rows):
            start = starts[np.uint32(turn * apart + thread() // rows)]
            held[at + turn] = array[np.uint64(start + i * stride)] if i < length else dtype(0)

    @inline
    def read(tile: Any, arrays: Any, starts: Any, first: int, n: int, k: int) -> None:
        """What each step from row `first` on looks at: the row below it. All the loads overlap."""
        held = cuda.local.array(space, dtype)
        fetch(held, 0, arrays[0], starts[0], first, n - 1, 1)
        fetch(held, rows, arrays[1], starts[1], first + 1, n, 1)
        fetch(held, 2 * rows, arrays[2], starts[2], first + 1, n - 1, 1)
        fetch(held, 3 * rows, arrays[3], starts[3], first + 1, n, k)
        cuda.syncwarp()
        for a in range(4):
            for turn in range(rows):
                tile[a, np.uint32(turn * apart + thread() // rows), np.uint32(thread() & (rows - 1))] = held[
                    a * rows + turn
                ]
        cuda.syncwarp()

    @inline
    def write(tile: Any, out: Any, starts: Any, first: int, n: int, k: int, count: int) -> None:
        cuda.syncwarp()
        i = thread() & (rows - 1)
        for turn in range(rows):
            system = np.uint32(turn * apart + thread() // rows)
            if first + i < n and system < count:
                out[np.uint64(starts[system] + (first + i) * k)] = tile[3, system, np.uint32(i)]

    @kernel(WARP, 8)
    def solve(
        arrays: Any, steps: Any, out: Any, singular: Any, saved: Any, n: int, k: int, pivots: bool
    ) -> None:
        tile = cuda.shared.array(shape, dtype)
        starts = cuda.shared.array((5, WARP), np.int64)
        (last, _, systems), mine, zero = saved.shape, np.uint32(thread()), dtype(0)
        for begin in range(first_block() * WARP, systems, block_step() * WARP):
            system, is_live = min(begin + thread(), systems - 1), begin + thread() < systems
            member, column = divmod(system, k)
            cuda.syncwarp()
            starts[0, mine], starts[1, mine] = (
                locate(steps[0], member) * (n - 1),
                locate(steps[1], member) * n,
            )
            starts[2, mine], starts[3, mine] = (
                locate(steps[2], member) * (n - 1),
                locate(steps[3], member) * n * k + column,
            )
            starts[4, mine] = member * n * k + column
            cuda.syncwarp()
            top = (
                arrays[1][starts[1, mine]],
                arrays[2][starts[2, mine]] if n > 1 else zero,
                arrays[3][starts[3, mine]],
            )
            row, x, after = top, zero, zero
            for turn in range(last + 1 if pivots else 2 * last + 1):
                index = min(turn, 2 * last - turn)
                first = index * rows
                if turn > last:
                    row = (
                        (
                            saved[index - 1, 0, system],
                            saved[index - 1, 1, system],
                            saved[index - 1, 2, system],
                        )
                        if index
                        else top
                    )
                read(tile, arrays, starts, first, n, k)
                count = min(rows, n - first) if is_live else 0
                for i in range(count):
                    at = np.uint32(i)
                    below = tile[0, mine, at], tile[1, mine, at], tile[2, mine, at], tile[3, mine, at]
                    kept, swap, row = _step(row, below, zero)
                    tile[0, mine, at], tile[1, mine, at], tile[2, mine, at] = kept[:3]
                    tile[3, mine, at] = where(swap, -kept[0], kept[0]) if pivots else kept[3]
                    if kept[0] == 0:
                        singular[member] = True
                if turn < last and is_live:
                    saved[index, 0, system], saved[index, 1, system], saved[index, 2, system] = row
                for i in range(count if turn >= last and not pivots else 0):
                    at = np.uint32(count - 1 - i)
                    rest = tile[3, mine, at] - tile[2, mine, at] * after - tile[1, mine, at] * x
                    x, after = quotient(rest, tile[0, mine, at]), x
                    tile[3, mine, at] = x
                if turn >= last or pivots:
                    write(tile, out, starts[4], first, n, k, systems - begin)

    return solve
