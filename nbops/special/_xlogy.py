"""x times a logarithm, with 0 · log 0 = 0."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import ELEMENTWISE, SCIPY_RULES, Array, Op, portable
from nbops._families.elementwise import any_precision, elementwise
from nbops.special._cpu import xlogy as products
from nbops.special._forwarding import apply_or_forward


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
    return apply_or_forward(_xlogy, x=x, y=y, out=out)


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
    return apply_or_forward(_xlog1py, x=x, y=y, out=out)


#: x / y, but 0 where x is 0. Not `where(x == 0, 0, x / y)`, whose derivative in x would be 0 there.
xdivy: Op = elementwise(
    "xdivy",
    any_precision(products.xdivy),
    lambda x, y, ratio: np.divide(1, y),
    lambda x, y, ratio: -xdivy(ratio, y),
    reads="both",
    cost_ns=0.7,
)
_xlogy = elementwise("xlogy", any_precision(products.xlogy), lambda x, y: np.log(y), xdivy, cost_ns=1.2)
_xlog1py = elementwise(
    "xlog1py", products.xlog1py, lambda x, y: np.log1p(y), lambda x, y: xdivy(x, 1 + y), cost_ns=1.2
)

SCIPY_RULES.update(xlogy=xlogy, xlog1py=xlog1py)
