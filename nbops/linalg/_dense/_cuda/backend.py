"""`lapack` for a GPU: a matrix goes into a thread's registers, a block's shared memory, or cuSOLVER.

A status may be a scalar on the device, so that the host waits only if it asks for `int(status)`. A kernel
that is given float32 to work on in float64 may round its result too, which saves a pass.
"""

import math
import sys
from typing import Any

import numpy as np

from nbops._core import Shape
from nbops._gpu import IN_ORDER, DeviceArray, dense, empty, full, members, on_device
from nbops._gpu.toolkit import xp
from nbops.linalg._dense._cpu import plan
from nbops.linalg._dense._cuda import in_registers, in_shared, large
from nbops.linalg._dense._cuda.pivots import determinants, follow_rows
from nbops.linalg._dense._cuda.staging import as_batch
from nbops.linalg._dense._cuda.sweeps import Strips, strips, sweep_kernel

# Fewer take no longer than a launch in shared memory, whose kernels need not be compiled for each order.
_FEWEST_IN_REGISTERS = 1000
# From this order on, right sides that share a matrix are worth copying to make them its columns.
_FEWEST_ROWS_TO_FOLD = 17


def identity(n: int, dtype: np.dtype) -> DeviceArray:
    return DeviceArray(xp.eye(n, dtype=dtype))


def _new_status() -> DeviceArray:
    return full(1, plan.NO_FAILURE, np.int64)


def _stored(x: Any, dtype: np.dtype) -> np.dtype:
    """The dtype in which a kernel that works in `dtype` reads `x`: it widens float32 itself."""
    return np.dtype(np.float32) if x.dtype.char + dtype.char == "fd" else dtype


def _elements(x: Any, dtype: np.dtype) -> DeviceArray:
    return dense(x, _stored(x, dtype)).ravel()


def _goes_in_registers(a: Any, dtype: np.dtype) -> bool:
    *batch, m, n = a.shape
    return m == n and in_registers.fits(n, dtype) and math.prod(batch) >= _FEWEST_IN_REGISTERS


def _factor_in_registers(a: Any, dtype: np.dtype, outputs: tuple[DeviceArray, ...], options: int) -> Any:
    status, blocks = _new_status(), -(-math.prod(a.shape[:-2]) // in_registers.THREADS)
    kernel = in_registers.factor_kernel(a.shape[-1], dtype.type)
    kernel.launch(blocks, _elements(a, dtype), *(x.ravel() for x in outputs), options, status)
    return status.reshape(())


def _along_one_axis(x: Any, batch: Shape, core_ndim: int = 2) -> Any:
    core = x.shape[x.ndim - core_ndim :]
    return np.broadcast_to(on_device(x), batch + core).reshape(-1, *core)


def factor(a: Any, dtype: np.dtype, options: int) -> tuple[Any, Any, Any]:
    batch, (m, n), count = a.shape[:-2], a.shape[-2:], math.prod(a.shape[:-2])
    if (teams := in_shared.teams(m, n, dtype)) is None:
        lu, pivots, status = large.factor(_along_one_axis(a, batch), dtype, options)
        return lu.reshape(a.shape), pivots.reshape(*batch, -1), status
    lu, pivots = empty(a.shape, dtype), empty((*batch, min(m, n)), np.int32)
    if _goes_in_registers(a, dtype):
        return lu, pivots, _factor_in_registers(a, dtype, (lu, pivots, empty(0, dtype.char.lower())), options)
    operands = (_elements(a, dtype), m, n), lu.ravel(), pivots.ravel(), tuple(teams), options
    blocks, status = -(-count // teams.group), _new_status()
    in_shared.factor_kernel(dtype.type).launch(blocks, count, *operands, status)
    return lu, pivots, status.reshape(())


def determinant(a: Any, pivots: Any, dtype: np.dtype, logarithm: bool) -> Any:
    batch, result = a.shape[:-2], _stored(a, dtype).char
    if not a.size:
        return full(batch, 1, result), full(batch, 0, result.lower())
    values, logs = empty(batch, result), empty(batch if logarithm else 0, result.lower())
    if pivots is None and _goes_in_registers(a, dtype):
        _factor_in_registers(a, dtype, (values, empty(0, np.int32), logs), plan.DETERMINANT)
    else:
        lu, pivots = factor(a, dtype, 0)[:2] if pivots is None else (a, pivots)
        # Only the diagonal is read, so cuSOLVER's order will do.
        lu, steps = members(lu.mT if lu.mT.flags.c_contiguous else lu, 2, batch, dtype)
        operands = lu.ravel(), steps, *members(pivots, 1, batch, np.int32)
        determinants.over(values.size, *operands, (values.ravel(), logs.ravel()))
    return values, logs


def solve(
    a: Any, pivots: Any, b: Any, batch: Shape, dtype: np.dtype, options: int, sweeps: tuple[int, int]
) -> tuple[Any, Any]:
    n, width = b.shape[-2:]
    if options & plan.DECOMPOSE:
        if a.size == math.prod(batch) * n * n and width <= n and _goes_in_registers(a, dtype):
            return _solve_in_registers(a, b, batch, dtype)
        a, pivots, _ = factor(a, dtype, 0)
    own = np.broadcast_shapes(a.shape[:-2], () if pivots is None else pivots.shape[:-1], (1,) * len(batch))
    out, layout = empty((*batch, n, width), dtype), strips(n, width, dtype)
    if own != batch and (layout is None or n >= _FEWEST_ROWS_TO_FOLD):
        return out, _solve_folded(a, pivots, b, out, own, options & ~plan.DECOMPOSE, sweeps)
    if layout is not None:
        return out, _solve_in_shared(a, pivots, b, out, layout, options, sweeps)
    order = None
    if pivots is not None:
        order = _along_one_axis(permutations(pivots, n, bool(sweeps[0] & plan.TRANSPOSED)), batch, 1)
    x, status = large.solve(
        _along_one_axis(a, batch), order, _along_one_axis(b, batch), dtype, options, sweeps
    )
    out[...] = x.reshape(out.shape)
    return out, status


def _solve_in_registers(a: Any, b: Any, batch: Shape, dtype: np.dtype) -> tuple[Any, Any]:
    matrices, (sides, steps) = _elements(a, dtype), members(b, 2, batch, _stored(b, dtype))
    out, status = empty(batch + b.shape[-2:], np.promote_types(matrices.dtype, sides.dtype)), _new_status()
    kernel, blocks = (
        in_registers.solve_kernel(a.shape[-1], dtype.type),
        -(-math.prod(batch) // in_registers.THREADS),
    )
    kernel.launch(blocks, matrices, as_batch(sides), steps, out.ravel(), status)
    return out, status.reshape(())


def _solve_in_shared(
    a: Any, pivots: Any, b: Any, out: Any, layout: Strips, options: int, sweeps: tuple[int, int]
) -> Any:
    batch, count, status = out.shape[:-2], math.prod(out.shape[:-2]), _new_status()
    (a, a_steps), (b, b_steps) = (members(x, 2, batch, out.dtype) for x in (a, b))
    listed, steps = (empty(0, np.int32), IN_ORDER) if pivots is None else members(pivots, 1, batch, np.int32)
    operands = (as_batch(a), as_batch(b), listed.ravel()), (a_steps, b_steps, steps), out.ravel()
    blocks = -(-count // layout.group) * layout.per_member
    sweep_kernel(out.dtype.type).launch(blocks, count, *operands, tuple(layout), sweeps, options, status)
    return status.reshape(())


def _solve_folded(
    a: Any, pivots: Any, b: Any, out: Any, own: Shape, options: int, sweeps: tuple[int, int]
) -> int:
    """The batch axes along which a matrix is shared join the columns of its right side."""
    shared = [axis for axis, extent in enumerate(own) if extent == 1]
    moved = list(range(-1 - len(shared), -1))
    target: Any = np.moveaxis(out, shared, moved)
    sides: Any = np.moveaxis(np.broadcast_to(on_device(b), out.shape), shared, moved)
    x, status = solve(a, pivots, sides.reshape(*own, b.shape[-2], -1), own, out.dtype, options, sweeps)
    target[...] = x.reshape(target.shape)
    if (status := int(status)) in (plan.NOT_FINITE, plan.NO_FAILURE):
        return status
    return int(np.ravel_multi_index(np.unravel_index(status, own), out.shape[:-2]))


def cholesky(a: Any, dtype: np.dtype, upper: bool) -> tuple[Any, Any]:
    batch, n, count = a.shape[:-2], a.shape[-1], math.prod(a.shape[:-2])
    if (teams := in_shared.teams(n, n, dtype)) is None:
        out, status = large.cholesky(_along_one_axis(a, batch), dtype, upper)
        return out.reshape(a.shape), status
    out, status = empty(a.shape, _stored(a, dtype)), _new_status()
    operands = (_elements(a, dtype), n, n), out.ravel(), tuple(teams), upper, status
    in_shared.cholesky_kernel(dtype.type).launch(-(-count // teams.group), count, *operands)
    return out, status.reshape(())


def permutations(pivots: Any, rows: int, inverse: bool = False) -> DeviceArray:
    out = empty((*pivots.shape[:-1], rows), np.int32)
    follow_rows.over(
        out.size, dense(pivots, np.int32).ravel(), pivots.shape[-1], out.ravel(), rows, bool(inverse)
    )
    return out


def run(function: Any, *args: Any, **params: Any) -> Any:
    """`function`, with this module for its library."""
    return function(sys.modules[__name__], *args, **params)
