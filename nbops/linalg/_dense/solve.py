"""Square systems and inverses, through LU factors."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.linalg.matmul import product
from nbops._core import (
    Array,
    Gradients,
    Wanted,
    as_array,
    implements,
    is_symbol,
    lies_on_gpu,
    on_first_use,
    portable,
)
from nbops._families.batched import batched
from nbops.linalg._dense._cpu import plan
from nbops.linalg._dense.adjoints import cleared, conjugate, outer_gradient, take_rows
from nbops.linalg._dense.backend import SOLVE, lu_sweeps, sweep_loops
from nbops.linalg._dense.checks import (
    as_flag,
    in_double,
    is_numpys,
    promoted,
    raises_on_singular,
    working_dtype,
)
from nbops.linalg._dense.factors import by_lu, factors_of, lu_op
from nbops.linalg._dense.pivots import checked_pivots, row_order
from nbops.linalg._dense.triangular import transposition

# Making an identity is a fifth of the time to invert a tiny matrix.
_MOST_ROWS_CACHED = 16
_small_identity = functools.cache(np.eye)
_identity_on_gpu = on_first_use("nbops.linalg._dense._cuda.backend:identity")
_compiled_identity = on_first_use("nbops.linalg._dense.njit:identity")
_compiled_sweeps = on_first_use("nbops.linalg._dense.njit:sweeps")


def _transposed(sweeps: tuple[int, int]) -> tuple[int, int]:
    return sweeps[1] ^ plan.TRANSPOSED, sweeps[0] ^ plan.TRANSPOSED


def _solve_adjoint(
    g: Array, x: Array, wanted: Wanted, a: Array, b: Array, *factors: Array, **params: Any
) -> Gradients:
    """b̄ = A⁻ᵀ x̄ and Ā = -b̄ xᵀ."""
    sweeps = params.get("sweeps", plan.LU_SWEEPS)
    gb = _solve(a, g, *(factors or factors_of(a, x.dtype)), sweeps=_transposed(sweeps), strict=False)
    gb = cleared(gb, g, x)
    ga = outer_gradient(gb, x, a.shape, sweeps != plan.LU_SWEEPS) if wanted[0] else None
    return ga, gb, *[None] * len(factors)


def _solvevec_adjoint(g: Array, x: Array, *rest: Any, **params: Any) -> Gradients:
    ga, gb, *others = _solve_adjoint(g[..., None], x[..., None], *rest, **params)
    return ga, gb[..., 0], *others  # type: ignore[index]


_solve = lu_op("solve", "a(n,n), b(n,k?)", "(n,k?)", promoted(0, 1), SOLVE, _solve_adjoint)
_solvevec = lu_op("solvevec", "a(n,n), b(n)", "(n)", promoted(0, 1), SOLVE, _solvevec_adjoint)


@implements(np.linalg.solve)
@portable("a(n,n), b(n,k?) -> (n,k?)")
def solve(a: ArrayLike, b: ArrayLike, *, on_singular: str = "raise") -> Array:
    """Solve `a @ x = b`, as `numpy.linalg.solve` does. A matrix that the batch shares is factored once.

    Parameters
    ----------
    a : (..., n, n) array_like
    b : (n,) or (..., n, k) array_like
        A vector only if it has one axis; `solvevec` takes a batch of them.
    on_singular : {"raise", "nan"}
        For a member with an exactly zero pivot: raise, or give NaN for that member alone.

    Returns
    -------
    x : (..., n) or (..., n, k) ndarray
        With the batch axes broadcast.

    Raises
    ------
    LinAlgError
        If `a` is not square, or a member is singular. The message has its batch index.
    ValueError
        If `b` does not fit `a`.

    Examples
    --------
    >>> solve([[[2, 0], [0, 4]], [[1, 2], [2, 4]]], [2, 8], on_singular="nan")
    array([[ 1.,  2.],
           [nan, nan]])
    """
    strict = raises_on_singular(on_singular)
    if strict and not type(a) is type(b) is np.ndarray and (is_numpys(a, b) or is_numpys(b, a)):
        return np.linalg.solve(a, b)  # type: ignore[arg-type]
    return by_lu(_solve, as_array(a, "a"), as_array(b, "b"), strict=strict)


@portable("a(n,n), b(n) -> (n)")
def solvevec(a: ArrayLike, b: ArrayLike, *, on_singular: str = "raise") -> Array:
    """Solve `a @ x = b` for a batch of vectors.

    Parameters
    ----------
    a : (..., n, n) array_like
    b : (..., n) array_like
    on_singular : {"raise", "nan"}
        For a member with an exactly zero pivot: raise, or give NaN for that member alone.

    Returns
    -------
    x : (..., n) ndarray
        With the batch axes broadcast.

    Raises
    ------
    LinAlgError
        If `a` is not square, or a member is singular. The message has its batch index.
    ValueError
        If `b` does not fit `a`.

    Examples
    --------
    >>> solvevec([[2, 0], [0, 4]], [[2, 8], [4, 4]])
    array([[1., 2.],
           [2., 1.]])
    """
    return by_lu(_solvevec, as_array(a, "a"), as_array(b, "b"), strict=raises_on_singular(on_singular))


def _inverse_adjoint(g: Array, x: Array, wanted: Wanted, a: Array, *constants: Array, **_: Any) -> Gradients:
    half = product(x.mT, -g, strong=(False, True))
    return product(half, x.mT, strong=(True, False)), *[None] * len(constants)


_inverse = lu_op("inv", "a(n,n), b(n,k)", "(n,k)", promoted(0), SOLVE, _inverse_adjoint, reads="output")


def _identity(a: Array) -> Array:
    """The right side for an inverse. It may be shared, and so is not to be written to."""
    dtype = working_dtype("inv", a.dtype)
    if type(a) is not np.ndarray and is_symbol(a):
        return _compiled_identity(a, in_double(dtype))
    n = min(a.shape[-2:] or (0,))
    if type(a) is not np.ndarray and lies_on_gpu(a):
        return _identity_on_gpu(n, dtype)
    return (_small_identity if n <= _MOST_ROWS_CACHED else np.eye)(n, n, 0, in_double(dtype))


def inverse(a: Array, *factors: Array) -> Array:
    """NaN for a singular member."""
    return _inverse(a, _identity(a), *factors, strict=False)


@implements(np.linalg.inv)
@portable("a(n,n) -> (n,n)")
def inv(a: ArrayLike, *, on_singular: str = "raise") -> Array:
    """The inverse of each matrix, as in `numpy.linalg.inv`.

    Parameters
    ----------
    a : (..., n, n) array_like
    on_singular : {"raise", "nan"}
        For a member with an exactly zero pivot: raise, or give NaN for that member alone.

    Returns
    -------
    (..., n, n) ndarray

    Raises
    ------
    LinAlgError
        If `a` is not square, or a member is singular. The message has its batch index.

    Examples
    --------
    >>> inv([[2, 0], [0, 4]])
    array([[0.5 , 0.  ],
           [0.  , 0.25]])
    """
    strict = raises_on_singular(on_singular)
    if strict and is_numpys(a):
        return np.linalg.inv(a)  # type: ignore[arg-type]
    a = as_array(a, "a")
    return by_lu(_inverse, a, _identity(a), strict=strict)


def _lu_solve_adjoint(
    g: Array, x: Array, wanted: Wanted, lu: Array, pivots: Array, b: Array, **params: Any
) -> Gradients:
    """Ā = -u vᵀ as for `solve`, and P A = L U gives L̄ = -(P u)(U v)ᵀ and Ū = -(Lᵀ P u) vᵀ."""
    sweeps = params.get("sweeps", plan.LU_SWEEPS)
    gb = cleared(_lu_solve(lu, pivots, g, sweeps=_transposed(sweeps)), g, x)
    if not wanted[0]:
        return None, None, gb
    order, transposed = row_order(pivots, rows=lu.shape[-1]), bool(sweeps[0] & plan.TRANSPOSED)
    lu = conjugate(lu) if sweeps[0] & plan.CONJUGATED else lu

    def times_upper(v: Array, is_cotangent: bool) -> Array:
        return product(np.triu(lu), v, strong=(False, is_cotangent))

    def times_lower(u: Array, is_cotangent: bool) -> Array:
        return u + product(np.tril(lu, -1).mT, u, strong=(False, is_cotangent))

    if transposed:
        u = take_rows(x, order)
        for_lower, for_upper = (times_upper(gb, True), u), (gb, times_lower(u, False))
    else:
        u = take_rows(gb, order)
        for_lower, for_upper = (u, times_upper(x, False)), (times_lower(u, True), x)
    gl, gu = (outer_gradient(*pair, lu.shape, transposed) for pair in (for_lower, for_upper))
    packed = np.tril(gl, -1) + np.triu(gu)
    return conjugate(packed) if sweeps[0] & plan.CONJUGATED else packed, None, gb


_lu_solve = batched(
    "lu_solve",
    "lu(n,n), piv(n), b(n,k?) -> (n,k?)",
    promoted(0, 2),
    [sweep_loops("lu")],
    _lu_solve_adjoint,
    finite=["b"],
    indices=["piv"],
)


@portable("lu_and_piv[0](n,n), lu_and_piv[1](n), b(n,k?) -> (n,k?)")
def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solve `a @ x = b` from `lu_factor(a)`, as `scipy.linalg.lu_solve` does.

    Parameters
    ----------
    lu_and_piv : ((..., n, n) array_like, (..., n) array_like of integers)
        What `lu_factor` gives. The `perm` of `lu_packed` is another thing, and is refused.
    b : (n,) or (..., n, k) array_like
    trans : {0, 1, 2}
        Solve with `a`, its transpose or its conjugate transpose.
    overwrite_b : bool
        Ignored.
    check_finite : bool
        Raise `ValueError` for an inf or a NaN in `b`.

    Returns
    -------
    x : (..., n) or (..., n, k) ndarray
        With the batch axes broadcast.

    Raises
    ------
    ValueError
        If the shapes do not fit, or the pivots are out of range or are an order of rows.
    TypeError
        If the pivots are not integers.

    Examples
    --------
    >>> from nbops.linalg import lu_factor
    >>> lu_solve(lu_factor([[1, 3], [2, 4]]), [7, 10])
    array([1., 2.])
    """
    if is_symbol(lu_and_piv):
        raise TypeError(f"lu_and_piv must be the pair that lu_factor gives, not {lu_and_piv}")
    lu, pivots = as_array(lu_and_piv[0], "lu"), checked_pivots(as_array(lu_and_piv[1], "piv"))
    sweeps = _compiled_sweeps(trans) if is_symbol(trans) else lu_sweeps(transposition(trans))
    return _lu_solve(lu, pivots, as_array(b, "b"), sweeps=sweeps, check=as_flag(check_finite))
