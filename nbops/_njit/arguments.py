"""What an op's `njit` asks of its arguments. A `TypeError` here reaches the user as a `TypingError`."""

from typing import Any

import numba
import numpy as np
from numba import types

from nbops._core import PYTHON_SCALARS, Spec
from nbops._njit.expressions import Call, Expression, entry
from nbops._njit.intrinsics import Operand, after, described, item, shaped
from nbops._njit.operands import allocate, assign, compact
from nbops._njit.symbols import Symbol

INT64, FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)
_HOLDING = {"biuf": "real numbers", "biufc": "numbers", "iu": "integers", "biu": "integers"}


def as_array(x: Any, kinds: str = "") -> Symbol:
    """An input of an op, which may be a Python number. `kinds` are the kinds of dtype that will do."""
    if type(x) in PYTHON_SCALARS:
        x = Symbol("an input", x, numba.typeof(x), is_weak=True)
    if type(x) is not Symbol:
        raise TypeError(f"an input must be an array, a number or a sequence of numbers, not {x!r}")
    if kinds and x.dtype.kind not in kinds:
        raise TypeError(f"{x.name} must hold {_HOLDING[kinds]}, not {x.dtype}")
    return x


def for_promotion(inputs: list[Symbol]) -> list[Any]:
    """Numba cannot tell Python's numbers from NumPy's 64-bit ones. An integer counts as Python's, and so
    does a float64 beside an array; among scalars it keeps its precision."""
    weak = (types.int64, types.float64) if any(x.ndim for x in inputs) else (types.int64,)
    return [
        x.dtype.type(0).item() if x.is_weak or types.unliteral(x.kind) in weak else Spec((), x.dtype)
        for x in inputs
    ]


def _scalar(x: Any, dtype: np.dtype, accepted: Any, wanted: str) -> Expression:
    if not isinstance(x, Symbol):
        return x
    if not isinstance(x.kind, accepted):
        raise TypeError(f"{x.name} must be {wanted}, not {types.unliteral(x.kind)}")
    return Call(dtype.type, x.source)


def as_integer(x: Any) -> Expression:
    return _scalar(x, INT64, types.Integer, "an integer")


def as_real(x: Any) -> Expression:
    return _scalar(x, FLOAT64, types.Integer | types.Float, "a real number")


def as_flag(x: Any) -> Expression:
    return _scalar(x, np.dtype(bool), types.Boolean | types.Integer, "a boolean")


def as_output(out: Any, dtype: np.dtype) -> Symbol:
    if not isinstance(out.kind, types.Array) or not out.kind.mutable:
        raise TypeError(f"out must be a writable array, not {out.kind}")
    array = as_array(out)
    if not np.can_cast(dtype, array.dtype, "same_kind"):
        raise TypeError(f"out has dtype {array.dtype}, which cannot hold a {dtype} result")
    return array


def values_of(x: Call) -> Call:
    return Call(item, x, 0)


def shape_of(x: Call) -> Call:
    return Call(item, x, 1)


def empty(shape: Expression, dtype: np.dtype) -> Call:
    """A new operand. Made here and not in the kernel that fills it, it is released if that raises."""
    return Call(_empty, shape, dtype)


@entry
def _empty(shape: np.ndarray, dtype: np.dtype) -> Operand:
    return allocate(shape, dtype)


def rounded(result: Call, work: np.dtype, dtype: np.dtype) -> Call:
    """A new operand of dtype `work`, in `dtype`."""
    return result if work == dtype else Call(compact, result, dtype, False, 0)


def delivered(result: Call, dtype: np.dtype, ndim: int, out: Any = None) -> Call:
    """A new operand as the user gets it."""
    if out is None:
        return Call(shaped, result, ndim)
    target = as_output(out, dtype)
    return Call(after, Call(assign, Call(described, target.source, target.dtype), result), target.source)
