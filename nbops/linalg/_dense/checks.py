"""The checks and the errors that the dense functions share."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from nbops._array.raw import overrides_numpy
from nbops._core import (
    Array,
    as_array,
    is_symbol,
)
from nbops._core.bridge import register
from nbops._core.dispatch import Function
from nbops._families.batched.results import DtypeRule

_FLOAT64, _COMPLEX128 = np.dtype(np.float64), np.dtype(np.complex128)
_NATIVE = {char: char for char in "fdFD"} | dict.fromkeys("?bBhHiIlLqQ", "d")


def is_numpys(x: Any, *others: Any) -> bool:
    """Whether NumPy's function must take `x` to keep its type, as for a matrix. It would ignore a mask."""
    return (
        type(x) is not np.ndarray
        and overrides_numpy(x, *others)
        and not any(map(np.ma.isMaskedArray, (x, *others)))
    )


def compilable(function: Function) -> Function:
    """For `@njit`, a public function that is not `@portable` because its results are not all arrays of shapes
    known in advance. It calls one that is."""
    register(function)
    return function


def as_matrix(function: str, a: Any, name: str, square: bool = True) -> Array:
    """For a function that has no op to check its shape."""
    a = as_array(a, name)
    shape = a.shape
    if len(shape) < 2 or (square and shape[-1] != shape[-2]):
        wanted = "(..., n, n)" if square else "(..., m, n)"
        raise ValueError(f"{function} needs {name} to have shape {wanted}, not {shape}")
    return a


@functools.lru_cache(maxsize=256)
def working_dtype(function: str, *dtypes: np.dtype) -> np.dtype:
    """As in NumPy's linalg, an integer or a boolean counts as a float64."""
    for dtype in dtypes:
        if dtype.char not in _NATIVE:
            raise TypeError(f"{function} takes float32, float64, complex and integer arrays, not {dtype}")
    return np.result_type(*(_NATIVE[dtype.char] for dtype in dtypes))


def in_double(dtype: np.dtype) -> np.dtype:
    """What NumPy's linalg computes a result of this dtype in."""
    return _COMPLEX128 if dtype.kind == "c" else _FLOAT64


def promoted(*positions: int, then: Callable[[np.dtype], Any] = np.dtype) -> DtypeRule:
    """The dtype rule of an op whose results follow from the `working_dtype` of these inputs."""
    return lambda function, *inputs: then(working_dtype(function, *(inputs[i].dtype for i in positions)))


def slogdet_dtypes(dtype: np.dtype) -> tuple[np.dtype, np.dtype]:
    return dtype, np.dtype(dtype.char.lower())


def singular(at: str) -> LinAlgError:
    return LinAlgError(f"Singular matrix: the matrix{at} has a pivot that is exactly zero")


def as_flag(x: Any) -> Any:
    """In `@njit` it may vary at run time."""
    return x if type(x) is bool or is_symbol(x) else bool(x)


def raises_on_singular(on_singular: str) -> bool:
    if on_singular not in ("raise", "nan"):
        raise ValueError(f"on_singular must be 'raise' or 'nan', not {on_singular!r}")
    return on_singular == "raise"
