"""Matrices that are too large for a block, through cuSOLVER and cuBLAS. A batch has one axis."""

from typing import Any

import numpy as np

from nbops._gpu import DeviceArray, arange, dense, empty
from nbops.linalg._dense._cpu import plan
from nbops.linalg._dense._cuda import vendor
from nbops.linalg._dense.adjoints import take_rows


def _copied(x: DeviceArray, dtype: np.dtype) -> Any:
    out = empty(x.shape, dtype)
    out[...] = x
    return out


def _has_zero_pivot(a: DeviceArray) -> Any:
    return np.any(np.diagonal(a, 0, 1, 2) == 0, axis=1)


def _status(failed: Any, options: int = 0, *operands: DeviceArray) -> Any:
    status = np.where(failed, arange(len(failed)), plan.NO_FAILURE).min()
    for flag, x in zip((plan.CHECK_MATRIX, plan.CHECK_RIGHT_SIDE), operands):
        if options & flag:
            status = np.where(np.isfinite(x).all(), status, plan.NOT_FINITE)
    return status


def factor(a: DeviceArray, dtype: np.dtype, options: int) -> tuple[Any, DeviceArray, Any]:
    lu = _copied(a.mT, dtype)
    pivots = vendor.getrf(lu)
    return lu.mT, pivots, _status(_has_zero_pivot(lu), options, a)


def solve(
    a: Any, order: Any, b: Any, dtype: np.dtype, options: int, sweeps: tuple[int, int]
) -> tuple[Any, Any]:
    """`order` is None, or rearranges the rows: those of `b`, or for a transposed system the solution's."""
    is_transposed, singular = bool(sweeps[0] & plan.TRANSPOSED), _has_zero_pivot(a)
    rows: Any = b if order is None or is_transposed else take_rows(b, order)
    x = _copied(rows.mT, dtype)
    is_fortran = a.mT.flags.c_contiguous
    matrices = dense(a.mT if is_fortran else a, dtype)
    for how in (how for how in sweeps if how != plan.NO_SWEEP):
        lower, transposed = (bool(how & flag) == is_fortran for flag in (plan.LOWER, plan.TRANSPOSED))
        # BLAS conjugates only what it transposes, so the conjugate system is solved instead.
        turn: Any = np.conj if how & plan.CONJUGATED and dtype.kind == "c" else dense
        vendor.trsm(matrices, x := turn(x), lower, transposed, bool(how & plan.UNIT))
        x = turn(x)
    x = take_rows(x.mT, order) if order is not None and is_transposed else x.mT
    if options & plan.SINGULAR_IS_NAN:
        x = np.where(singular[:, None, None], np.nan, x)
    return x, _status(singular, options, a, b)


def cholesky(a: Any, dtype: np.dtype, upper: bool) -> tuple[Any, Any]:
    a = np.tril(a.mT if upper else a)
    factor = _copied(a, dtype)
    # A NaN is no failure in our kernels.
    broken, has_nan = vendor.potrf(factor), np.any(np.isnan(a), axis=(1, 2))
    factor = np.where(broken[:, None, None], np.nan, np.tril(factor))
    return factor.mT if upper else factor, _status(broken & ~has_nan)
