"""What the traced array and its labelled form share of Python's operators and conversions."""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from nbops._core import ARRAY_TYPES, GradientLostError

#: A binary operator, as a function of the module `operator` or as a method.
Operator = Callable[[Any, Any], Any]
#: The `ArrayType.nesting` of a traced array.
NESTING = 10
_ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "divmod": np.divmod,
    "pow": np.power,
    "matmul": np.matmul,
}


def define_operators(
    cls: type,
    binary: Callable[[Operator, np.ufunc, bool], Operator],
    in_place: Callable[[Operator, Operator], Operator],
    comparison: Callable[[Operator], Operator],
) -> None:
    """Give a class Python's binary operators, from three functions that make methods.

    For example, `__add__` is `binary(operator.add, np.add, False)`, `__radd__` the same with True,
    `__iadd__` is `in_place(operator.iadd, __add__)`, and `__lt__` is `comparison(operator.lt)`.
    """
    for name, ufunc in _ARITHMETIC.items():
        python = getattr(operator, name, divmod)
        setattr(cls, f"__{name}__", forward := binary(python, ufunc, False))
        setattr(cls, f"__r{name}__", binary(python, ufunc, True))
        if python is not divmod:
            setattr(cls, f"__i{name}__", in_place(getattr(operator, f"i{name}"), forward))
    for name in ("lt", "le", "gt", "ge", "eq", "ne"):
        setattr(cls, f"__{name}__", comparison(getattr(operator, name)))


def defers_to(kind: type) -> bool:
    """Whether `kind` wraps traced arrays, or wants to handle the operator itself."""
    if kind in ARRAY_TYPES:
        return ARRAY_TYPES[kind].nesting > NESTING
    return getattr(kind, "__array_ufunc__", True) is None


def _refusal(conversion: str) -> Callable[..., NoReturn]:
    def method(*args: object, **kwargs: object) -> NoReturn:
        raise GradientLostError(
            f"{conversion} would lose the gradient of a traced array. Use the functions of nbops.numpy and "
            "nbops.special; write into np.zeros_like(a traced array); convert pandas and xarray data with "
            ".to_numpy() and a sparse matrix with .toarray(), as in df.to_numpy() @ x; or call "
            "nbops.stop_gradient if the gradient is not wanted"
        )

    return method


class Inconvertible:
    """An array that refuses to become plain data."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]
    # Above those of masked arrays and of every pandas object, so that they defer to us.
    __array_priority__ = __pandas_priority__ = 10_000

    __array__ = _refusal("conversion to a plain array")
    __float__ = __complex__ = item = tolist = _refusal("conversion to a Python number")
    __reduce_ex__ = tobytes = _refusal("conversion to bytes")
