"""What translators ask of their arguments. A `TypeError` here reaches the user as a `TypingError`."""

import contextlib
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core.errors import NumbaError
from numba.core.typing.npydecl import parse_dtype
from numba.np.numpy_support import as_dtype

from nbops._njit.expressions import Argument, Call, Expression, entry
from nbops._njit.intrinsics import Operand, after, described, item, shaped
from nbops._njit.operands import allocate, assign, compact

INT64, FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)
_SCALARS = (types.Number, types.Boolean, types.NPDatetime, types.NPTimedelta)
_HOLDING = {"biuf": "real numbers", "biufc": "numbers", "iu": "integers", "biu": "integers"}


class ArrayLike(NamedTuple):
    """An array, a number or a flat tuple, and how to get it."""

    source: Expression
    kind: Any
    dtype: np.dtype
    ndim: int

    def operand(self, dtype: np.dtype | None = None, core_ndim: int | None = None) -> Call:
        """As a compact `Operand`. Axes before the last `core_ndim` may be left repeated."""
        dtype = self.dtype if dtype is None else dtype
        x = Call(described, self.source, dtype)
        if not isinstance(self.kind, types.Array):
            return x
        may_share = self.kind.aligned and dtype == self.dtype
        if may_share and self.kind.layout == "C":
            return x
        return Call(compact, x, dtype, may_share, 0 if core_ndim is None else self.ndim - core_ndim)


@entry
def _from_sequence(x: Any) -> np.ndarray:
    return np.asarray(x)


def as_array(x: Argument, kinds: str = "", source: Expression = None) -> ArrayLike:
    """`kinds` are the kinds of dtype that will do. `source` gives the value, if `x` itself does not."""
    kind, source = types.unliteral(x.kind), source or x
    if x.on_gpu and not isinstance(kind, _SCALARS):
        raise TypeError(f"in a CUDA kernel, {x.name} must be a scalar, not {kind}")
    if isinstance(kind, _SCALARS):
        array = ArrayLike(source, kind, as_dtype(kind), 0)
    elif isinstance(kind, types.BaseTuple) and all(isinstance(item, _SCALARS) for item in kind):
        dtypes = [as_dtype(types.unliteral(item)) for item in kind]
        array = ArrayLike(source, kind, np.result_type(*dtypes or [INT64]), 1)
    else:
        if isinstance(kind, types.BaseTuple | types.List | types.ListType):
            with contextlib.suppress(NumbaError):
                converter: Any = _from_sequence
                call = converter.typingctx.resolve_function_type(numba.typeof(converter), (kind,), {})
                kind, source = call.return_type, Call(converter, source)
        if not isinstance(kind, types.Array):
            raise TypeError(f"{x.name} must be an array, a number or a sequence of numbers, not {kind}")
        array = ArrayLike(source, kind, as_dtype(kind.dtype), kind.ndim)
    if kinds and array.dtype.kind not in kinds:
        raise TypeError(f"{x.name} must hold {_HOLDING[kinds]}, not {array.dtype}")
    return array


def _scalar(x: Any, dtype: np.dtype, accepted: Any, wanted: str) -> Expression:
    if not isinstance(x, Argument):
        return x
    if not isinstance(x.kind, accepted):
        raise TypeError(f"{x.name} must be {wanted}, not {types.unliteral(x.kind)}")
    return Call(dtype.type, x)


def as_integer(x: Argument | int) -> Expression:
    return _scalar(x, INT64, types.Integer, "an integer")


def as_real(x: Argument | float) -> Expression:
    return _scalar(x, FLOAT64, types.Integer | types.Float, "a real number")


def as_flag(x: Argument | bool) -> Expression:
    return _scalar(x, np.dtype(bool), types.Boolean | types.Integer, "a boolean")


def as_constant(x: Any) -> Any:
    if not isinstance(x, Argument):
        return x
    if not isinstance(x.kind, types.Literal):
        raise TypeError(f"{x.name} must be a constant, not a {x.kind} that is known only at run time")
    return x.kind.literal_value


def as_numpy_dtype(x: Argument) -> np.dtype:
    if isinstance(x.kind, types.Function) and x.kind.typing_key in (bool, int, float, complex):
        return np.dtype(x.kind.typing_key)
    if (dtype := parse_dtype(x.kind)) is None:
        raise TypeError(f"{x.name} must be a dtype, not {x.kind}")
    return as_dtype(dtype)


def as_output(out: Argument, dtype: np.dtype) -> ArrayLike:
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


def delivered(result: Call, dtype: np.dtype, ndim: int, out: Argument | None = None) -> Call:
    """A new operand as the user gets it."""
    if out is None:
        return Call(shaped, result, ndim)
    return Call(after, Call(assign, Call(described, out, as_output(out, dtype).dtype), result), out)
