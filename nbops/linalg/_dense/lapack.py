"""Large matrices through SciPy's LAPACK, one after another: it has threads of its own."""

from typing import Any

import numpy as np

from nbops._core import Shape
from nbops._families.batched.driver import Task
from nbops.linalg._dense._cpu import plan

# Rows that are turned to Fortran order at a time. NumPy alone takes twice as long at n = 2048.
_BAND = 64
PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}


def routine(name: str, dtype: np.dtype) -> Any:
    from scipy.linalg import blas, lapack

    return getattr(blas if name == "trsm" else lapack, PREFIXES[dtype.char] + name)


def _fortran_members(shape: Shape, dtype: np.dtype) -> np.ndarray:
    return np.empty((*shape[:-2], shape[-1], shape[-2]), dtype).mT


def _first(failed: np.ndarray) -> int:
    return int(failed.argmax()) if failed.any() else plan.NO_FAILURE


def _has_zero_pivot(a: np.ndarray) -> np.ndarray:
    return (a.diagonal(0, -2, -1) == 0).any(-1)


def _getrf(a: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    lu, pivots = _fortran_members(a.shape, dtype), np.empty((*a.shape[:-2], min(a.shape[-2:])), np.int32)
    for index in np.ndindex(a.shape[:-2]):
        for top in range(0, a.shape[-2], _BAND):
            lu[index][top : top + _BAND] = a[index][top : top + _BAND]
        pivots[index] = routine("getrf", dtype)(lu[index], overwrite_a=True)[1]
    return lu, pivots


def factor(task: Task, a: np.ndarray, check: bool) -> tuple[np.ndarray, np.ndarray, int]:
    lu, pivots = _getrf(a, task.dtype)
    return lu, pivots, plan.NOT_FINITE if check and not np.isfinite(a).all() else _first(_has_zero_pivot(lu))


def determinant(task: Task, a: np.ndarray, pivots: np.ndarray | None = None) -> tuple[Any, ...]:
    signs, logs = np.empty(a.shape[:-2], task.dtype), np.empty(a.shape[:-2])
    with np.errstate(all="ignore"):
        for index in np.ndindex(signs.shape):
            lu, swaps = _getrf(a[index], task.dtype) if pivots is None else (a[index], pivots[index])
            diagonal, exchanges = lu.diagonal(), np.count_nonzero(swaps != np.arange(len(swaps)))
            signs[index] = np.sign(diagonal).prod() * (-1) ** exchanges + 0
            logs[index] = np.log(abs(diagonal)).sum()
        return *((signs, logs) if len(task.results) > 1 else (signs * np.exp(logs) + 0,)), plan.NO_FAILURE


def _solve_one(a: np.ndarray, pivots: np.ndarray | None, x: np.ndarray, sweeps: tuple[int, int]) -> None:
    """In place: `x` is in Fortran order."""
    laswp, trsm = routine("laswp", x.dtype), routine("trsm", x.dtype)
    if pivots is not None and not sweeps[0] & plan.TRANSPOSED:
        laswp(x, pivots, overwrite_a=True)
    for how in (how for how in sweeps if how != plan.NO_SWEEP):
        matrix, lower, transposed = a, bool(how & plan.LOWER), bool(how & plan.TRANSPOSED)
        if not a.flags.f_contiguous:
            matrix, lower, transposed = a.T, not lower, not transposed
        # BLAS conjugates only what it transposes, so the conjugate system is solved instead.
        conjugated = how & plan.CONJUGATED and x.dtype.kind == "c"
        if conjugated:
            np.conj(x, out=x)
        trsm(1, matrix, x, lower=lower, trans_a=transposed, diag=bool(how & plan.UNIT), overwrite_b=True)
        if conjugated:
            np.conj(x, out=x)
    if pivots is not None and sweeps[0] & plan.TRANSPOSED:
        laswp(x, pivots, inc=-1, overwrite_a=True)


def solve(task: Task, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, int]:
    return sweep(task, a, b, poisons=True, check=False, sweeps=plan.LU_SWEEPS, decomposes=True)


def sweep(
    task: Task,
    *arrays: np.ndarray,
    poisons: bool,
    check: bool,
    sweeps: tuple[int, int],
    decomposes: bool = False,
) -> tuple[np.ndarray, int]:
    """One call for each distinct matrix: the right sides that share it become its columns."""
    a, pivots, b = arrays if len(arrays) == 3 else (arrays[0], None, arrays[1])
    batch, dtype, n = task.batch, task.dtype, a.shape[-1]
    if check and not all(np.isfinite(x).all() for x in arrays[-2:]):
        return np.broadcast_to(b, batch + b.shape[-2:]), plan.NOT_FINITE
    own = np.broadcast_shapes(a.shape[:-2], () if pivots is None else pivots.shape[:-1], (1,) * len(batch))
    order = np.argsort([extent == 1 for extent in own], kind="stable")
    out = _fortran_members((*(batch[axis] for axis in order), *b.shape[-2:]), dtype)
    out = out.transpose(*np.argsort(order), -2, -1)
    out[...] = b
    a, singular = np.broadcast_to(a, (*own, n, n)), np.zeros(own, bool)
    for index in np.ndindex(own):
        matrix = a[index].astype(dtype, copy=False)
        swaps = None if pivots is None else np.broadcast_to(pivots, (*own, n))[index].astype(np.int32)
        if decomposes:
            matrix, swaps = _getrf(matrix, dtype)
        x = out[tuple(slice(None) if extent == 1 else i for i, extent in zip(index, own))]
        singular[index] = _has_zero_pivot(matrix)
        if singular[index] and poisons:
            x[...] = np.nan
        else:
            _solve_one(matrix, swaps, x.mT.reshape(-1, n).T, sweeps)
    return np.ascontiguousarray(out), _first(np.broadcast_to(singular, batch))


def cholesky(task: Task, a: np.ndarray, upper: bool) -> tuple[np.ndarray, int]:
    out, failed = np.empty(a.shape, task.dtype), np.zeros(a.shape[:-2], bool)
    for index in np.ndindex(failed.shape):
        out[index] = a[index]
        # LAPACK sees the transpose, whose factor is the transposed factor.
        _, info = routine("potrf", task.dtype)(out[index].T, lower=upper, overwrite_a=True)
        if info:
            # Some builds stop at a NaN, which is no failure in our kernels.
            failed[index] = not np.isnan(out[index][info - 1, info - 1])
            out[index] = np.nan
    return out, _first(failed)
