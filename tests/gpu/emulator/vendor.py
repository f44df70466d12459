"""SciPy's LAPACK and BLAS, behind the part of CuPy's bindings to cuSOLVER and cuBLAS that nbops calls."""

import functools
import importlib
from types import SimpleNamespace

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

# As `cupy.cuda.cublas`, but without loading NVIDIA's library first.
real_cublas = importlib.import_module("cupy_backends.cuda.libs.cublas")
_WORKSPACE = 7


def at(address, dtype, *shape):
    """The array in C order that lies at an address."""
    interface = {"data": (int(address), False), "typestr": np.dtype(dtype).str, "shape": shape, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _matrix(address, dtype, rows, columns, leading):
    assert leading >= max(rows, 1)
    return at(address, dtype, columns, leading).T[:rows]


def _getrf(dtype, handle, m, n, a, lda, work, pivots, info):
    a = _matrix(a, dtype, m, n, lda)
    a[...], swaps, at(info, np.int32, 1)[0] = get_lapack_funcs("getrf", dtype=dtype)(a)
    at(pivots, np.int32, min(m, n))[:] = swaps + 1


def _getrf_batched(dtype, handle, n, members, lda, pivots, info, count):
    for i, a in enumerate(at(members, np.uintp, count)):
        _getrf(dtype, handle, n, n, a, lda, None, pivots + 4 * n * i, info + 4 * i)


def _potrf(dtype, handle, fill, n, a, lda, work, work_size, info):
    assert work_size >= _WORKSPACE
    a, lower = _matrix(a, dtype, n, n, lda), fill == real_cublas.CUBLAS_FILL_MODE_LOWER
    a[...], at(info, np.int32, 1)[0] = get_lapack_funcs("potrf", dtype=dtype)(a, lower, clean=False)


def _potrf_batched(dtype, handle, fill, n, members, lda, info, count):
    for i, a in enumerate(at(members, np.uintp, count)):
        _potrf(dtype, handle, fill, n, a, lda, None, _WORKSPACE, info + 4 * i)


def _trsm(dtype, handle, side, fill, operation, diagonal, m, n, alpha, a, lda, b, ldb):
    assert side == real_cublas.CUBLAS_SIDE_LEFT
    b = _matrix(b, dtype, m, n, ldb)
    b[...] = get_blas_funcs("trsm", dtype=dtype)(
        at(alpha, dtype, 1)[0],
        _matrix(a, dtype, m, m, lda),
        b,
        lower=fill == real_cublas.CUBLAS_FILL_MODE_LOWER,
        trans_a=operation,
        diag=diagonal == real_cublas.CUBLAS_DIAG_UNIT,
    )


def _trsm_batched(*args):
    *how, members, lda, sides, ldb, count = args
    for a, b in zip(at(members, np.uintp, count), at(sides, np.uintp, count)):
        _trsm(*how, a, lda, b, ldb)


def _library(**routines):
    dtypes = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}
    return {p + name: functools.partial(f, dtypes[p]) for p in dtypes for name, f in routines.items()}


cublas = SimpleNamespace(
    **_library(getrfBatched=_getrf_batched, trsm=_trsm, trsmBatched=_trsm_batched),
    **{name: x for name, x in vars(real_cublas).items() if name.startswith("CUBLAS_")},
)
cusolver = SimpleNamespace(
    **_library(getrf=_getrf, potrf=_potrf, potrfBatched=_potrf_batched),
    **_library(getrf_bufferSize=lambda *args: _WORKSPACE, potrf_bufferSize=lambda *args: _WORKSPACE),
)
