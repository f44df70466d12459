"""cuSOLVER's and cuBLAS's routines, through CuPy's bindings, which put them on its current stream.

CuPy's own functions would hide `info`, or wait for it and warn. Each routine here works in place on a batch
in C order, whose members Fortran sees transposed.
"""

from typing import Any

import numpy as np

from nbops._gpu import DeviceArray, empty
from nbops._gpu.toolkit import xp
from nbops.linalg._dense.lapack import PREFIXES

# A batched routine gives a member one block. It pays from a member for each so many elements of one.
_ELEMENTS_PER_MEMBER = 256**2


def _is_batched(a: DeviceArray) -> bool:
    return len(a) > 1 and a.shape[1] == a.shape[2] and len(a) * _ELEMENTS_PER_MEMBER >= a.shape[1] ** 2


def _call(library: str, name: str, dtype: np.dtype, *args: Any) -> Any:
    """Arrays go as their addresses."""
    handle = getattr(xp.cuda.device, f"get_{library}_handle")()
    function = getattr(getattr(xp.cuda, library), PREFIXES[dtype.char] + name)
    return function(handle, *(x.data.data.ptr if type(x) is DeviceArray else x for x in args))


def _addresses(a: DeviceArray) -> DeviceArray:
    start = a.data.data.ptr
    return DeviceArray(xp.arange(start, start + a.nbytes, a.nbytes // len(a), dtype=np.uintp))


def getrf(a: DeviceArray) -> DeviceArray:
    """Gives the pivots, counted from 0."""
    (count, n, m), dtype = a.shape, a.dtype
    pivots, info = empty((count, min(m, n)), np.int32), empty(count, np.int32)
    if _is_batched(a):
        _call("cublas", "getrfBatched", dtype, n, _addresses(a), n, pivots, info, count)
    else:
        space = empty(_call("cusolver", "getrf_bufferSize", dtype, m, n, a, m), dtype)
        for matrix, listed in zip(a, pivots):
            _call("cusolver", "getrf", dtype, m, n, matrix, m, space, listed, info)
    # Nothing says which row they choose from a column of NaNs.
    return np.clip(pivots - 1, 0, m - 1)


def potrf(a: DeviceArray) -> DeviceArray:
    """For Fortran's upper triangle. Gives whether each member's factorisation broke down."""
    (count, n, _), dtype = a.shape, a.dtype
    info = empty((count, 1), np.int32)
    upper = xp.cuda.cublas.CUBLAS_FILL_MODE_UPPER
    if _is_batched(a):
        _call("cusolver", "potrfBatched", dtype, upper, n, _addresses(a), n, info, count)
    else:
        space = empty(_call("cusolver", "potrf_bufferSize", dtype, upper, n, a, n), dtype)
        for matrix, outcome in zip(a, info):
            _call("cusolver", "potrf", dtype, upper, n, matrix, n, space, space.size, outcome)
    return info[:, 0] != 0


def trsm(a: DeviceArray, x: DeviceArray, lower: bool, transposed: bool, unit: bool) -> None:
    (count, width, n), dtype = x.shape, x.dtype
    blas, one = xp.cuda.cublas, np.ones(1, dtype)
    fill = blas.CUBLAS_FILL_MODE_LOWER if lower else blas.CUBLAS_FILL_MODE_UPPER
    operation = blas.CUBLAS_OP_T if transposed else blas.CUBLAS_OP_N
    diagonal = blas.CUBLAS_DIAG_UNIT if unit else blas.CUBLAS_DIAG_NON_UNIT
    how = blas.CUBLAS_SIDE_LEFT, fill, operation, diagonal, n, width, one.ctypes.data
    if _is_batched(a):
        _call("cublas", "trsmBatched", dtype, *how, _addresses(a), n, _addresses(x), n, count)
    else:
        for matrix, sides in zip(a, x):
            _call("cublas", "trsm", dtype, *how, matrix, n, sides, n)
