"""Complex and long double arguments, for which our kernels are not written, go to SciPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import PYTHON_SCALARS, Op, as_operand
from nbops._families.elementwise import apply_elementwise
from nbops._families.elementwise.cpu import are_numbers


def is_for_scipy(*operands: Any) -> bool:
    """Whether all are plain arrays or numbers, and one is complex or a long double."""
    found = False
    for x in operands:
        if type(x) in PYTHON_SCALARS:
            found |= type(x) is complex
        elif type(x) is np.ndarray or isinstance(x, np.generic):
            found |= x.dtype.char in "FDGg"
        else:
            return False
    return found


def in_scipy(name: str) -> Callable[..., Any]:
    import scipy.special

    return getattr(scipy.special, name)


def apply_or_forward(op: Op, out: Any = None, **arguments: ArrayLike) -> Any:
    """`apply_elementwise`, for an op whose namesake in SciPy takes more dtypes. Real calls pay nothing."""
    if out is None and are_numbers(arguments.values()):
        return op.cpu(*arguments.values())
    try:
        return apply_elementwise(op, out, **arguments)
    except TypeError:
        operands = list(map(as_operand, arguments.values(), arguments))
        if not is_for_scipy(*operands):
            raise
    return in_scipy(op.name)(*operands, out=out)
