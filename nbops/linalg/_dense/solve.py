"""Square systems and inverses, through LU factors."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import ArrayLike

from nbops._array.linalg.matmul import product
from nbops._core import (
    Array,
    Gradients,
    Op,
    Shape,
    Spec,
    Wanted,
    as_array,
    batch_shape,
    implements,
    is_wrapper,
    portable,
    unrepeated,
    untraced,
)
from nbops.linalg._dense import backend as _dense_backend
from nbops.linalg._dense._cpu import plan
from nbops.linalg._dense.adjoints import cleared, conjugate, outer_gradient, take_rows
from nbops.linalg._dense.backend import on_gpu
from nbops.linalg._dense.checks import (
    as_columns,
    as_matrix,
    check_finiteness,
    check_pivots,
    in_double,
    is_numpys,
    raises_on_singular,
    rounded,
    solution_spec,
    which_matrix,
    working_dtype,
)
from nbops.linalg._dense.lopsided_lu import sound_factors
from nbops.linalg._dense.lu import decompose, row_order
from nbops.linalg._dense.triangular import transposition

_L, _U = plan.LOWER | plan.UNIT, plan.UPPER


def _sweeps(trans: int) -> tuple[int, int]:
    return (_U | trans, _L | trans) if trans & plan.TRANSPOSED else (_L | trans, _U | trans)


def factors_to_keep(function: str, a: Array, b: Array | None = None) -> tuple[Array, ...]:
    """The LU factors and pivots of `a`, if an adjoint may want them; or else (), and no one stores them.

    An op takes them beside `a` as constants: its adjoint gives the whole gradient to `a`.
    """
    if not (is_wrapper(a) or is_wrapper(b)):
        return ()
    dtype = working_dtype(function, a.dtype, (a if b is None else b).dtype)
    distinct = unrepeated(untraced(a), a.ndim - 2)
    factors = decompose(distinct.astype(in_double(dtype), copy=False), function=function)
    if distinct.shape == a.shape:
        return factors
    return tuple(np.broadcast_to(x, a.shape[: x.ndim]) for x in factors)


def _solved(
    a: np.ndarray,
    b: np.ndarray,
    factors: tuple[Any, ...],
    batch: Shape,
    dtype: np.dtype,
    trans: int,
    strict: bool,
    backend: Any,
) -> np.ndarray:
    factors, is_reversed = sound_factors(a, factors, in_double(dtype), backend)
    if is_reversed is not None:
        b = np.where(is_reversed[..., None, None], b[..., ::-1, :], b)
    options = plan.SINGULAR_IS_NAN | (0 if factors else plan.DECOMPOSE)
    matrices, pivots = factors or (a, None)
    x, status = backend.solve(matrices, pivots, b, batch, in_double(dtype), options, _sweeps(trans))
    if strict and int(status) != plan.NO_FAILURE:
        raise LinAlgError(f"Singular matrix: {which_matrix(status, batch)} has a pivot that is exactly zero")
    if is_reversed is not None:
        x = np.where(is_reversed[..., None, None], x[..., ::-1, :], x)
    return rounded(x, dtype)


def _solve_result(a: Array, b: Array, *factors: Array, **params: Any) -> Spec:
    return solution_spec("solve", a, b)


def _solve_forward(
    a: Array, b: Array, *factors: Array, trans: int = 0, strict: bool = False, backend: Any = _dense_backend
) -> Array:
    shape, dtype = solution_spec("solve", a, b)
    return _solved(a, b, factors, shape[:-2], dtype, trans, strict, backend)


def _solve_adjoint(
    g: Array, x: Array, wanted: Wanted, a: Array, b: Array, *factors: Array, trans: int = 0, **_: Any
) -> Gradients:
    """b̄ = A⁻ᵀ x̄ and Ā = -b̄ xᵀ."""
    gb = cleared(_solve(a, g, *factors, trans=trans ^ plan.TRANSPOSED), g, x)
    ga = outer_gradient(gb, x, a.shape, bool(trans)) if wanted[0] else None
    return ga, gb, *[None] * len(factors)


_solve = Op("solve", _solve_forward, _solve_adjoint, _solve_result, "batched", cuda=on_gpu(_solve_forward))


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
    a = as_matrix("solve", a, "a")
    columns, is_vector = as_columns("solve", a, b)
    x = _solve(a, columns, *factors_to_keep("solve", a, columns), strict=strict)
    return x[..., 0] if is_vector else x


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
    matrices, vectors = as_matrix("solvevec", a, "a"), as_array(b, "b")
    n, shapes = matrices.shape[-1], (matrices.shape, vectors.shape)
    if vectors.shape[-1:] != (n,):
        raise ValueError(
            f"solvevec needs b to have shape (..., {n}) beside a of {shapes[0]}, not {shapes[1]}"
        )
    if shapes[0][:-1] != shapes[1]:
        batch_shape("solvevec", shapes, (2, 1))
    factors = factors_to_keep("solvevec", matrices, vectors)
    return _solve(matrices, vectors[..., None], *factors, strict=raises_on_singular(on_singular))[..., 0]


def _inverse_result(a: Array, *factors: Array, **params: Any) -> Spec:
    return Spec(a.shape, working_dtype("inv", a.dtype))


def _inverse_forward(a: Array, *factors: Array, strict: bool = False, backend: Any = _dense_backend) -> Array:
    dtype, n = working_dtype("inv", a.dtype), a.shape[-1]
    if not a.size:
        return np.empty_like(a, dtype)
    identity = backend.identity(n, dtype)
    return _solved(a, identity, factors, a.shape[:-2], dtype, 0, strict, backend)


def _inverse_adjoint(g: Array, x: Array, wanted: Wanted, a: Array, *factors: Array, **_: Any) -> Gradients:
    half = product(x.mT, -g, strong=(False, True))
    return product(half, x.mT, strong=(True, False)), *[None] * len(factors)


#: `inverse(a, *factors)` is NaN for a singular member.
inverse = Op(
    "inv", _inverse_forward, _inverse_adjoint, _inverse_result, "batched", "output", on_gpu(_inverse_forward)
)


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
    return inverse(as_matrix("inv", a, "a"), strict=strict)


def _lu_solve_result(lu: Array, pivots: Array, b: Array, **params: Any) -> Spec:
    return solution_spec("lu_solve", lu, b, pivots)


def _lu_solve_forward(
    lu: Array, pivots: Array, b: Array, *, trans: int, options: int = 0, backend: Any = _dense_backend
) -> Array:
    shape, dtype = solution_spec("lu_solve", lu, b, pivots)
    check_pivots(pivots)
    x, status = backend.solve(lu, pivots, b, shape[:-2], dtype, options, _sweeps(trans))
    if options:
        check_finiteness("lu_solve", int(status), b=b)
    return x


def _lu_solve_adjoint(
    g: Array, x: Array, wanted: Wanted, lu: Array, pivots: Array, b: Array, *, trans: int, **_: Any
) -> Gradients:
    """Ā = -u vᵀ as for `solve`, and P A = L U gives L̄ = -(P u)(U v)ᵀ and Ū = -(Lᵀ P u) vᵀ."""
    gb = cleared(_lu_solve(lu, pivots, g, trans=trans ^ plan.TRANSPOSED), g, x)
    if not wanted[0]:
        return None, None, gb
    order, transposed = row_order(pivots, rows=lu.shape[-1]), bool(trans & plan.TRANSPOSED)
    lu = conjugate(lu) if trans & plan.CONJUGATED else lu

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
    return conjugate(packed) if trans & plan.CONJUGATED else packed, None, gb


_lu_solve = Op(
    "lu_solve",
    _lu_solve_forward,
    _lu_solve_adjoint,
    _lu_solve_result,
    "batched",
    cuda=on_gpu(_lu_solve_forward),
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
    lu, pivots = as_matrix("lu_solve", lu_and_piv[0], "lu"), as_array(lu_and_piv[1], "piv")
    if pivots.dtype.kind not in "iu" and pivots.size:
        raise TypeError(f"piv must hold integers, not {pivots.dtype}")
    if pivots.shape[-1:] != lu.shape[-1:]:
        raise ValueError(
            f"piv must have shape (..., {lu.shape[-1]}) beside lu of {lu.shape}, not {pivots.shape}"
        )
    columns, is_vector = as_columns("lu_solve", lu, b)
    options = plan.CHECK_RIGHT_SIDE if check_finite else 0
    x = _lu_solve(lu, pivots, columns, trans=transposition(trans), options=options)
    return x[..., 0] if is_vector else x
