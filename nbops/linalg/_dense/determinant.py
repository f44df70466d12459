"""Determinants and their logarithms."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, Gradients, Op, Spec, Wanted, implements, portable, scale
from nbops.linalg._dense import backend as _dense_backend
from nbops.linalg._dense.adjoints import log_det_cotangent
from nbops.linalg._dense.backend import on_gpu
from nbops.linalg._dense.checks import as_matrix, in_double, is_numpys, rounded, working_dtype
from nbops.linalg._dense.cofactors import cofactors
from nbops.linalg._dense.lopsided_lu import determinant
from nbops.linalg._dense.solve import factors_to_keep, inverse


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def _det_result(a: Array, *factors: Array) -> Spec:
    return Spec(a.shape[:-2], working_dtype("det", a.dtype))


def _det_forward(a: Array, *factors: Array, backend: Any = _dense_backend) -> Array:
    dtype = working_dtype("det", a.dtype)
    return rounded(determinant(a, factors, in_double(dtype), False, backend), dtype)


def _det_adjoint(g: Array, out: Array, wanted: Wanted, a: Array, *factors: Array) -> Gradients:
    return scale(g[..., None, None], cofactors(a, *factors)), None, None


_det = Op("det", _det_forward, _det_adjoint, _det_result, "batched", "inputs", on_gpu(_det_forward))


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
    a = as_matrix("det", a, "a")
    return _det(a, *factors_to_keep("det", a))


def _slogdet_result(a: Array, *factors: Array) -> tuple[Spec, Spec]:
    dtype = working_dtype("slogdet", a.dtype)
    return Spec(a.shape[:-2], dtype), Spec(a.shape[:-2], np.finfo(dtype).dtype)


def _slogdet_forward(a: Array, *factors: Array, backend: Any = _dense_backend) -> tuple[Array, Array]:
    dtype = working_dtype("slogdet", a.dtype)
    sign, log = determinant(a, factors, in_double(dtype), True, backend)
    return rounded(sign, dtype), rounded(log, np.dtype(dtype.char.lower()))


def _slogdet_adjoint(
    g: Any, out: tuple[Array, Array], wanted: Wanted, a: Array, *factors: Array
) -> Gradients:
    """The gradient of log det is A⁻ᵀ."""
    weight = log_det_cotangent(g[0], g[1], out[0])
    return None if weight is None else scale(weight[..., None, None], inverse(a, *factors).mT), None, None


_slogdet = Op(
    "slogdet", _slogdet_forward, _slogdet_adjoint, _slogdet_result, "batched", cuda=on_gpu(_slogdet_forward)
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
    a = as_matrix("slogdet", a, "a")
    return SlogdetResult(*_slogdet(a, *factors_to_keep("slogdet", a)))
