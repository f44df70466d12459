"""Between a Toeplitz matrix and its diagonals on a GPU: `matrix[i, j] = diagonals[rows - 1 - i + j]`."""

from typing import Any

import numpy as np

from nbops._backend import inline
from nbops._backend.simd.summation import add_exactly, corrected
from nbops._gpu import BLOCK, DeviceArray, Kernel, dense, empty, kernel, kernel_factory
from nbops._gpu.threads import WARP, block_step, cuda, divided, first_block, first_item, item_step, thread
from nbops.linalg._toeplitz.matrices import spread_spec, sum_spec

# Elements are moved as the one type of their size.
_WORDS = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64, 16: np.complex128}
# A thread moves so many elements for each time that it divides, in runs whose loads overlap.
_RUNS, _RUN = 4, 8
# Fewer diagonals than this leave the device idle, so they are summed in pieces of at least so many rows.
_ENOUGH_THREADS = 2**19
_SHORTEST_PIECE = 64
# Less than the largest int32, by a margin for the steps past the end.
_MOST_FOR_32_BITS = 2**30


def spread(diagonals: Any, rows: int, columns: int) -> DeviceArray:
    out = empty(*spread_spec(diagonals, rows=rows, columns=columns))
    if out.size:
        source, target = (x.ravel().view(_WORDS[out.itemsize]) for x in (dense(diagonals), out))
        index = np.int32 if source.size < _MOST_FOR_32_BITS else np.int64
        lines, right = divmod(BLOCK, columns)
        members, down = divmod(lines, rows)
        # From an element to the one that the same thread moves next, if no row or member ends between.
        move = right, down, members * (rows + columns - 1) + right - down
        _spread(index).launch(-(-out.size // (BLOCK * _RUNS * _RUN)), source, target, rows, columns, move)
    return out


@kernel_factory
def _spread(index: type) -> Kernel:
    unsigned = np.uint32 if index is np.int32 else np.uint64

    @inline
    def moved(place: Any, move: Any, rows: int, columns: int) -> Any:
        """The column, the row and the diagonal of the element that is `BLOCK` further on."""
        j, i, at = index(place[0] + move[0]), index(place[1] + move[1]), index(place[2] + move[2])
        if j >= index(columns):
            j, i, at = index(j - columns), index(i + 1), index(at - columns - 1)
        if i >= index(rows):
            i, at = index(i - rows), index(at + 2 * rows + columns - 1)
        return j, i, at

    @kernel()
    def spread_diagonals(diagonals: Any, out: Any, rows: int, columns: int, move: Any) -> None:
        run, share, last = (
            cuda.local.array(_RUN, out.dtype),
            BLOCK * _RUNS * _RUN,
            unsigned(diagonals.size - 1),
        )
        for start in range(first_block() * share + thread(), out.size, block_step() * share):
            line, j = divided(start, columns)
            member, i = divided(line, rows)
            place = index(j), index(i), index(member * (rows + columns - 1) + rows - 1 - i + j)
            for turn in range(_RUNS):
                for e in range(_RUN):
                    run[e] = diagonals[min(unsigned(place[2]), last)]
                    place = moved(place, move, rows, columns)
                to = start + turn * _RUN * BLOCK
                room = np.int32(min(out.size - to, _RUN * BLOCK))
                for e in range(_RUN):
                    if e * BLOCK < room:
                        out[np.uint64(to + e * BLOCK)] = run[e]

    return spread_diagonals


def total(matrices: Any) -> DeviceArray:
    shape, dtype = sum_spec(matrices)
    (rows, columns), step = matrices.shape[-2:], 2 if dtype.kind == "c" else 1
    work = np.promote_types(dtype, np.float32)
    # A complex number is two reals, which are summed apart.
    source = dense(matrices, work).ravel().view(work.char.lower())
    sums = int(np.prod(shape)) * step
    pieces = max(1, min(min(rows, columns) // _SHORTEST_PIECE, _ENOUGH_THREADS // max(sums, 1)))
    out = empty((pieces, sums), np.float64)
    _sum_diagonals.over(out.size, source, out.ravel(), sums, (rows, columns * step, step), pieces)
    out = (out[0] if pieces == 1 else out.sum(axis=0)).view("D" if step == 2 else "d")
    return out.reshape(shape).astype(dtype, copy=False)


@kernel()
def _sum_diagonals(matrices: Any, out: Any, sums: int, shape: tuple[int, int, int], pieces: int) -> None:
    """A thread walks down a piece of one diagonal, and keeps the rounding error of its sum."""
    rows, columns, step = shape
    for item in range(first_item(), out.size, item_step()):
        piece, rest = divided(item, sums)
        member, d = divided(rest, (rows - 1) * step + columns)
        # Row i has it in column d - (rows - 1 - i) · step. Neighbours start together, so as to read one row.
        top = max(0, rows - 1 - (d | (WARP - 1)) // step)
        bottom = min(rows, rows - 1 + (columns - (d & -WARP) + step - 1) // step)
        length = (bottom - top + pieces - 1) // pieces
        sum_, error = 0.0, 0.0
        for i in range(top + piece * length, min(bottom, top + (piece + 1) * length)):
            j = d - (rows - 1 - i) * step
            x = np.float64(matrices[np.uint64((member * rows + i) * columns + min(max(j, 0), columns - 1))])
            sum_, error = add_exactly(sum_, error, x if 0 <= j < columns else 0.0)
        out[item] = corrected(sum_, error)
