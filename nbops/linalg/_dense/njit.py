"""What the dense functions do around their ops inside `@njit`: as `factors.py` and `pivots.py` in Python."""

from typing import Any, NamedTuple

import numpy as np

from nbops._backend import helper, locate, simd
from nbops._backend.simd import packs
from nbops._backend.simd.packs import element, magnitude
from nbops._backend.simd.rolled import rolled
from nbops._families.batched.njit import core_axes, located, product, run
from nbops._njit.arguments import (
    FLOAT64,
    INT64,
    as_array,
    as_flag,
    as_integer,
    delivered,
    shape_of,
    values_of,
)
from nbops._njit.errors import BadValue
from nbops._njit.expressions import Call, Expression, entry
from nbops._njit.intrinsics import Operand, after, described, item, view
from nbops._njit.operands import ZERO, allocate, extent, fill, joined, size_of
from nbops._njit.symbols import Symbol, lengths_of
from nbops.linalg._dense._cpu import plan
from nbops.linalg._dense._cpu.lopsided import SHRUNK, SMALL, TINY, shrinkage, survey
from nbops.linalg._dense._cpu.pivots import permutations
from nbops.linalg._dense.backend import lu_sweeps
from nbops.linalg._dense.checks import in_double
from nbops.linalg._dense.lu import decompose

_INT32 = np.dtype(np.int32)


class _Converted(NamedTuple):
    """Stands for a symbol whose operand has been made."""

    made: Call
    dtype: np.dtype
    ndim: int

    def operand(self, dtype: np.dtype | None, core_ndim: int) -> Call:
        return self.made


def by_lu(op: Any, a: Symbol, *b: Symbol, **params: Any) -> Any:
    """Reversing a matrix's columns reverses the solution's rows, and the pivots then find the rows' order."""
    core_axes(op.result, (a, *b))
    work, core = in_double(op.result.dtypes(op.name, a, *b)[0]), len(op.signature.results[0])
    oriented = Call(_oriented, a.operand(work, 2), work, int(not core))
    matrices, factors = Call(item, oriented, 0), []
    factoring: Any = decompose.result
    if b and b[0].ndim - core > a.ndim - 2:
        factors = [a.derived(x) for x in run(factoring, _Converted(matrices, work, a.ndim))]
    out = run(op.result, _Converted(matrices, a.dtype, a.ndim), *b, *factors, **params)
    if not core:
        return tuple(map(a.derived, out)) if type(out) is tuple else a.derived(out)
    x, solution = Call(described, out, work), a.derived(out)
    batch = lengths_of(x, solution.ndim - min(core, b[0].ndim))
    marks = Call(item, oriented, 1), located(matrices, batch, 2)[1]
    return solution.after(
        a.derived(Call(_reverse_rows, values_of(x), product(batch), shape_of(matrices), *marks))
    )


@helper
def _copy(source: np.ndarray, at: int, target: np.ndarray, to: int, n: int, columns: int, rows: int) -> None:
    """One matrix, whose columns or rows may be reversed."""
    for i in rolled(0, n):
        row = at + (i + rows * (n - 1 - 2 * i)) * n
        for j in rolled(0, n):
            packs.store(target, to + i * n + j, packs.element(source, row + j + columns * (n - 1 - 2 * j)))


@helper
def _eliminate(lu: np.ndarray, n: int) -> bool:
    """Plain LU in place, which is quick on a band and to compile. Says whether a number was subnormal."""
    has_subnormal = False
    for k in rolled(0, n):
        top = partner = k * n
        for row in rolled(top + n, n * n, n):
            wins = magnitude(element(lu, row + k)) > magnitude(element(lu, partner + k))
            partner = simd.where(wins, row, partner)
        for j in rolled(0, n):
            lower, upper = element(lu, top + j), element(lu, partner + j)
            packs.store(lu, top + j, upper)
            packs.store(lu, partner + j, lower)
            has_subnormal |= (magnitude(upper) > 0) & (magnitude(upper) < TINY)
        for row in rolled(top + n, n * n, n):
            if magnitude(element(lu, row + k)) != 0:
                multiplier = packs.quotient(element(lu, row + k), element(lu, top + k))
                packs.store(lu, row + k, multiplier)
                for j in rolled(k + 1, n, packs.pack_width(lu)):
                    above, old = packs.load(lu, top + j, n - j), packs.load(lu, row + j, n - j)
                    packs.store(lu, row + j, packs.muladd(multiplier, packs.negated(above), old), n - j)
    return has_subnormal


@entry
def _oriented(x: Operand, dtype: np.dtype, rows_too: int) -> tuple[Operand, np.ndarray]:
    """What `sound_factors` decides: `x`, or a copy in which some members are reversed, and a mask of those.

    A suspect is factored as it is in turn 0, and reversed in turn 1. A lower triangle needs no trial.
    """
    a, n = x.values, x.shape[-1]
    count = len(a) // (n * n) if (n == x.shape[-2]) & (n > SMALL) else 0
    out, mask, is_copy = a, np.empty(count, np.int32), False
    for member in rolled(0, count):
        at, least, is_lost = member * n * n, 0.0, False
        is_suspect, is_lower = survey(a, at, n)
        reverses, turn = ZERO + is_lower, ZERO + 2 * is_lower
        while is_suspect & (turn < 2):
            lu = np.empty(n * n, dtype)
            _copy(a, at, lu, ZERO, n, turn, turn & rows_too)
            has_subnormal = _eliminate(lu, n)
            scale, is_suspect = shrinkage(lu, ZERO, n, np.empty(n, FLOAT64))
            if (turn == 0) | (SHRUNK * scale > least):
                reverses, least, is_lost = turn, scale, is_suspect & has_subnormal & (scale < TINY)
            turn += 1
        if (reverses | is_lost) and not is_copy:
            out, is_copy = np.empty(len(a), dtype), True
            for i in rolled(0, len(a)):
                packs.store(out, i, element(a, i))
        mask[member] = reverses
        if reverses:
            _copy(a, at, out, at, n, reverses, rows_too)
        for i in rolled(at, at + n * n * is_lost):
            packs.store(out, i, packs.where(is_lost, np.nan, element(out, i)))
    return Operand(out, x.shape, x.strides), mask


@entry
def _reverse_rows(x: np.ndarray, count: int, a: np.ndarray, mask: np.ndarray, steps: np.ndarray) -> None:
    """`a` is the shape of the matrices."""
    n = a[-1]
    for member in rolled(0, count * (len(mask) > 0)):
        k = len(x) // (count * n)
        for i in rolled(0, n // 2 * mask[locate(steps, member)]):
            upper, lower = (member * n + i) * k, (member * n + n - 1 - i) * k
            for j in rolled(0, k):
                moved = element(x, upper + j)
                packs.store(x, upper + j, element(x, lower + j))
                packs.store(x, lower + j, moved)


def identity(a: Symbol, dtype: np.dtype) -> Symbol:
    return a.derived(Call(_identity, shape_of(Call(described, a.source, dtype)), dtype))


@entry
def _identity(shape: np.ndarray, dtype: np.dtype) -> np.ndarray:
    n = min(extent(shape, ZERO), extent(shape, ZERO + 1))
    values = np.empty(n * n, dtype)
    fill(values, 0)
    for i in rolled(0, n * n, n + 1):
        values[i] = 1
    return view(values, dtype, (n, n))


def sweeps(trans: Symbol) -> Symbol:
    return trans.derived(Call(_sweeps, as_integer(trans)))


@entry
def _sweeps(trans: int) -> tuple[int, int]:
    if not 0 <= trans <= 2:
        raise BadValue("trans must be 0, 1, 2, 'N', 'T' or 'C', not {}", trans)
    return lu_sweeps(plan.TRANSPOSED * (trans > 0) | plan.CONJUGATED * (trans == 2))


def row_order(pivots: Symbol, rows: Symbol, inverse: bool = False) -> Expression:
    return delivered(Call(_row_order, pivots.operand(), rows.source, inverse), _INT32, pivots.ndim)


@entry
def _row_order(pivots: Operand, rows: int, inverse: bool) -> Operand:
    out, count = allocate(joined(pivots.shape[:-1], (rows,)), np.int32), size_of(pivots.shape[:-1])
    listed = view(pivots.values, np.int32, (count, pivots.shape[-1]))
    order = view(out.values, np.int32, (count, rows))
    permutations(ZERO, count, listed, order, inverse)
    return out


def unpacked(packed: Symbol, order: Symbol, permute_l: bool, p_indices: bool) -> tuple[Symbol, ...]:
    """The results of `lu`, from the packed factors and the row of L that each row of the matrix has."""
    rows = order.operand()
    both = Call(_triangles, packed.operand(), values_of(rows), permute_l, packed.dtype)
    lower, upper = (packed.derived(delivered(Call(item, both, i), packed.dtype, packed.ndim)) for i in (0, 1))
    if permute_l:
        return lower, upper
    if p_indices:
        return order, lower, upper
    real = np.finfo(packed.dtype).dtype
    return packed.derived(delivered(Call(_one_hot, rows, real), real, packed.ndim)), lower, upper


@entry
def _triangles(
    packed: Operand, order: np.ndarray, permute_l: bool, dtype: np.dtype
) -> tuple[Operand, Operand]:
    batch, m, n = packed.shape[:-2], packed.shape[-2], packed.shape[-1]
    k = min(m, n)
    lower, upper = allocate(joined(batch, (m, k)), dtype), allocate(joined(batch, (k, n)), dtype)
    for row in rolled(0, len(order)):
        member, i = divmod(row, m)
        for j in rolled(0, n * (i < k)):
            upper.values[(member * k + i) * n + j] = packed.values[row * n + j] if j >= i else 0
        i = order[row] if permute_l else i
        for j in rolled(0, k):
            lower.values[row * k + j] = packed.values[(member * m + i) * n + j] if j < i else j == i
    return lower, upper


@entry
def _one_hot(order: Operand, dtype: np.dtype) -> Operand:
    m = order.shape[-1]
    out = allocate(joined(order.shape, (m,)), dtype)
    fill(out.values, 0)
    for row in rolled(0, len(order.values)):
        out.values[row * m + order.values[row]] = 1
    return out


def checked_pivots(pivots: Symbol) -> Expression:
    # A uint64 that wraps around to a negative pivot is refused as well.
    wide = _INT32 if as_array(pivots, "iu").dtype == _INT32 else INT64
    done = Call(_check_pivots, pivots.operand(wide, 1)) if pivots.ndim else None
    return Call(after, done, pivots.source)


@entry
def _check_pivots(pivots: Operand) -> None:
    values, n, look_ahead = pivots.values, pivots.shape[-1], True
    for i in rolled(0, values.size):
        if not 0 <= values[i] < n:
            raise BadValue("piv must be from 0 to {}, but has {}", n - 1, np.int64(values[i]))
    for start in rolled(0, values.size, n + (n == 0)):
        for i in rolled(0, n):
            look_ahead &= values[start + i] >= i
    if look_ahead:
        return
    last_seen = np.empty(n, np.intp)
    fill(last_seen, -1)
    for i in rolled(0, values.size):
        if last_seen[values[i]] == i // n:
            return
        last_seen[values[i]] = i // n
    raise ValueError("piv must be the row exchanges that lu_factor gives, but is an order of rows")


def checked_finite(a: Symbol, check: Any) -> Symbol:
    return a.after(a.derived(Call(_check_finite, values_of(a.operand()), as_flag(check))))


@entry
def _check_finite(values: np.ndarray, check: bool) -> None:
    for i in rolled(0, len(values) * check):
        if not np.isfinite(values[i]):
            raise ValueError("cho_factor: a must not contain infs or NaNs")
