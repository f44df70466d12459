"""Determinants and their logarithms."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, Gradients, Wanted, as_array, implements, portable, scale
from nbops.linalg._dense.adjoints import log_det_cotangent
from nbops.linalg._dense.backend import determinant_loops
from nbops.linalg._dense.checks import is_numpys, promoted, slogdet_dtypes
from nbops.linalg._dense.cofactors import cofactors
from nbops.linalg._dense.factors import by_lu, factors_of, lu_op
from nbops.linalg._dense.solve import inverse


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def _det_adjoint(g: Array, out: Array, wanted: Wanted, a: Array, *factors: Array, **_: Any) -> Gradients:
    slope = cofactors(a, *(factors or factors_of(a, out.dtype)))
    return scale(g[..., None, None], slope), *[None] * len(factors)


determinant = lu_op(
    "det", "a(n,n)", "()", promoted(0), determinant_loops(False), _det_adjoint, reads="inputs"
)


@implements(np.linalg.det)
@portable("a(n,n) -> ()")
def det(a: ArrayLike) -> Array:
    """The determinant of each matrix, as in `numpy.linalg.det`.

    It overflows only if the result does. Its first and second derivatives hold at singular matrices too.

    Parameters
    ----------
    a : (..., n, n) array_like

    Returns
    -------
    (...) ndarray or scalar
        0 for a singular matrix.

    Raises
    ------
    LinAlgError
        If `a` is not square.

    Examples
    --------
    >>> det([[[1, 3], [2, 4]], [[1, 2], [2, 4]]])
    array([-2.,  0.])
    """
    if is_numpys(a):
        return np.linalg.det(a)  # type: ignore[arg-type]
    return by_lu(determinant, as_array(a, "a"))


def _slogdet_adjoint(
    g: Any, out: tuple[Array, Array], wanted: Wanted, a: Array, *factors: Array, **_: Any
) -> Gradients:
    """The gradient of log det is A⁻ᵀ."""
    weight = log_det_cotangent(g[0], g[1], out[0])
    ga = None if weight is None else scale(weight[..., None, None], inverse(a, *factors).mT)
    return ga, *[None] * len(factors)


_slogdet = lu_op(
    "slogdet", "a(n,n)", "(), ()", promoted(0, then=slogdet_dtypes), determinant_loops(True), _slogdet_adjoint
)


@implements(np.linalg.slogdet)
@portable("a(n,n) -> (), ()")
def slogdet(a: ArrayLike) -> SlogdetResult:
    """The sign and the logarithm of the size of each determinant, as in `numpy.linalg.slogdet`.

    Parameters
    ----------
    a : (..., n, n) array_like

    Returns
    -------
    sign, logabsdet : (...) ndarray
        0 and -inf for a singular matrix. A complex sign has size 1.

    Raises
    ------
    LinAlgError
        If `a` is not square.

    Examples
    --------
    >>> slogdet([[[0, 1], [1, 0]], [[1, 2], [2, 4]]])
    SlogdetResult(sign=array([-1.,  0.]), logabsdet=array([  0., -inf]))
    """
    if is_numpys(a):
        return SlogdetResult(*np.linalg.slogdet(a))  # type: ignore[arg-type]
    return SlogdetResult(*by_lu(_slogdet, as_array(a, "a")))
