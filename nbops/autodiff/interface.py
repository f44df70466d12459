"""What the traced array and its labelled form share of Python's operators and conversions."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from nbops._core import ARRAY_TYPES, GradientLostError

#: The place of a traced array among the array types.
NESTING = 10
#: The ufunc behind each binary operator, by its name in the module `operator`.
ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
}


def defers_to(kind: type) -> bool:
    """Whether `kind` wraps traced arrays, or wants to handle the operator itself."""
    if kind in ARRAY_TYPES:
        return ARRAY_TYPES[kind].nesting > NESTING
    return getattr(kind, "__array_ufunc__", True) is None


def _refusal(conversion: str) -> Callable[..., NoReturn]:
    def method(self: Any, *args: Any, **kwargs: Any) -> NoReturn:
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
