"""Between a Toeplitz matrix and its diagonals on a GPU: `matrix[i, j] = diagonals[rows - 1 - i + j]`."""

from typing import Any

import numpy as np

from nbops._backend import inline
from nbops._gpu import BLOCK, DeviceArray, Kernel, dense, empty, full, kernel, kernel_factory
from nbops._gpu.threads import block_step, cuda, divided, first_block, thread
from nbops.linalg._toeplitz.matrices import spread_spec, sum_spec

# Elements are moved as the one type of their size.
_WORDS = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64, 16: np.complex128}
# A thread moves so many elements for each time that it divides, in runs whose loads overlap.
_RUNS, _RUN = 4, 8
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
        run = cuda.local.array(_RUN, out.dtype)
        share = BLOCK * _RUNS * _RUN
        last = unsigned(diagonals.size - 1)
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


def total(matrices: Any) -> Any:
    """Rows that are stored one place further apart than they are read have each diagonal in a column."""
    (shape, dtype), (*batch, rows, columns) = sum_spec(matrices), matrices.shape
    if rows > columns:
        return total(matrices.mT)[..., ::-1].copy()
    skewed = full((*batch, rows, shape[-1] + 1), 0, np.promote_types(dtype, np.float64))
    skewed[..., :columns] = matrices[..., ::-1, :]
    lines = skewed.reshape(*batch, rows * (shape[-1] + 1))[..., : rows * shape[-1]].reshape(
        *batch, rows, shape[-1]
    )
    return lines.sum(axis=-2).astype(dtype, copy=False)
