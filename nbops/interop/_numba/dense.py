"""LU factors, solves and determinants, by the kernels that Python calls, on the caller's thread."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from nbops._backend import helper
from nbops._backend.simd import packs
from nbops._backend.simd.rolled import rolled
from nbops._njit.arguments import (
    INT64,
    as_array,
    as_constant,
    as_flag,
    as_integer,
    delivered,
    empty,
    rounded,
    shape_of,
)
from nbops._njit.errors import BadMatrix, BadValue, Singular
from nbops._njit.expressions import Argument, Call, Expression, entry
from nbops._njit.intrinsics import Operand, after, item, view
from nbops._njit.operands import (
    ZERO,
    broadcast,
    fill,
    joined,
    kept,
    matrices,
    members,
    size_of,
)
from nbops._njit.symbols import Symbol
from nbops.linalg._dense._cpu import plan
from nbops.linalg._dense.backend import _ACROSS, _ALONG, arrangement
from nbops.linalg._dense.checks import in_double, working_dtype

_INT32 = np.dtype(np.int32)


def lu_factor(a: Argument, overwrite_a: Any = False, check_finite: Any = True) -> Expression:
    x = _as_matrix(a)
    dtype = working_dtype("lu_factor", x.dtype)
    lu, pivots = _factor(x, dtype, as_flag(check_finite), False)
    return delivered(lu, dtype, x.ndim), delivered(pivots, _INT32, x.ndim - 1)


def det(a: Argument) -> Expression:
    x = _as_matrix(a)
    dtype = working_dtype("det", x.dtype)
    values, _ = _factor(x, in_double(dtype), False, True)
    return delivered(rounded(values, in_double(dtype), dtype), dtype, x.ndim - 2)


def solve(a: Argument, b: Argument, on_singular: Any = "raise") -> Expression:
    x, y, policy = _as_matrix(a), as_right_side(b), as_constant(on_singular)
    if policy not in ("raise", "nan"):
        raise TypeError(f"on_singular must be 'raise' or 'nan', not {policy!r}")
    dtype = working_dtype("solve", x.dtype, y.dtype)
    work, batch_ndim = in_double(dtype), max(x.ndim, y.ndim) - 2
    # Matrices that the batch shares are factored once.
    is_shared = x.ndim - 2 < batch_ndim
    left = _factor(x, work, False, False) if is_shared else (x.operand(work, 2),)
    right = y.operand(work, min(y.ndim, 2))
    out = empty(Call(_solve_shape, shape_of(left[0]), shape_of(right)), work)
    if is_shared:
        status = Call(_substituter(True), *left, right, out, 0, False, True)
    else:
        status = Call(_solver(batch_ndim > 0), *left, right, out)
    result = checked(out, status, policy == "raise")
    return delivered(rounded(result, work, dtype), dtype, batch_ndim + min(y.ndim, 2))


def lu_solve(
    lu_and_piv: Argument, b: Argument, trans: Any = 0, overwrite_b: Any = False, check_finite: Any = True
) -> Expression:
    if not isinstance(lu_and_piv.kind, types.BaseTuple) or len(lu_and_piv.kind) != 2:
        raise TypeError(f"lu_and_piv must be the pair that lu_factor gives, not {lu_and_piv.kind}")
    x = _as_matrix(Argument("lu", lu_and_piv.kind[0]), Call(item, lu_and_piv, 0))
    given = as_array(Argument("piv", lu_and_piv.kind[1]), "iu", Call(item, lu_and_piv, 1))
    if not given.ndim:
        raise TypeError("piv must have shape (..., n), not be a scalar")
    if isinstance(trans, Argument) and isinstance(trans.kind, types.StringLiteral | types.UnicodeType):
        if as_constant(trans) not in ("N", "T", "C"):
            raise TypeError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {as_constant(trans)!r}")
        trans = "NTC".index(as_constant(trans))
    y = as_right_side(b)
    dtype, batch_ndim = working_dtype("lu_solve", x.dtype, y.dtype), max(x.ndim, y.ndim, given.ndim + 1) - 2
    # A uint64 that wraps around to a negative pivot is refused as well.
    wide = _INT32 if given.dtype == _INT32 else INT64
    pivots = rounded(Call(_checked_pivots, given.operand(wide, 1)), wide, _INT32)
    operands = x.operand(dtype, 2), pivots, y.operand(dtype, min(y.ndim, 2))
    trans = as_integer(trans)
    out = empty(Call(_lu_solve_shape, *map(shape_of, operands), trans), dtype)
    status = Call(_substituter(batch_ndim > 0), *operands, out, trans, as_flag(check_finite), False)
    return delivered(checked(out, status, False), dtype, batch_ndim + min(y.ndim, 2))


def _as_matrix(a: Argument, source: Expression = None) -> Symbol:
    x = as_array(a, "biufc", source)
    if x.ndim < 2:
        raise TypeError(f"{a.name} must have at least 2 axes, not {x.ndim}")
    return x


def as_right_side(b: Argument) -> Symbol:
    y = as_array(b, "biufc")
    if not y.ndim:
        raise TypeError("b must have shape (n,) or (..., n, k), not be a scalar")
    return y


def _factor(x: Symbol, dtype: np.dtype, check: Expression, determinant: bool) -> tuple[Call, Call]:
    """The factors and the pivots, or the determinants and no pivots."""
    a = x.operand(dtype, 2)
    shapes = Call(_factor_shapes, shape_of(a), determinant)
    out, pivots = empty(Call(item, shapes, 0), dtype), empty(Call(item, shapes, 1), _INT32)
    status = Call(_factorer(x.ndim > 2), a, out, pivots, np.finfo(dtype).dtype, check, determinant)
    done = Call(_check_matrix, status)
    return Call(after, done, out), Call(after, done, pivots)


def checked(solution: Call, status: Call, strict: bool) -> Call:
    """The solution, unless the status is an error. A singular matrix is one only if `strict`."""
    return Call(after, Call(_check_solution, status, shape_of(solution), strict), solution)


@entry
def _check_matrix(status: int) -> None:
    if status == plan.NOT_FINITE:
        raise ValueError("a must not contain infs or NaNs")


@entry
def _check_solution(status: int, shape: np.ndarray, strict: bool) -> None:
    if status == plan.NOT_FINITE:
        raise ValueError("b must not contain infs or NaNs")
    if strict and status != plan.NO_FAILURE:
        raise Singular(status, kept(shape[:-2]))


@helper
def _route(a: np.ndarray, count: int, width: int, is_batched: bool) -> tuple[Any, ...]:
    """Whether to go across, the scratch space and the row step for a kernel, and its strips."""
    (_, m, n), lanes, group = a.shape, packs.pack_width(a), packs.pack_width(packs.wide(packs.flat(a)))
    across, group, step, strips, scratch = arrangement(count, m, n, width, lanes, group, is_batched)
    return across, (ZERO, count, np.empty(scratch, a.dtype), np.empty(m * group, np.int32), step), strips


@helper
def solution_shape(b: np.ndarray, n: int, batch: np.ndarray) -> np.ndarray:
    """(..., n, k), for a right side of shape `b`."""
    rows, columns = (b[0], 1) if len(b) == 1 else (b[-2], b[-1])
    if rows != n:
        raise BadValue("b must have shape ({0},) or (..., {0}, k), not {1}", n, kept(b))
    return joined(broadcast(batch, b[:-2]), (n, columns))


@helper
def _order(shape: np.ndarray) -> int:
    if shape[-1] != shape[-2]:
        raise BadMatrix("a must have shape (..., n, n), not {}", kept(shape))
    return shape[-1]


@entry
def _factor_shapes(a: np.ndarray, determinant: bool) -> tuple[np.ndarray, np.ndarray]:
    if determinant:
        _order(a)
    rank = 0 if determinant else min(a[-2], a[-1])
    return a[:-2] if determinant else a, joined(a[:-2], (rank,))


@entry
def _solve_shape(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return solution_shape(b, _order(a), a[:-2])


@entry
def _lu_solve_shape(lu: np.ndarray, pivots: np.ndarray, b: np.ndarray, trans: int) -> np.ndarray:
    if not lu[-2] == lu[-1] == pivots[-1]:
        raise BadValue(
            "lu and piv must have shapes (..., n, n) and (..., n), not {} and {}", kept(lu), kept(pivots)
        )
    if not 0 <= trans <= 2:
        raise BadValue("trans must be 0, 1, 2, 'N', 'T' or 'C', not {}", trans)
    return solution_shape(b, lu[-1], broadcast(lu[:-2], pivots[:-1]))


# Each of these has one layout for a lone matrix, which spares a compilation, and both for a batch.
# They fill `out`, and return a status.


@functools.cache
def _factorer(is_batched: bool) -> Callable[..., int]:
    small, large = (_ACROSS if is_batched else _ALONG).factor, _ALONG.factor

    @entry
    def factor(a: Operand, out: Operand, pivots: Operand, real: Any, check: bool, determinant: bool) -> int:
        if not size_of(a.shape):
            fill(out.values, 1)
            return plan.NO_FAILURE
        (x, steps), count = matrices(a, 2, a.shape[:-2]), size_of(a.shape[:-2])
        across, scratch, _ = _route(x, count, ZERO, is_batched)
        swaps, no_logs = view(pivots.values, np.int32, (count, pivots.shape[-1])), view(x, real, (0,))
        options = plan.DECOMPOSE | plan.CHECK_MATRIX * check | plan.DETERMINANT * determinant
        args = scratch + (x, steps, swaps, steps, out.values, no_logs, options)
        return small(*args) if across else large(*args)

    return factor


@functools.cache
def _solver(is_batched: bool) -> Callable[..., int]:
    small, large = (_ACROSS if is_batched else _ALONG).solve, _ALONG.solve

    @entry
    def solve(a: Operand, b: Operand, out: Operand) -> int:
        if not out.values.size:
            return plan.NO_FAILURE
        batch = out.shape[:-2]
        left, right = matrices(a, 2, batch), matrices(b, 2, batch)
        across, scratch, strips = _route(left[0], size_of(batch), out.shape[-1], is_batched)
        args = scratch + left + right + (out.values,) + strips
        return small(*args) if across else large(*args)

    return solve


@functools.cache
def _substituter(is_batched: bool) -> Callable[..., int]:
    small, large = (_ACROSS if is_batched else _ALONG).sweeps, _ALONG.sweeps

    @entry
    def substitute(
        lu: Operand, pivots: Operand, b: Operand, out: Operand, trans: int, check: bool, poisons: bool
    ) -> int:
        if not out.values.size:
            return plan.NO_FAILURE
        batch = out.shape[:-2]
        left, right = matrices(lu, 2, batch), matrices(b, 2, batch)
        across, scratch, strips = _route(left[0], size_of(batch), out.shape[-1], is_batched)
        distinct, steps = members(pivots[1:], 1, batch)
        options = plan.CHECK_RIGHT_SIDE * check | plan.SINGULAR_IS_NAN * poisons
        swaps = view(pivots.values, np.int32, (distinct, lu.shape[-1])), steps, options
        flags = plan.TRANSPOSED * (trans > 0) | plan.CONJUGATED * (trans == 2)
        lower, upper = plan.LOWER | plan.UNIT | flags, plan.UPPER | flags
        sweeps = (upper, lower) if trans else (lower, upper)
        args = scratch + left + right + (out.values,) + strips + swaps + sweeps
        return small(*args) if across else large(*args)

    return substitute


@entry
def _checked_pivots(pivots: Operand) -> Operand:
    """Refuse pivots that are out of range, or that are an order of rows, which no factorisation's are."""
    values, n, look_ahead = pivots.values, pivots.shape[-1], True
    for start in rolled(0, values.size, max(n, 1)):
        for i in rolled(0, n):
            if not 0 <= values[start + i] < n:
                raise BadValue("piv must be from 0 to {}, but has {}", n - 1, np.int64(values[start + i]))
            look_ahead &= values[start + i] >= i
    if look_ahead:
        return pivots
    last_seen = np.empty(n, np.intp)
    fill(last_seen, -1)
    for i in rolled(0, values.size):
        if last_seen[values[i]] == i // n:
            return pivots
        last_seen[values[i]] = i // n
    raise ValueError("piv must be the row exchanges that lu_factor gives, but is an order of rows")
