"""Products with Toeplitz matrices, which are convolutions."""

from typing import Any

import numpy as np

from nbops._array.linalg.matmul import product
from nbops._core import Array, Shape, portable, untraced
from nbops.linalg._dense.checks import working_dtype
from nbops.linalg._structured import as_columns
from nbops.linalg._toeplitz.convolution import convolve
from nbops.linalg._toeplitz.matrices import column_and_row, join_diagonals, spread_diagonals

#: Up to so many elements in all, the written-out matrices fit in the L2 cache and beat the transforms.
FEW_ELEMENTS = 2**14


@portable("c_or_cr[0](m), c_or_cr[1](n), x(n,k?) -> (m,k?)")
def matmul_toeplitz(c_or_cr: Any, x: Any, check_finite: bool = False, workers: int | None = None) -> Array:
    """`toeplitz(c, r) @ x`, by FFT, in O((m + n) log(m + n)) time for each column.

    Parameters
    ----------
    c_or_cr : array_like, or a tuple of two
        The first column, shape (..., m), or it and the first row, shape (..., n), as for `toeplitz`.
    x : array_like, shape (n,) or (..., n, k)
    check_finite : bool
        Whether inf and NaN raise `ValueError`.
    workers : int, optional
        The number of threads for `scipy.fft`.

    Returns
    -------
    ndarray, shape (..., m) or (..., m, k)
        Elements that an FFT would lose beside the largest are found again, which takes longer.

    Examples
    --------
    >>> matmul_toeplitz(([1, 2, 3], [1, 0]), [1, 10])
    array([ 1., 12., 23.])
    """
    diagonals, x, is_vector, shape = toeplitz_arguments("matmul_toeplitz", c_or_cr, x, "x", check_finite)
    if workers is None:
        y = toeplitz_product(diagonals, x, shape[-2])
    else:
        from scipy.fft import set_workers

        with set_workers(workers):
            y = toeplitz_product(diagonals, x, shape[-2])
    return y[..., 0] if is_vector else y


def toeplitz_arguments(
    function: str, c_or_cr: Any, x: Any, name: str, check_finite: bool
) -> tuple[Array, Array, bool, Shape]:
    """From SciPy's arguments: the diagonals, `x` as matrices, whether it was a vector, and T's shape."""
    if isinstance(c_or_cr, tuple) and len(c_or_cr) != 2:
        raise ValueError(
            f"a tuple for c_or_cr must be (c, r), not {len(c_or_cr)} items; pass c alone as a list"
        )
    c, r = column_and_row(*c_or_cr) if isinstance(c_or_cr, tuple) else column_and_row(c_or_cr, None)
    diagonals = join_diagonals(function, c, r)
    shape = (*diagonals.shape[:-1], c.shape[-1], r.shape[-1])
    x, is_vector = as_columns(function, x, name, shape)
    working_dtype(function, diagonals.dtype, x.dtype)
    if check_finite:
        for label, array in (("c", c), (name, x)) if r is c else (("c", c), ("r", r), (name, x)):
            if np.count_nonzero(np.isfinite(untraced(array))) < array.size:
                raise ValueError(f"{label} must not contain infs or NaNs")
    return diagonals, x, is_vector, shape


def toeplitz_product(diagonals: Array, x: Array, rows: int) -> Array:
    dtype, columns = working_dtype("matmul_toeplitz", diagonals.dtype, x.dtype), x.shape[-2]
    diagonals, x = diagonals.astype(dtype, copy=False), x.astype(dtype, copy=False)
    if diagonals.size * min(rows, columns) <= FEW_ELEMENTS:
        return product(spread_diagonals(diagonals, rows=rows, columns=columns), x)
    pair = diagonals[..., None, None, ::-1], x.mT[..., None, :]
    return convolve(*pair, start=columns - 1, count=rows, strong=(False, False)).mT.copy()
