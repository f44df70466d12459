"""Where parameters and values may lie, and what happens when they do not."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, on_host, untraced
from nbops.distributions._arrays import Mask, everywhere


class Domain(NamedTuple):
    """`contains(x)` gives a mask. The formulas get `placeholder` in place of a value that is outside."""

    description: str
    contains: Callable[[Array], Mask]
    placeholder: float = 1.0


NUMBER = Domain("a number", lambda x: x == x)
FINITE = Domain("finite", lambda x: abs(x) < math.inf)
POSITIVE = Domain("positive and finite", lambda x: (x > 0) & (x < math.inf))
# In this range a shape's reciprocal, and the sum of two shapes, are finite.
SHAPE = Domain("positive and finite (1e-307 to 1e307)", lambda x: (x >= 1e-307) & (x <= 1e307))
SHAPE_OR_INFINITE = Domain("positive (at least 1e-307)", lambda x: x >= 1e-307)
NONNEGATIVE = Domain("finite and not negative", lambda x: (x >= 0) & (x < math.inf))
PROBABILITY = Domain("from 0 to 1", lambda x: (x >= 0) & (x <= 1), 0.5)
# Past 2**53 a float64 cannot tell one count from the next.
TRIALS = Domain("a whole number from 0 to 2**53", lambda x: (x >= 0) & (x <= 2.0**53) & (np.floor(x) == x))


def sum_tolerance(dtype: np.dtype) -> float:
    """How far from 1 probabilities may add up. They have often been through float32, or six decimals."""
    return max(1e-4, 4 * float(np.finfo(dtype).eps)) if dtype.kind == "f" else 0.0


def require(holds: Any, x: Array | None, name: str, description: str) -> None:
    """Raise a `ValueError` that names the first element of `x` at which `holds` is false."""
    if not everywhere(holds):
        holds, shown = np.broadcast_arrays(on_host(holds), on_host(untraced(0 if x is None else x)))
        index = tuple(map(int, np.unravel_index(np.argmin(holds), holds.shape)))
        place = f" at index {index[0] if len(index) == 1 else index}" if index else ""
        raise ValueError(
            f"{name} must be {description}, {'but is not' if x is None else f'not {shown[index]}'}{place}"
        )


def one_of(owner: str, **alternatives: ArrayLike | None) -> dict[str, ArrayLike]:
    """Of two ways to give a parameter, the one that the caller used."""
    given = {name: value for name, value in alternatives.items() if value is not None}
    if len(given) != 1:
        got = "both" if given else "neither"
        raise ValueError(f"{owner} takes exactly one of {' and '.join(alternatives)}, but got {got}")
    return given
