"""Cholesky factors, and solves with them."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import ArrayLike

from nbops._array.linalg.matmul import matmul
from nbops._core import (
    Array,
    Gradients,
    Wanted,
    as_array,
    implements,
    is_symbol,
    on_first_use,
    portable,
    takes,
)
from nbops._families.batched import batched
from nbops.linalg._dense._cpu import plan
from nbops.linalg._dense.adjoints import harmless, hermitian, lower_half, unused
from nbops.linalg._dense.backend import CHOLESKY
from nbops.linalg._dense.checks import as_flag, compilable, is_numpys, promoted, raises_on_singular
from nbops.linalg._dense.triangular import sweep, sweep_op

_HERMITIAN = plan.TRANSPOSED | plan.CONJUGATED
_LOWER_SWEEPS = plan.LOWER, plan.LOWER | _HERMITIAN
_UPPER_SWEEPS = plan.UPPER | _HERMITIAN, plan.UPPER
_compiled_check = on_first_use("nbops.linalg._dense.njit:checked_finite")


def _adjoint(g: Array, factor: Array, wanted: Wanted, a: Array, upper: bool = False, **_: Any) -> Gradients:
    """dL = L Φ(L⁻¹ dA L⁻ᴴ), so with S = L⁻ᵀ Φ(Lᵀ L̄) conj(L)⁻¹ the triangle that was read gets Φ(S + Sᴴ)."""
    g, factor = (np.tril(x.mT if upper else x) for x in (g, factor))
    factor = harmless(factor, unused(g, (-2, -1)))
    half = sweep(factor, lower_half(matmul(factor.mT, g)), how=plan.LOWER | plan.TRANSPOSED)
    s = sweep(factor, half.mT, how=plan.LOWER | _HERMITIAN).mT
    ga = lower_half(s + hermitian(s))
    return (ga.mT if upper else ga,)


_cholesky = batched(
    "cholesky",
    "a(n,n) -> (n,n)",
    promoted(0),
    [CHOLESKY],
    _adjoint,
    reads="output",
    failure=lambda at: LinAlgError(f"Matrix is not positive definite: the matrix{at}"),
    error=LinAlgError,
)
_cho_solve = sweep_op("cho_solve", "c")


@implements(np.linalg.cholesky)
@portable(_cholesky)
def cholesky(a: ArrayLike, /, *, upper: bool = False, on_singular: str = "raise") -> Array:
    """The lower triangular L with `a = L @ conj(L).mT`, as in `numpy.linalg.cholesky`.

    Parameters
    ----------
    a : (..., n, n) array_like
        Hermitian and positive definite. Only the lower triangle is read, so the upper one's gradient is 0.
    upper : bool
        Read the upper triangle, and give `conj(L).mT`.
    on_singular : {"raise", "nan"}
        For a member that is not positive definite: raise, or give NaN for that member alone.

    Returns
    -------
    (..., n, n) ndarray
        With zeros in the other triangle.

    Raises
    ------
    LinAlgError
        If `a` is not square, or a member is not positive definite. The message has its batch index.

    Examples
    --------
    >>> cholesky([[4, 2], [2, 10]])
    array([[2., 0.],
           [1., 3.]])
    """
    strict = raises_on_singular(on_singular)
    if strict and is_numpys(a):
        return np.linalg.cholesky(a, upper=upper)  # type: ignore[arg-type]
    return _cholesky(as_array(a, "a"), upper=as_flag(upper), strict=strict)


@portable("a(n,n) -> (n,n)")
def _checked_cholesky(a: ArrayLike, lower: bool, check_finite: bool) -> Array:
    a = as_array(a, "a")
    if a.dtype.kind in "biu" and a.dtype.itemsize <= 2:
        a = a.astype(np.dtype(np.float32))  # as SciPy promotes them
    if is_symbol(a):
        a = _compiled_check(a, check_finite)
    elif check_finite and a.dtype.kind in "fc" and not np.isfinite(a).all():
        raise ValueError("cho_factor: a must not contain infs or NaNs")
    return _cholesky(a, upper=not lower, function="cho_factor")


@compilable
@takes("a(n,n) -> (n,n)")
def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """The Cholesky factor in the form that `cho_solve` takes, as in `scipy.linalg.cho_factor`.

    Parameters
    ----------
    a : (..., n, n) array_like
        Hermitian and positive definite.
    lower : bool
        Read and fill the lower triangle, and not the upper one.
    overwrite_a : bool
        Ignored.
    check_finite : bool
        Raise `ValueError` for an inf or a NaN.

    Returns
    -------
    c : (..., n, n) ndarray
        With zeros in the other triangle.
    lower : bool
        One flag for the whole batch.

    Raises
    ------
    LinAlgError
        If `a` is not square, or a member is not positive definite. The message has its batch index.

    Examples
    --------
    >>> cho_solve(cho_factor([[4, 2], [2, 10]]), [8, 22])
    array([1., 2.])
    """
    # The flag stays outside the bridges, which would make an array of it.
    c: Any = _checked_cholesky(a, bool(lower), as_flag(check_finite))
    return c, c.derived(bool(lower)) if is_symbol(c) else bool(lower)


def _one_flag(lower: Any) -> bool:
    """For a batch, `scipy.linalg.cho_factor` repeats the flag for each member."""
    if type(lower) is bool or is_symbol(lower):
        return bool(lower)
    if np.any(lower) and not np.all(lower):
        raise ValueError(f"lower must be the same for every member, not {lower}")
    return bool(np.any(lower))


@portable("c_and_lower[0](n,n), b(n,k?) -> (n,k?)")
def cho_solve(
    c_and_lower: tuple[ArrayLike, bool], b: ArrayLike, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    """Solve `a @ x = b` from the Cholesky factor of `a`, as `scipy.linalg.cho_solve` does.

    Parameters
    ----------
    c_and_lower : ((..., n, n) array_like, bool)
        The factor, and whether it is in the lower triangle. The other triangle is not used.
    b : (n,) or (..., n, k) array_like
    overwrite_b : bool
        Ignored.
    check_finite : bool
        Raise `ValueError` for an inf or a NaN.

    Returns
    -------
    x : (..., n) or (..., n, k) ndarray
        With the batch axes broadcast.

    Examples
    --------
    >>> cho_solve((cholesky([[4, 2], [2, 10]]), True), [8, 22])
    array([1., 2.])
    """
    factor, lower = c_and_lower
    sweeps = _LOWER_SWEEPS if _one_flag(lower) else _UPPER_SWEEPS
    c, check = as_array(factor, "c"), as_flag(check_finite)
    return _cho_solve(c, as_array(b, "b"), sweeps=sweeps, check=check, strict=False)
