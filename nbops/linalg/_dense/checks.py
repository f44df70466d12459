"""The checks and the errors that the dense functions share."""

import functools
import inspect
import itertools
import traceback
import warnings
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from nbops._array.raw import is_foreign
from nbops._core import (
    Array,
    Shape,
    Spec,
    as_array,
    batch_shape,
    is_device_array,
    kernel_input,
    on_host,
    unrepeated,
)
from nbops.linalg._dense._cpu import plan
from nbops.linalg._dense._cpu.pivots import look_ahead

_FLOAT64, _COMPLEX128 = np.dtype(np.float64), np.dtype(np.complex128)
_NATIVE = {char: char for char in "fdFD"} | dict.fromkeys("?bBhHiIlLqQ", "d")
# For a wrong shape these raise LinAlgError, as NumPy does. Elsewhere it means only that a matrix is singular.
_AS_IN_NUMPY = {"solve", "solvevec", "inv", "det", "slogdet", "cholesky"}


def is_numpys(x: Any, *others: Any) -> bool:
    """Whether NumPy's function must take `x` to keep its type, as for a matrix. It would ignore a mask."""
    return is_foreign(x, *others) and not any(map(np.ma.isMaskedArray, (x, *others)))


def as_matrix(function: str, a: Any, name: str, square: bool = True) -> Array:
    a = as_array(a, name)
    shape = a.shape
    if len(shape) < 2 or (square and shape[-1] != shape[-2]):
        wanted = "(..., n, n)" if square else "(..., m, n)"
        error = LinAlgError if function in _AS_IN_NUMPY else ValueError
        raise error(f"{function} needs {name} to have shape {wanted}, not {shape}")
    return a


def as_columns(function: str, a: Array, b: Any) -> tuple[Array, bool]:
    """The right side as matrices, and whether it was a vector."""
    b = as_array(b, "b")
    shape, n = b.shape, a.shape[-1]
    if not shape or shape[-min(len(shape), 2)] != n:
        hint = "; solvevec takes a batch of vectors" if shape[-1:] == (n,) else ""
        raise ValueError(
            f"{function} needs b to have shape ({n},) or (..., {n}, k) beside a matrix of shape {a.shape}, "
            f"not {shape}{hint}"
        )
    return (b[:, None], True) if len(shape) == 1 else (b, False)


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


def rounded(x: Any, dtype: np.dtype) -> Any:
    """A result from `in_double(dtype)`, in `dtype`. What is too large becomes inf, as in the kernels."""
    if x.dtype is dtype:
        return x
    with np.errstate(all="ignore"):
        return x.astype(dtype, copy=False)


def solution_spec(function: str, a: Array, b: Array, *pivots: Array) -> Spec:
    return _solution_spec(function, a.dtype, b.dtype, a.shape, b.shape, pivots[0].shape if pivots else None)


@functools.lru_cache(maxsize=256)
def _solution_spec(
    function: str, a_dtype: Any, b_dtype: Any, a: Shape, b: Shape, pivots: Shape | None
) -> Spec:
    batch = batch_shape(function, (a, b) if pivots is None else (a, b, pivots), (2, 2, 1))
    return Spec(batch + b[-2:], working_dtype(function, a_dtype, b_dtype))


def raises_on_singular(on_singular: str) -> bool:
    if on_singular not in ("raise", "nan"):
        raise ValueError(f"on_singular must be 'raise' or 'nan', not {on_singular!r}")
    return on_singular == "raise"


def check_pivots(pivots: np.ndarray) -> None:
    """Refuse pivots that are out of range, or that are an order of rows, which no factorisation's are."""
    pivots, n = unrepeated(pivots, pivots.ndim - 1), pivots.shape[-1]
    if not pivots.size or _look_ahead(pivots, n):
        return
    pivots = on_host(pivots)
    if (outside := (pivots < 0) | (pivots >= n)).any():
        index = tuple(map(int, np.unravel_index(outside.argmax(), pivots.shape)))
        raise ValueError(f"piv must be from 0 to {n - 1}, but has {pivots[index]} at {index}")
    if (np.sort(pivots) == np.arange(n)).all():
        raise ValueError(
            "piv must be the row exchanges that lu_factor gives, but is an order of rows, as lu_packed gives"
        )


def _look_ahead(pivots: Array, n: int) -> bool:
    if type(pivots) is not np.ndarray and is_device_array(pivots):
        return not np.count_nonzero((pivots < np.arange(n)) | (pivots > np.int64(n - 1)))
    return look_ahead(kernel_input(pivots, np.int32 if pivots.dtype.char == "i" else np.int64).ravel(), n)


def which_matrix(status: int, batch: Shape) -> str:
    index = tuple(map(int, np.unravel_index(int(status), batch)))
    return f"the matrix at batch index {index[0] if len(index) == 1 else index}" if batch else "the matrix"


def warn_caller(message: str, category: type[Warning]) -> None:
    """Warn from the line that called into nbops, which is further away behind a bridge or a tape."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    inside = itertools.takewhile(lambda name: name.partition(".")[0] == "nbops", modules)
    warnings.warn(message, category, stacklevel=1 + len(list(inside)))


def check_finiteness(function: str, status: int, **arrays: np.ndarray) -> None:
    """The kernel only says that it met an inf or a NaN; this finds out where."""
    if status == plan.NOT_FINITE:
        name, x = next((name, x) for name, x in arrays.items() if not np.isfinite(x).all())
        index = tuple(map(int, np.unravel_index(int(np.isfinite(x).argmin()), x.shape)))
        raise ValueError(f"{function}: {name} must not contain infs or NaNs, but has {x[index]} at {index}")
