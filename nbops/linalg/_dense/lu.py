"""LU factors with partial pivoting, in three forms."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nbops._array.linalg.matmul import matmul
from nbops._core import Array, Gradients, Op, Spec, Wanted, lies_on_gpu, on_device_of, portable
from nbops.linalg._dense import backend as _dense_backend
from nbops.linalg._dense._cpu import plan
from nbops.linalg._dense.adjoints import harmless, take_rows, unused
from nbops.linalg._dense.backend import on_gpu
from nbops.linalg._dense.checks import as_matrix, check_finiteness, warn_caller, which_matrix, working_dtype
from nbops.linalg._dense.triangular import sweep

_INT32 = np.dtype(np.int32)
# Making the masks of L and U takes longer than factoring a matrix of up to so many rows.
_MOST_ROWS_CACHED = 32


def _order(pivots: Array, *, rows: int, inverse: bool = False, backend: Any = _dense_backend) -> Array:
    return backend.permutations(pivots, rows, inverse)


def _order_result(pivots: Array, *, rows: int, inverse: bool = False) -> Spec:
    return Spec((*pivots.shape[:-1], rows), _INT32)


#: `row_order(pivots, rows=m)` is the `perm` with `a[perm] = L @ U`, from pivots that are known to be sound.
row_order = Op("lu_row_order", _order, None, _order_result, "batched", cuda=on_gpu(_order))


def _result(a: Array, *, function: str, **params: Any) -> tuple[Spec, Spec]:
    return Spec(a.shape, working_dtype(function, a.dtype)), Spec((*a.shape[:-2], min(a.shape[-2:])), _INT32)


def _forward(
    a: Array, *, function: str, check: bool = False, warn: bool = False, backend: Any = _dense_backend
) -> tuple[Array, ...]:
    dtype = working_dtype(function, a.dtype)
    packed, pivots, status = backend.factor(a, dtype, plan.CHECK_MATRIX if check else 0)
    status = int(status) if check or warn else plan.NO_FAILURE
    check_finiteness(function, status, a=a)
    if warn and status != plan.NO_FAILURE:
        from scipy.linalg import LinAlgWarning

        message = f"Singular matrix: {which_matrix(status, a.shape[:-2])} has a pivot that is exactly zero"
        warn_caller(message, LinAlgWarning)
    return packed, pivots


def _over_lower(square: Array, x: Array) -> Array:
    """L⁻ᵀ x."""
    return sweep(square, x, how=plan.LOWER | plan.UNIT | plan.TRANSPOSED)


def _over_upper(square: Array, x: Array) -> Array:
    """x U⁻ᵀ."""
    return sweep(square, x.mT, how=plan.UPPER).mT


def _adjoint(g: tuple[Array, ...], out: tuple[Array, ...], wanted: Wanted, a: Array, **_: Any) -> Gradients:
    """Back through the blocks of P A: U₂₂ = A₂₂ - L₂₁ U₁₂, U₁₂ = L₁₁⁻¹ A₁₂, L₂₁ = A₂₁ U₁₁⁻¹, A₁₁ = L₁₁ U₁₁.

    The first block has the pivots that something is divided by, so a last pivot may be 0. In it,
    L⁻¹ dA U⁻¹ = L⁻¹ dL + dU U⁻¹ splits into a strictly lower and an upper triangle.
    """
    (gp, _unused), (packed, pivots), (m, n) = g, out, a.shape[-2:]
    if gp is None or not a.size:
        return (None,)
    packed, r = harmless(packed, unused(gp, (-2, -1))), min(m - 1, n)
    square, l21, u12, g22 = packed[..., :r, :r], packed[..., r:, :r], packed[..., :r, r:], gp[..., r:, r:]
    g12 = _over_lower(square, gp[..., :r, r:] - matmul(l21.mT, g22))
    g21 = _over_upper(square, gp[..., r:, :r] - matmul(g22, u12.mT))
    gl = np.tril(gp[..., :r, :r] - matmul(g12, u12.mT), -1)
    gu = np.triu(gp[..., :r, :r] - matmul(l21.mT, g21))
    middle = np.tril(gl + matmul(np.tril(square, -1).mT, gl), -1) + np.triu(matmul(gu, np.triu(square).mT))
    g11 = _over_lower(square, _over_upper(square, middle))
    whole = np.concatenate([np.concatenate(row, axis=-1) for row in ([g11, g12], [g21, g22])], axis=-2)
    return (take_rows(whole, row_order(pivots, rows=m, inverse=True)),)


#: `decompose(a, function=name)` gives the packed factors and LAPACK's pivots.
decompose = Op("lu_factor", _forward, _adjoint, _result, "batched", "output", on_gpu(_forward))


@portable("a(m,n) -> (m,n), (k)")
def lu_factor(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, Array]:
    """LU factors for `lu_solve`, as `scipy.linalg.lu_factor` gives them.

    Parameters
    ----------
    a : (..., m, n) array_like
    overwrite_a : bool
        Ignored.
    check_finite : bool
        Raise `ValueError` for an inf or a NaN.

    Returns
    -------
    lu : (..., m, n) ndarray
        L below the diagonal, and U on and above it.
    piv : (..., min(m, n)) ndarray of int32
        At step i, row i was exchanged with row `piv[i]`.

    Warns
    -----
    scipy.linalg.LinAlgWarning
        If a pivot is exactly zero.

    Examples
    --------
    >>> lu, piv = lu_factor([[1, 3], [2, 4]])
    >>> lu.tolist(), piv.tolist()
    ([[2.0, 4.0], [0.5, 1.0]], [1, 1])
    """
    a = as_matrix("lu_factor", a, "a", square=False)
    return decompose(a, function="lu_factor", check=bool(check_finite), warn=True)


@portable("a(m,n) -> (m,n), (m)")
def lu_packed(a: ArrayLike, index_dtype: DTypeLike = np.int32) -> tuple[Array, Array]:
    """LU factors with partial pivoting, and the order of the rows: `a[perm] = L @ U`.

    A singular matrix is no error, and an inf or a NaN affects only its own matrix.

    Parameters
    ----------
    a : (..., m, n) array_like
    index_dtype : integer dtype

    Returns
    -------
    lu : (..., m, n) ndarray
        L below the diagonal, and U on and above it. L has ones on its diagonal.
    perm : (..., m) ndarray of `index_dtype`

    Raises
    ------
    TypeError
        If `index_dtype` is not an integer dtype.
    ValueError
        If it is too narrow to number the rows.

    Examples
    --------
    >>> lu_packed([[1, 3], [2, 4]])
    (array([[2. , 4. ],
           [0.5, 1. ]]), array([1, 0], dtype=int32))
    """
    a, index_dtype = as_matrix("lu_packed", a, "a", square=False), np.dtype(index_dtype)
    rows = a.shape[-2]
    if index_dtype.kind not in "iu":
        raise TypeError(f"index_dtype must be an integer dtype, not {index_dtype}")
    if index_dtype != _INT32 and rows - 1 > np.iinfo(index_dtype.name).max:
        raise ValueError(f"index_dtype {index_dtype} cannot number {rows} rows")
    packed, pivots = decompose(a, function="lu_packed")
    order = row_order(pivots, rows=rows)
    return packed, order if index_dtype == _INT32 else order.astype(index_dtype)


def _masks(m: int, k: int, like: Array = None) -> tuple[Array, Array]:
    if lies_on_gpu(like):
        rows, columns = on_device_of(np.arange(m)[:, None], like), np.arange(k)
        return rows > columns, rows == columns
    return np.tri(m, k, -1, bool), np.eye(m, k, dtype=bool)


_small_masks = functools.lru_cache(maxsize=32)(_masks)


@portable("a(m,n) -> (m,m), (m,k), (k,n)")
def lu(
    a: ArrayLike,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> tuple[Array, ...]:
    """P, L and U with `a = P @ L @ U`, as `scipy.linalg.lu` gives them.

    Parameters
    ----------
    a : (..., m, n) array_like
    permute_l : bool
        Give `(P @ L, U)`.
    overwrite_a : bool
        Ignored.
    check_finite : bool
        Raise `ValueError` for an inf or a NaN.
    p_indices : bool
        Give P as row numbers, with `a = L[P] @ U`.

    Returns
    -------
    P : (..., m, m) or (..., m) ndarray
    L : (..., m, k) ndarray
        Lower triangular with ones on its diagonal; k = min(m, n).
    U : (..., k, n) ndarray
    """
    a = as_matrix("lu", a, "a", square=False)
    (m, n), (packed, pivots) = a.shape[-2:], decompose(a, function="lu", check=bool(check_finite))
    k, order = min(m, n), row_order(pivots, rows=m, inverse=True)
    below, identity = _small_masks(m, k) if m <= _MOST_ROWS_CACHED else _masks(m, k, packed)
    lower = np.where(below, packed[..., :k], identity)
    upper = np.triu(packed[..., :k, :]) if m != n else np.where(below, False, packed)
    if permute_l:
        return take_rows(lower, order), upper
    if p_indices:
        return order, lower, upper
    return (order[..., None] == np.arange(m)).astype(packed.dtype.char.lower()), lower, upper
