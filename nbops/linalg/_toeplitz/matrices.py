"""Toeplitz and circulant matrices, written out.

Inside nbops a Toeplitz matrix is one vector, its diagonals from the bottom left to the top right:
`matrix[i, j] = diagonals[rows - 1 - i + j]`. Reversed, they are those of the transpose.
"""

import math
from typing import Any

import numpy as np

from nbops._array.raw import NS_PER_BYTE, WORDS
from nbops._backend import run_chunks
from nbops._core import (
    Array,
    Gradients,
    Wanted,
    as_array,
    batch_shape,
    is_symbol,
    kernel_input,
    native,
    on_first_use,
    portable,
)
from nbops._families.batched import ResultRule, common_dtype
from nbops.linalg._toeplitz._cpu import diagonals as loops

_SUM_NS = 0.5
_in_compiled_code = on_first_use("nbops.linalg._toeplitz.njit:written_out")
_conjugate_objects = np.frompyfunc(lambda x: x.conjugate() if hasattr(x, "conjugate") else x, 1, 1)


@portable("c(m), r(n) -> (m,n)")
def toeplitz(c: Any, r: Any = None) -> Array:
    """The matrix with constant diagonals whose first column is `c` and whose first row is `r`.

    Elements are only moved, so any dtype will do, and NaN and -0.0 stay where they belong.

    Parameters
    ----------
    c : array_like, shape (..., m)
    r : array_like, shape (..., n), optional
        `r[..., 0]` is ignored. The default is `conj(c)`. Batch axes broadcast.

    Returns
    -------
    ndarray, shape (..., m, n)

    Examples
    --------
    >>> toeplitz([1, 2, 3], [0, 4, 5, 6])
    array([[1, 4, 5, 6],
           [2, 1, 4, 5],
           [3, 2, 1, 4]])
    """
    if is_symbol(c):
        return _in_compiled_code(c, r)
    c, r = column_and_row(c, r)
    return spread_diagonals(join_diagonals("toeplitz", c, r), rows=c.shape[-1], columns=r.shape[-1])


@portable("c(n) -> (n,n)")
def circulant(c: Any) -> Array:
    """The matrix whose first column is `c`, and in which each column is the last one rolled down.

    Parameters
    ----------
    c : array_like, shape (..., n)

    Returns
    -------
    ndarray, shape (..., n, n)

    Examples
    --------
    >>> circulant([1, 2, 3])
    array([[1, 3, 2],
           [2, 1, 3],
           [3, 2, 1]])
    """
    if is_symbol(c):
        return _in_compiled_code(c, c, wraps=True)
    c = _as_vector(c, "c")
    diagonals = np.concatenate((c[..., ::-1], c[..., :0:-1]), axis=-1)
    return spread_diagonals(diagonals, rows=c.shape[-1], columns=c.shape[-1])


def column_and_row(c: Any, r: Any) -> tuple[Array, Array]:
    """SciPy's `c` and `r` as arrays of at least one axis."""
    c = _as_vector(c, "c")
    if r is not None:
        return c, _as_vector(r, "r")
    if c.dtype.kind == "O":
        return c, _conjugate_objects(c)
    return c, np.conj(c) if c.dtype.kind == "c" else c


def _as_vector(x: Any, name: str) -> Array:
    x = as_array(x, name)
    return x if x.ndim else x.reshape(1)


def join_diagonals(function: str, c: Array, r: Array) -> Array:
    """The diagonals of the Toeplitz matrices with these first columns and rows."""
    if c.shape[:-1] != r.shape[:-1]:
        batch = batch_shape(function, (c.shape, r.shape), (1, 1))
        c, r = (np.broadcast_to(x, batch + x.shape[-1:]) for x in (c, r))
    return np.concatenate((c[..., ::-1], r[..., 1:]), axis=-1)


spread_spec = ResultRule(
    "spread_diagonals", "diagonals(d) -> (rows,columns)", lambda function, x: native(x.dtype)
)
sum_spec = ResultRule("sum_diagonals", "matrices(m,n) -> (m+n-1)", common_dtype)


def _spread_cpu(diagonals: np.ndarray, rows: int, columns: int) -> np.ndarray:
    out = np.empty((*diagonals.shape[:-1], rows, columns), native(diagonals.dtype))
    dtype = out.dtype
    if out.nbytes == 0:
        return out
    if dtype.hasobject:
        for row in range(rows):
            out[..., rows - 1 - row, :] = diagonals[..., row : row + columns]
        return out
    word = WORDS[math.gcd(dtype.itemsize, 8)]
    source = np.ascontiguousarray(diagonals, dtype).reshape(-1, diagonals.shape[-1]).view(word)
    target = out.reshape(-1, rows, columns).view(word)
    cost_ns = 2 + columns * dtype.itemsize * NS_PER_BYTE
    step = dtype.itemsize // word.itemsize
    run_chunks(loops.spread_diagonals, len(target) * rows, cost_ns, kernel_input(source), target, step)
    return out


def _spread_adjoint(
    g: Array, out: Array, wanted: Wanted, diagonals: Array, rows: int, columns: int
) -> Gradients:
    return (sum_diagonals(g) if rows and columns else None,)


def _sum_cpu(matrices: np.ndarray) -> np.ndarray:
    shape, dtype = sum_spec(matrices)
    rows, columns = matrices.shape[-2:]
    step = 2 if dtype.kind == "c" else 1
    real = np.dtype(np.float32 if dtype.itemsize <= 4 * step else np.float64)
    work = np.result_type(real, 1j) if step == 2 else real
    source = kernel_input(matrices, work).reshape(-1, rows, columns).view(real)
    out = np.empty((len(source), shape[-1] * step), real)
    cost_ns = _SUM_NS * rows * columns / shape[-1]
    run_chunks(loops.sum_diagonals, out.size, cost_ns, source, out, step, grain=64)
    return out.view(work).reshape(shape).astype(dtype, copy=False)


def _sum_adjoint(g: Array, out: Array, wanted: Wanted, matrices: Array) -> Gradients:
    return (spread_diagonals(g, rows=matrices.shape[-2], columns=matrices.shape[-1]),)


spread_diagonals = spread_spec.op(
    _spread_cpu,
    _spread_adjoint,
    reads="neither",
    cuda=on_first_use("nbops.linalg._toeplitz._cuda.diagonals:spread"),
    examples=lambda dtype: [((np.ones(3, dtype),), {"rows": 2, "columns": 2})],
)
sum_diagonals = sum_spec.op(
    _sum_cpu, _sum_adjoint, reads="neither", cuda=on_first_use("nbops.linalg._toeplitz._cuda.diagonals:total")
)
