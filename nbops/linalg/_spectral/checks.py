"""The dtypes, errors and small computations on arguments that these functions share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from nbops._core import Array, is_symbol
from nbops._families.batched.driver import Failure
from nbops._njit.expressions import Call
from nbops.linalg._dense.adjoints import hermitian


def real_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(dtype.char.lower())


def not_converged(what: str) -> Failure:
    return lambda at: LinAlgError(f"{what} did not converge: the matrix{at}")


def evaluated(function: Callable[..., Any], a: Any, *args: Any) -> Any:
    """`function(*args)`, for an `@inline` function. In `@njit`, where `a` is a symbol, at run time."""
    if not is_symbol(a):
        return function(*args)
    return a.derived(Call(function, *(x.source if is_symbol(x) else x for x in args)))


def sides(function: str, a: Array) -> tuple[int, int]:
    if a.ndim < 2:
        raise LinAlgError(f"{function} needs a to have shape (..., m, n), not {a.shape}")
    return a.shape[-2], a.shape[-1]


def from_lower_triangle(function: str, a: Array) -> Array:
    """The Hermitian matrix that it stands for."""
    if is_symbol(a):
        raise TypeError("hermitian=True is not supported there; pass the whole matrix")
    if sides(function, a)[0] != a.shape[-1]:
        raise LinAlgError(f"{function} needs a Hermitian a to have shape (..., n, n), not {a.shape}")
    lower = np.tril(a, -1)
    return np.where(np.eye(a.shape[-1], dtype=bool), a.real, lower + hermitian(lower))
