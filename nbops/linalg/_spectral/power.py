"""Whole powers of a matrix. They are products, so they need no op."""

import operator
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import ArrayLike

from nbops._array.linalg.matmul import matmul
from nbops._core import Array, as_array, implements, is_symbol, on_first_use, portable, untraced
from nbops.linalg._dense.checks import is_numpys
from nbops.linalg._dense.solve import inv

_in_compiled_code = on_first_use("nbops.linalg._spectral.njit:matrix_power")


@implements(np.linalg.matrix_power)
@portable("a(n,n) -> (n,n)")
def matrix_power(a: ArrayLike, n: int) -> Array:
    """Each matrix to the power n, by repeated squaring, as in `numpy.linalg.matrix_power`.

    Parameters
    ----------
    a : (..., m, m) array_like
        Integers stay integers, unless n is negative.
    n : int
        If it is negative, the inverse is raised to -n. In `@njit` it must then be a constant.

    Returns
    -------
    (..., m, m) ndarray

    Raises
    ------
    LinAlgError
        If `a` is not square, or n is negative and a member is singular.
    TypeError
        If n is not an integer.

    Examples
    --------
    >>> matrix_power([[1, 1], [1, 0]], 10)
    array([[89, 55],
           [55, 34]])
    """
    if is_numpys(a):
        return np.linalg.matrix_power(a, n)  # type: ignore[arg-type]
    if is_symbol(square := as_array(a, "a")):
        return _in_compiled_code(square, n)
    if square.ndim < 2 or square.shape[-2] != square.shape[-1]:
        raise LinAlgError(f"matrix_power needs a to have shape (..., m, m), not {square.shape}")
    if not hasattr(n, "__index__"):
        raise TypeError(f"the exponent n must be an integer, not {n!r}")
    if not square.size and n >= 0:
        return square.copy()
    if (n := operator.index(n)) in (0, 1):
        return (
            square.copy()
            if n
            else np.zeros_like(untraced(square)) + np.eye(square.shape[-1], dtype=square.dtype)
        )
    square, n = (inv(square), -n) if n < 0 else (square, n)
    power: Any = None
    while n:
        n, is_odd = divmod(n, 2)
        if is_odd:
            power = square if power is None else matmul(power, square)
        square = matmul(square, square) if n else square
    return power
