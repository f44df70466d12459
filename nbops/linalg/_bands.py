"""Bands, diagonals and identities, for batches of matrices of any dtype."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbops._core import (
    Array,
    Shape,
    as_integer,
    as_operand,
    as_shape,
    batch_shape,
    lies_on_gpu,
    on_device_of,
    portable,
    shape_of,
)
from nbops.linalg._dense.checks import as_matrix
from nbops.linalg._toeplitz.matrices import spread_diagonals


@portable("a(m,n) -> (m,n)")
def band_part(a: Any, lower: int, upper: int) -> Array:
    """`a` with zeros outside a band around the diagonal.

    Parameters
    ----------
    a : array_like, shape (..., m, n)
    lower, upper : int
        How many diagonals to keep below and above the main one; -1 keeps them all.

    Returns
    -------
    (..., m, n) ndarray
        A new array, of the dtype of `a`.

    Examples
    --------
    >>> band_part(np.ones((3, 4), int), 0, 1)
    array([[1, 1, 0, 0],
           [0, 1, 1, 0],
           [0, 0, 1, 1]])
    """
    a = as_matrix("band_part", a, "a", square=False)
    lower, upper = as_integer(lower, "lower", minimum=-1), as_integer(upper, "upper", minimum=-1)
    return np.where(_band(a, lower, upper), a, np.zeros((), a.dtype))


@portable("a(m,n), diag(k) -> (m,n)")
def set_diag(a: Any, diag: Any) -> Array:
    """`a` with another main diagonal. Batch axes broadcast, and dtypes promote.

    Parameters
    ----------
    a : array_like, shape (..., m, n)
    diag : scalar or array_like, shape (..., min(m, n))

    Returns
    -------
    (..., m, n) ndarray
        A new array.

    Raises
    ------
    ValueError
        If `diag` has another length, or the batch axes do not broadcast.

    Examples
    --------
    >>> set_diag(np.ones((2, 3), int), [7, 8])
    array([[7, 1, 1],
           [1, 8, 1]])
    """
    a, diag = as_matrix("set_diag", a, "a", square=False), as_operand(diag, "diag")
    rows, columns = a.shape[-2:]
    if shape_of(diag):
        if diag.shape[-1] != min(rows, columns):
            raise ValueError(
                f"set_diag needs diag of shape (..., {min(rows, columns)}) "
                f"for a of shape {a.shape}, not {diag.shape}"
            )
        batch_shape("set_diag", (a.shape, diag.shape), (2, 1))
        diag = diag[..., None] if rows <= columns else diag[..., None, :]
    elif type(diag) is int:
        diag = np.asarray(diag, np.result_type(a.dtype, diag))  # np.where would wrap a large one round
    return np.where(_band(a, 0, 0), diag, a)


@portable("-> (...)")
def eye(n: int, m: int | None = None, batch_shape: Shape | int = (), dtype: DTypeLike = float) -> np.ndarray:
    """A batch of identity matrices.

    Parameters
    ----------
    n, m
        The numbers of rows and of columns; by default the matrices are square.
    batch_shape
        The leading axes.
    dtype
        That of the result.

    Returns
    -------
    (*batch_shape, n, m) ndarray
        A new array, which may be written to.

    Examples
    --------
    >>> eye(2, 3, batch_shape=(1,))
    array([[[1., 0., 0.],
            [0., 1., 0.]]])
    """
    n = as_integer(n, "n", minimum=0)
    m = n if m is None else as_integer(m, "m", minimum=0)
    out = np.zeros((*as_shape(batch_shape, "batch_shape"), n, m), dtype)
    if out.size:
        out.reshape(-1, n * m)[:, : m * m : m + 1] = 1
    return out


def _band(a: Array, lower: int, upper: int) -> Array:
    """A mask for one matrix. On the host its rows are windows on one vector, which takes little memory."""
    if not a.size:
        return np.zeros((), bool)
    rows, columns = a.shape[-2:]
    offsets = np.arange(1 - rows, columns)
    inside = ((lower < 0) | (offsets >= -lower)) & ((upper < 0) | (offsets <= upper))
    if lies_on_gpu(a):
        return spread_diagonals(on_device_of(inside, a), rows=rows, columns=columns)
    return np.ndarray((rows, columns), bool, inside, offset=rows - 1, strides=(-1, 1))
