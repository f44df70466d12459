"""Toeplitz and circulant matrices inside `@njit`."""

import numpy as np

from nbops._array._njit import word_for
from nbops._backend import locate
from nbops._backend.simd.rolled import rolled
from nbops._njit.arguments import delivered, empty, shape_of
from nbops._njit.expressions import Call, entry
from nbops._njit.intrinsics import Operand, after, view
from nbops._njit.operands import ZERO, broadcast, extent, joined, members, size_of
from nbops._njit.symbols import Symbol
from nbops.linalg._toeplitz._cpu.diagonals import spread_diagonals


def written_out(column: Symbol, r: Symbol | None, wraps: bool = False) -> Symbol:
    """With `wraps`, the first row is `r` backwards from its end."""
    row = column if r is None else r
    dtype = np.result_type(column.dtype, row.dtype)
    if dtype.kind not in "biufcmM" and column.dtype != row.dtype:
        raise TypeError(f"c and r must have the same dtype, not {column.dtype} and {row.dtype}")
    first = column.operand(dtype, 1)
    second = (
        row.operand(dtype, 1) if r is not None else Call(_conjugate, first) if dtype.kind == "c" else first
    )
    out = empty(Call(_toeplitz_shape, shape_of(first), shape_of(second)), dtype)
    result = Call(after, Call(_toeplitz, first, second, out, word_for(dtype), wraps), out)
    return column.derived(delivered(result, dtype, max(column.ndim, row.ndim, 1) + 1))


@entry
def _conjugate(x: Operand) -> Operand:
    values = np.empty(x.values.size, x.values.dtype)
    for i in rolled(0, values.size):
        values[i] = x.values[i].conjugate()
    return Operand(values, x.shape, x.strides)


@entry
def _toeplitz_shape(c: np.ndarray, r: np.ndarray) -> np.ndarray:
    return joined(broadcast(c[:-1], r[:-1]), (extent(c, 0), extent(r, 0)))


@entry
def _toeplitz(c: Operand, r: Operand, out: Operand, word: np.dtype, wraps: bool) -> None:
    if not out.values.size:
        return
    batch, m, n = out.shape[:-2], out.shape[-2], out.shape[-1]
    c_steps, r_steps = members(c[1:], 1, batch)[1], members(r[1:], 1, batch)[1]
    count, length = size_of(batch), m + n - 1
    diagonals = np.empty(count * length, c.values.dtype)
    for member in rolled(0, count):
        column = locate(c_steps, member) * m
        row = locate(r_steps, member) * n
        corner = member * length + m - 1
        for i in rolled(0, m):
            diagonals[corner - i] = c.values[column + i]
        for j in rolled(1, n):
            diagonals[corner + j] = r.values[row + (n - j if wraps else j)]
    step = diagonals.itemsize // view(diagonals, word, (0,)).itemsize
    source = view(diagonals, word, (count, length * step))
    target = view(out.values, word, (count, m, n * step))
    spread_diagonals(ZERO, count * m, source, target, step)
