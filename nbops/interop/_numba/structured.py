"""Toeplitz matrices and tridiagonal systems."""

import functools
from collections.abc import Callable

import numpy as np

from nbops._array._njit import word_for
from nbops._backend import inline, locate
from nbops._backend.simd import packs
from nbops._backend.simd.rolled import rolled
from nbops._njit.arguments import as_array, delivered, empty, shape_of
from nbops._njit.errors import BadValue
from nbops._njit.expressions import Argument, Call, Expression, entry
from nbops._njit.intrinsics import Operand, after, view
from nbops._njit.operands import (
    ZERO,
    broadcast,
    extent,
    fill,
    joined,
    kept,
    matrices,
    members,
    size_of,
)
from nbops.interop._numba.dense import as_right_side, checked, solution_shape
from nbops.linalg._dense._cpu import plan
from nbops.linalg._dense.checks import working_dtype
from nbops.linalg._toeplitz._cpu.diagonals import spread_diagonals
from nbops.linalg._tridiagonal._cpu import elimination as tridiagonal
from nbops.linalg._tridiagonal.solve import _FEWEST_IN_LANES, _SCRATCH_BYTES

_scratch_rows = inline(tridiagonal.scratch_rows)


def toeplitz(c: Argument, r: Argument | None = None) -> Expression:
    column, row = as_array(c), as_array(r or c)
    dtype = np.result_type(column.dtype, row.dtype)
    if dtype.kind not in "biufcmM" and column.dtype != row.dtype:
        raise TypeError(f"c and r must have the same dtype, not {column.dtype} and {row.dtype}")
    first = column.operand(dtype, 1)
    second = row.operand(dtype, 1) if r else Call(_conjugate, first) if dtype.kind == "c" else first
    out = empty(Call(_toeplitz_shape, shape_of(first), shape_of(second)), dtype)
    result = Call(after, Call(_toeplitz, first, second, out, word_for(dtype)), out)
    return delivered(result, dtype, max(column.ndim, row.ndim, 1) + 1)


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
def _toeplitz(c: Operand, r: Operand, out: Operand, word: np.dtype) -> None:
    if not out.values.size:
        return
    batch, m, n = out.shape[:-2], out.shape[-2], out.shape[-1]
    c_steps, r_steps = members(c[1:], 1, batch)[1], members(r[1:], 1, batch)[1]
    count, length = size_of(batch), m + n - 1
    diagonals = np.empty(count * length, c.values.dtype)
    for member in rolled(0, count):
        column, row, corner = (
            locate(c_steps, member) * m,
            locate(r_steps, member) * n,
            member * length + m - 1,
        )
        for i in rolled(0, m):
            diagonals[corner - i] = c.values[column + i]
        for j in rolled(1, n):
            diagonals[corner + j] = r.values[row + j]
    step = diagonals.itemsize // view(diagonals, word, (0,)).itemsize
    source, target = (
        view(diagonals, word, (count, length * step)),
        view(out.values, word, (count, m, n * step)),
    )
    spread_diagonals(ZERO, count * m, source, target, step)


def solve_tridiagonal(lower: Argument, diag: Argument, upper: Argument, b: Argument) -> Expression:
    bands, y = [as_array(x, "biufc") for x in (lower, diag, upper)], as_right_side(b)
    if not all(x.ndim for x in bands):
        raise TypeError("lower, diag and upper must have at least one axis")
    dtype = working_dtype("solve_tridiagonal", *(x.dtype for x in (*bands, y)))
    ndim = max(y.ndim - 2, *(x.ndim - 1 for x in bands)) + min(y.ndim, 2)
    operands = *(x.operand(dtype, 1) for x in bands), y.operand(dtype, min(y.ndim, 2))
    out = empty(Call(_tridiagonal_shape, *map(shape_of, operands)), dtype)
    return delivered(checked(out, Call(_tridiagonal_solver(ndim > 1), *operands, out), True), dtype, ndim)


@entry
def _tridiagonal_shape(lower: np.ndarray, diag: np.ndarray, upper: np.ndarray, b: np.ndarray) -> np.ndarray:
    if not lower[-1] == upper[-1] == max(diag[-1] - 1, 0):
        raise BadValue(
            "lower, diag and upper must have shapes (..., n - 1), (..., n) and (..., n - 1), "
            "not {}, {} and {}",
            kept(lower),
            kept(diag),
            kept(upper),
        )
    return solution_shape(b, diag[-1], broadcast(broadcast(lower[:-1], diag[:-1]), upper[:-1]))


@functools.cache
def _tridiagonal_solver(has_many: bool) -> Callable[..., int]:
    one_by_one = tridiagonal.solve_one_by_one
    together = tridiagonal.solve_in_lanes if has_many else one_by_one

    @entry
    def solve(lower: Operand, diag: Operand, upper: Operand, b: Operand, out: Operand) -> int:
        """Returns the status of a dense kernel."""
        if not out.values.size:
            return plan.NO_FAILURE
        batch, n = out.shape[:-2], diag.shape[-1]
        below, on, above = matrices(lower, 1, batch), matrices(diag, 1, batch), matrices(upper, 1, batch)
        right, x = matrices(b, 2, batch), matrices(out, 2, batch)
        arrays = below[0], on[0], above[0], right[0], x[0]
        steps = below[1], on[1], above[1], right[1], x[1]
        systems, singular = out.values.size // n, np.empty(size_of(batch), np.bool_)
        fill(singular, False)
        width = packs.pack_width(out.values) if systems >= _FEWEST_IN_LANES else 1
        block = min(n, _SCRATCH_BYTES // (4 * width * out.values.itemsize))
        space = np.empty(_scratch_rows(n, block) * width, out.values.dtype)
        args = ZERO, systems, arrays, steps, space, block, np.False_, singular
        if width > 1:
            together(*args)
        else:
            one_by_one(*args)
        for member in rolled(0, singular.size):
            if singular[member]:
                return member
        return plan.NO_FAILURE

    return solve
