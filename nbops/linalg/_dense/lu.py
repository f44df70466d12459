"""LU factors with partial pivoting, in three forms."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nbops._array.linalg.matmul import matmul
from nbops._core import (
    Array,
    Gradients,
    Wanted,
    as_array,
    is_symbol,
    lies_on_gpu,
    on_device_of,
    on_first_use,
    portable,
)
from nbops._families.batched import batched
from nbops.linalg._dense._cpu import plan
from nbops.linalg._dense.adjoints import harmless, take_rows, unused
from nbops.linalg._dense.backend import FACTOR
from nbops.linalg._dense.checks import as_flag, promoted, singular
from nbops.linalg._dense.pivots import row_order
from nbops.linalg._dense.triangular import sweep

_INT32 = np.dtype(np.int32)
# Making the masks of L and U takes longer than factoring a matrix of up to so many rows.
_MOST_ROWS_CACHED = 32
_in_compiled_code = on_first_use("nbops.linalg._dense.njit:unpacked")


def _warning(at: str) -> Warning:
    from scipy.linalg import LinAlgWarning

    return LinAlgWarning(str(singular(at)))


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


#: The packed factors, and LAPACK's pivots counted from 0.
decompose = batched(
    "lu_factor",
    "a(m,n) -> (m,n), (m&n)",
    promoted(0, then=lambda dtype: (dtype, _INT32)),
    [FACTOR],
    _adjoint,
    reads="output",
    failure=_warning,
    finite=["a"],
)


@portable(decompose)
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
    return decompose(as_array(a, "a"), check=as_flag(check_finite))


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
    packed, pivots = decompose(as_array(a, "a"), function="lu_packed", strict=False)
    rows, index_dtype = packed.shape[-2], np.dtype(index_dtype)
    if index_dtype.kind not in "iu":
        raise TypeError(f"index_dtype must be an integer dtype, not {index_dtype}")
    if index_dtype.itemsize < 4 and rows - 1 > np.iinfo(index_dtype.name).max:
        raise ValueError(f"index_dtype {index_dtype} cannot number {rows} rows")
    order = row_order(pivots, rows=rows)
    return packed, order if index_dtype == _INT32 else order.astype(index_dtype)


def _masks(m: int, k: int, like: Array | None = None) -> tuple[Array, Array]:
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
    packed, pivots = decompose(as_array(a, "a"), function="lu", strict=False, check=as_flag(check_finite))
    m, n = packed.shape[-2:]
    order = row_order(pivots, rows=m, inverse=True)
    if is_symbol(packed):
        return _in_compiled_code(packed, order, bool(permute_l), bool(p_indices))
    k = min(m, n)
    below, identity = _small_masks(m, k) if m <= _MOST_ROWS_CACHED else _masks(m, k, packed)
    lower = np.where(below, packed[..., :k], identity)
    upper = np.triu(packed[..., :k, :]) if m != n else np.where(below, False, packed)
    if permute_l:
        return take_rows(lower, order), upper
    if p_indices:
        return order, lower, upper
    is_one = (
        identity.take(order, 0) if m == k and type(order) is np.ndarray else order[..., None] == np.arange(m)
    )
    return is_one.astype(packed.dtype.char.lower()), lower, upper
