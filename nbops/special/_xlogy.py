"""x times a logarithm, with 0 · log 0 = 0."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import ELEMENTWISE, SCIPY_RULES, Array, Gradients, Wanted, as_operand, portable
from nbops._families.elementwise import apply_elementwise, chain_rule, elementwise
from nbops.special._cpu import xlogy as products
from nbops.special._lanewise import loop_of, native_loop


@portable(ELEMENTWISE)
def xlogy(x: ArrayLike, y: ArrayLike, out: Any = None) -> Array:
    """x · log(y), with 0 · log(0) = 0.

    Parameters
    ----------
    x, y
        Real numbers.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        0 where `x` is 0 and `y` is not NaN, and so is its derivative in `y`.

    Examples
    --------
    >>> xlogy([0, 2], [0, 3]).round(6)
    array([0.      , 2.197225])
    """
    return apply_elementwise(_xlogy, as_operand(x, "x"), as_operand(y, "y"), out=out)


@portable(ELEMENTWISE)
def xlog1py(x: ArrayLike, y: ArrayLike, out: Any = None) -> Array:
    """x · log1p(y), with 0 · log1p(-1) = 0.

    Parameters
    ----------
    x, y
        Real numbers.
    out
        An array to hold the result.

    Returns
    -------
    ndarray or scalar
        0 where `x` is 0 and `y` is not NaN, and so is its derivative in `y`.
    """
    return apply_elementwise(_xlog1py, as_operand(x, "x"), as_operand(y, "y"), out=out)


def _xlogy_partials(out: Array, wanted: Wanted, x: Array, y: Array) -> Gradients:
    return np.log(y) if wanted[0] else None, xdivy(x, y) if wanted[1] else None


def _xlog1py_partials(out: Array, wanted: Wanted, x: Array, y: Array) -> Gradients:
    return np.log1p(y) if wanted[0] else None, xdivy(x, 1 + y) if wanted[1] else None


def _xdivy_partials(out: Array, wanted: Wanted, x: Array, y: Array) -> Gradients:
    return np.divide(1, y) if wanted[0] else None, -xdivy(out, y) if wanted[1] else None


_xlogy = elementwise(
    "xlogy", native_loop(products.xlogy), chain_rule(_xlogy_partials), cost_ns=1.2, reads="inputs"
)
_xlog1py = elementwise(
    "xlog1py", loop_of(products.xlog1py), chain_rule(_xlog1py_partials), cost_ns=1.2, reads="inputs"
)
#: x / y, but 0 where x is 0. Not `where(x == 0, 0, x / y)`, whose derivative in x would be 0 there.
xdivy = elementwise("xdivy", native_loop(products.xdivy), chain_rule(_xdivy_partials), cost_ns=0.7)

SCIPY_RULES.update(xlogy=xlogy, xlog1py=xlog1py)
