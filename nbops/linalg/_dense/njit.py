"""What the dense functions do around their ops inside `@njit`: as `factors.py` and `pivots.py` in Python."""

from typing import Any, NamedTuple

import numpy as np

from nbops._backend import locate
from nbops._backend.simd.rolled import rolled
from nbops._families.batched.njit import core_axes, run
from nbops._njit.arguments import INT64, as_array, as_integer, shape_of
from nbops._njit.errors import BadValue
from nbops._njit.expressions import Call, Expression, entry
from nbops._njit.intrinsics import Operand, after, described, item, view
from nbops._njit.operands import ZERO, extent, fill, members, size_of
from nbops._njit.symbols import Symbol
from nbops.linalg._dense._cpu import plan
from nbops.linalg._dense._cpu.lopsided import SMALL, orient
from nbops.linalg._dense.backend import lu_sweeps
from nbops.linalg._dense.checks import in_double
from nbops.linalg._dense.lu import decompose

_INT32 = np.dtype(np.int32)
_FACTORING: Any = decompose.result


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
    oriented = Call(_oriented, a.operand(work, 2), not core)
    matrices, factors = Call(item, oriented, 0), []
    if b and b[0].ndim - core > a.ndim - 2:
        factors = [a.derived(x) for x in run(_FACTORING, _Converted(matrices, work, a.ndim))]
    out = run(op.result, _Converted(matrices, a.dtype, a.ndim), *b, *factors, **params)
    if not core:
        return tuple(map(a.derived, out)) if type(out) is tuple else a.derived(out)
    batch_ndim = a.derived(out).ndim - min([core, *(x.ndim for x in b)])
    done = Call(_reverse_rows, Call(described, out, work), batch_ndim, Call(item, oriented, 1), matrices)
    return a.derived(Call(after, done, out))


@entry
def _oriented(a: Operand, rows_too: bool) -> tuple[Operand, np.ndarray]:
    """`a`, or a copy in which some members are reversed; and then a mask of those."""
    n = a.shape[-1]
    count = a.values.size // (n * n) if n == a.shape[-2] > SMALL else 0
    values, mask = orient(a.values, count, n, rows_too)
    return Operand(values, a.shape, a.strides), mask


@entry
def _reverse_rows(x: Operand, batch_ndim: int, mask: np.ndarray, a: Operand) -> None:
    if len(mask) and x.values.size:
        batch, n = view(x.shape, x.shape, (batch_ndim,)), a.shape[-1]
        steps, k = members(a[1:], 2, batch)[1], x.values.size // (size_of(batch) * n)
        for member in rolled(0, size_of(batch)):
            for i in rolled(0, n // 2 * k if mask[locate(steps, member)] else 0):
                at, to = member * n * k + i, (member * n + n - 1 - i // k) * k + i % k
                x.values[at], x.values[to] = x.values[to], x.values[at]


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
