"""`lapack` for a GPU. Our kernels solve tiny systems and factor small matrices; `vendor` does the rest.

A status is a scalar on the device, so that the host waits only if it asks for `int(status)`. A kernel that is
given float32 to work on in float64 may round its result too, which saves a pass.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbops._core import Array, Shape
from nbops._families.batched.driver import Task
from nbops._gpu import DeviceArray, arange, dense, empty, full, kernel, members, on_device
from nbops._gpu.threads import divided, first_item, item_step, locate
from nbops._gpu.toolkit import xp
from nbops.linalg._dense._cpu import plan
from nbops.linalg._dense._cpu.determinant import determinant as from_factors
from nbops.linalg._dense._cuda import in_registers, in_shared, vendor
from nbops.linalg._dense.adjoints import take_rows


def identity(n: int, dtype: np.dtype) -> DeviceArray:
    return DeviceArray(xp.eye(n, dtype=dtype))


def _stored(x: Array, dtype: np.dtype) -> np.dtype:
    """The dtype in which a kernel that works in `dtype` reads `x`: it widens float32 itself."""
    return np.dtype(np.float32) if x.dtype.char + dtype.char == "fd" else dtype


def _stacked(x: Array, batch: Shape, core_ndim: int = 2) -> Any:
    """With one batch axis."""
    core = x.shape[x.ndim - core_ndim :]
    return np.broadcast_to(on_device(x), batch + core).reshape(-1, *core)


def _copied(x: Array, dtype: np.dtype) -> Any:
    out = empty(x.shape, dtype)
    out[...] = x
    return out


def _has_zero_pivot(a: Array) -> Any:
    return np.any(np.diagonal(a, 0, -2, -1) == 0, axis=-1)


def _status(failed: Array, checked: Sequence[Array] = ()) -> Any:
    """`checked` must be finite."""
    status = np.where(failed.ravel(), arange(failed.size), plan.NO_FAILURE).min()
    for x in checked:
        status = np.where(np.isfinite(x).all(), status, plan.NOT_FINITE)
    return status


def factor(task: Task, a: Array, check: bool = False) -> tuple[Any, Any, Any]:
    (*batch, m, n), dtype = a.shape, task.dtype
    if (teams := in_shared.teams(m, n, dtype)) is None:
        lu = _copied(_stacked(a, a.shape[:-2]).mT, dtype)
        pivots = vendor.getrf(lu).reshape(*batch, -1)
        return lu.mT.reshape(a.shape), pivots, _status(_has_zero_pivot(lu), [a] if check else ())
    lu = empty(a.shape, dtype)
    pivots = empty((*batch, min(m, n)), np.int32)
    status = full(1, plan.NO_FAILURE, np.int64)
    operands = (dense(a, _stored(a, dtype)).ravel(), m, n), lu.ravel(), pivots.ravel(), tuple(teams)
    in_shared.factor_kernel(dtype.type).launch(-(-math.prod(batch) // teams.group), *operands, check, status)
    return lu, pivots, status.reshape(())


def determinant(task: Task, a: Array, pivots: Any = None) -> tuple[Any, ...]:
    batch, result, count = a.shape[:-2], _stored(a, task.dtype).char, len(task.results)
    if not a.size:
        return *(full(batch, 1, result), full(batch, 0, result.lower()))[:count], plan.NO_FAILURE
    outputs = empty(batch, result), empty(batch if count > 1 else 0, result.lower())
    lu, pivots = factor(task, a)[:2] if pivots is None else (a, pivots)
    # Only the diagonal is read, so cuSOLVER's order will do.
    lu = lu.mT if lu.mT.flags.c_contiguous else lu
    lu, steps = members(lu, 2, batch, task.dtype)
    pivots, pivot_steps = members(pivots, 1, batch, np.int32)
    operands = (lu.ravel(), steps), (pivots.ravel(), pivot_steps), a.shape[-1], *(x.ravel() for x in outputs)
    _determinants.over(outputs[0].size, *operands)
    return *outputs[:count], plan.NO_FAILURE


@kernel()
def _determinants(lu: Any, pivots: Any, n: int, values: Any, logs: Any) -> None:
    for member in range(first_item(), values.size, item_step()):
        diagonal = lu[0], locate(lu[1], member) * n * n, n + 1
        listed = pivots[0], locate(pivots[1], member) * n, 1
        values[member], log = from_factors(diagonal, listed, n, logs.size > 0)
        if logs.size:
            logs[member] = log


def solve(task: Task, a: Array, b: Array) -> tuple[Any, Any]:
    (n, width), count, dtype = b.shape[-2:], math.prod(task.batch), task.dtype
    if a.size < count * n * n or width > n or not in_registers.fits(n, dtype):
        return sweep(task, *factor(task, a)[:2], b, poisons=True, check=False, sweeps=plan.LU_SWEEPS)
    matrices, (sides, steps) = dense(a, _stored(a, dtype)), members(b, 2, task.batch, _stored(b, dtype))
    out = empty((count, n, width), np.promote_types(matrices.dtype, sides.dtype))
    status = full(1, plan.NO_FAILURE, np.int64)
    operands = matrices.ravel(), sides.ravel(), steps, width, out.ravel(), status
    in_registers.solve_kernel(n, dtype.type).launch(-(-count // in_registers.THREADS), *operands)
    return out, status.reshape(())


def sweep(task: Task, *arrays: Array, poisons: bool, check: bool, sweeps: tuple[int, int]) -> tuple[Any, Any]:
    """The batch axes along which a matrix is shared join the columns of its right side."""
    a, pivots, b = arrays if len(arrays) == 3 else (arrays[0], None, arrays[1])
    batch, n, out = task.batch, a.shape[-1], empty(task.batch + b.shape[-2:], task.dtype)
    own = np.broadcast_shapes(a.shape[:-2], () if pivots is None else pivots.shape[:-1], (1,) * len(batch))
    shared = [axis for axis, extent in enumerate(own) if extent == 1]
    both: Any = out, np.broadcast_to(on_device(b), out.shape)
    target, sides = (np.moveaxis(x, shared, range(-1 - len(shared), -1)) for x in both)
    a, x = _stacked(a, own), sides.reshape(math.prod(own), n, -1)
    is_transposed = bool(sweeps[0] & plan.TRANSPOSED)
    order = None if pivots is None else _stacked(row_order(pivots, n, is_transposed), own, 1)
    x = _substitute(a, x if order is None or is_transposed else take_rows(x, order), task.dtype, sweeps)
    x, singular = take_rows(x, order) if order is not None and is_transposed else x, _has_zero_pivot(a)
    target[...] = (np.where(singular[:, None, None], np.nan, x) if poisons else x).reshape(target.shape)
    return out, _status(np.broadcast_to(singular.reshape(own), batch), arrays[-2:] if check else ())


def _substitute(a: Array, b: Array, dtype: np.dtype, sweeps: tuple[int, int]) -> Any:
    is_fortran = a.mT.flags.c_contiguous
    matrices, x = dense(a.mT if is_fortran else a, dtype), _copied(b.mT, dtype)
    for how in (how for how in sweeps if how != plan.NO_SWEEP):
        lower, transposed = (bool(how & flag) == is_fortran for flag in (plan.LOWER, plan.TRANSPOSED))
        # BLAS conjugates only what it transposes, so the conjugate system is solved instead.
        turn: Any = np.conj if how & plan.CONJUGATED and dtype.kind == "c" else dense
        vendor.trsm(matrices, x := turn(x), lower, transposed, bool(how & plan.UNIT))
        x = turn(x)
    return x.mT


def cholesky(task: Task, a: Array, upper: bool) -> tuple[Any, Any]:
    lower = np.tril(_stacked(a.mT if upper else a, a.shape[:-2]))
    out = _copied(lower, task.dtype)
    # A NaN is no failure in our kernels.
    broken, has_nan = vendor.potrf(out), np.any(np.isnan(lower), axis=(1, 2))
    out = np.where(broken[:, None, None], np.nan, np.tril(out))
    return (out.mT if upper else out).reshape(a.shape), _status(broken & ~has_nan)


def row_order(pivots: Array, rows: int, inverse: bool = False) -> Any:
    out = empty((*pivots.shape[:-1], rows), np.int32)
    _follow_rows.over(out.size, dense(pivots, np.int32).ravel(), pivots.shape[-1], out.ravel(), rows, inverse)
    return out


@kernel()
def _follow_rows(pivots: Any, rank: int, out: Any, rows: int, inverse: bool) -> None:
    """Each thread follows one row through all the exchanges: more work than making them, but no waiting."""
    for item in range(first_item(), out.size, item_step()):
        member, start = divided(item, rows)
        row = np.int32(start)
        for i in range(rank):
            k = np.int32(i if inverse else rank - 1 - i)
            partner = pivots[np.uint64(member * rank + k)]
            row = partner if row == k else k if row == partner else row
        out[item] = row
