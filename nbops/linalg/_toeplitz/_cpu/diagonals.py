"""Loops between a Toeplitz matrix and its diagonals: `matrix[i, j] = diagonals[rows - 1 - i + j]`."""

import numpy as np

from nbops._backend import kernel, simd


@kernel
def spread_diagonals(start: int, stop: int, diagonals: np.ndarray, out: np.ndarray, step: int) -> None:
    """Fill rows `start` to `stop` of `out`, counted through the batch. An element is `step` words."""
    like = simd.registers(out, 1)
    width, length = simd.width(like), diagonals.shape[1]
    _, rows, columns = out.shape
    member, row = divmod(start, rows)
    skew = np.int64(out.ctypes.data) // out.itemsize
    for to in range(start * columns, stop * columns, columns):
        at = member * length + (rows - 1 - row) * step
        if columns < width:
            simd.store(out, to, simd.load(diagonals, at, like, columns), columns)
        else:
            # Only the first and the last store of a row may straddle two cache lines.
            simd.store(out, to, simd.load(diagonals, at, like))
            for j in range(width - (skew + to) % width, columns - width, width):
                simd.store(out, to + j, simd.load(diagonals, at + j, like))
            last = columns - width
            simd.store(out, to + last, simd.load(diagonals, at + last, like))
        row += 1
        if row == rows:
            member, row = member + 1, 0


@kernel
def sum_diagonals(start: int, stop: int, matrices: np.ndarray, out: np.ndarray, step: int) -> None:
    """Fill elements `start` to `stop` of the flat `out`. A complex number is `step = 2` floats.

    Each lane walks down one diagonal and keeps the rounding error of its sum, in double precision.
    """
    like = simd.registers(np.float64, 2)
    width, length = simd.width(like), out.shape[1]
    _, rows, columns = matrices.shape
    lanes = simd.iota(simd.convert(like, np.int64))
    while start < stop:
        member, first = divmod(start, length)
        count = min(width, length - first, stop - start)
        total = error = like
        top, bottom = rows - 1 - (first + count - 1) // step, rows - 1 + (columns - first + step - 1) // step
        for row in range(max(0, top), min(rows, bottom)):
            column = first - (rows - 1 - row) * step
            at, inside = (member * rows + row) * columns + column, lanes >= -column
            if at >= 0:
                term = simd.where(inside, simd.load(matrices, at, like, columns - column), 0.0)
            else:
                term = simd.gather(matrices, lanes + at, like, inside & (lanes < columns - column))
            grown = total + term
            taken = grown - total
            error += (total - (grown - taken)) + (term - taken)
            total = grown
        simd.store(out, start, simd.where(abs(total) < np.inf, total + error, total), count)
        start += count
