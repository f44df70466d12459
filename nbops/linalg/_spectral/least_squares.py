"""Least squares and the pseudo-inverse, by the singular values that are above a cutoff."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import ArrayLike

from nbops._array.linalg.matmul import matmul
from nbops._backend import inline
from nbops._core import (
    ARRAY_TYPES,
    Array,
    Gradients,
    Wanted,
    as_array,
    implements,
    is_symbol,
    is_wrapper,
    portable,
    untraced,
)
from nbops._core.bridge import library_of, takes
from nbops._families.batched import batched
from nbops.linalg._dense.adjoints import conjugate, hermitian
from nbops.linalg._dense.checks import compilable, is_numpys, promoted, working_dtype
from nbops.linalg._spectral import adjoints
from nbops.linalg._spectral.backend import fit_loops
from nbops.linalg._spectral.checks import evaluated, from_lower_triangle, not_converged, real_dtype, sides
from nbops.linalg._spectral.svd import thin_svd

_EPS = 2.0**-52
_NOT_GIVEN: Any = np._NoValue


def _through_truncation(g: Array, a: Array, p: Array, rank: Array, values: Array) -> Array:
    """From the cotangent of the part of A that is kept, that of A. The two differ if a real part D is cut.

    Between the vectors of a kept value and a cut one whose ratio is t, the SVD's adjoint adds
    t (t N + Nᴴ) / (1 - t²) to N = UᴴḠV. That is Pᴴ Ḡᴴ D + D Ḡᴴ Pᴴ to first order in t, which needs no SVD.
    """
    is_cut, values = np.arange(values.shape[-1]) >= rank[..., None], untraced(values)
    noise = 4 * max(a.shape[-2:]) * float(np.finfo(values.dtype).eps) * values[..., :1]
    if not adjoints.holds_anywhere(is_cut & (values > noise)):
        if not (is_wrapper(a) and adjoints.holds_anywhere(is_cut)):
            return g
        # D is rounding, but has a derivative.
        cut = a - (matmul(a, matmul(p, a)) if a.shape[-2] > a.shape[-1] else matmul(matmul(a, p), a))
        cut, p = np.where(is_cut[..., -1:, None], cut - untraced(cut), 0) / _unit(values), p * _unit(values)
        return g + _triple(hermitian(p), hermitian(g), cut) + _triple(cut, hermitian(g), hermitian(p))
    values, u, vh = thin_svd(a)
    are_apart = ~is_cut[..., None] & is_cut[..., None, :]
    t = np.where(are_apart, values[..., None, :], 0) / np.where(are_apart, values[..., None], 1)
    t, n = t + t.mT, matmul(matmul(hermitian(u), g), hermitian(vh))
    return g + matmul(matmul(u, t * (t * n + hermitian(n)) / (1 - t * t)), vh)


def _triple(x: Array, y: Array, z: Array) -> Array:
    """x y z, by way of the smaller square."""
    return matmul(x, matmul(y, z)) if x.shape[-2] > x.shape[-1] else matmul(matmul(x, y), z)


def _unit(values: Array) -> Array:
    """A power of two near the norm. Without it, a product such as P Pᴴ may leave the range of floats."""
    norm = untraced(values)[..., :1, None]
    return np.exp2(np.floor(np.log2(np.where(norm > 0, norm, 1))))


def _outside(a: Array, p: Array, x: Array, rank: Array) -> Array:
    """(I - AP) x. A second pass removes the error of the first, which is eps · cond and lies in A's range."""
    for _ in range(2):
        x = x - (matmul(a, matmul(p, x)) if a.shape[-2] > a.shape[-1] else matmul(matmul(a, p), x))
    return np.where((rank < a.shape[-2])[..., None, None], x, 0)


@adjoints.sparing_unused_members
def _pinv_adjoint(g: Any, out: Any, wanted: Wanted, a: Array, cutoff: Array, **_: Any) -> Gradients:
    """Ā = -Pᴴ P̄ Pᴴ + (I - AP) P̄ᴴ P Pᴴ + PᴴP P̄ᴴ (I - PA), for a P = A⁺ of constant rank.

    Golub and Pereyra, SIAM J. Numer. Anal. 10(2), theorem 4.3.
    """
    (m, n), (p, _none, rank, values) = a.shape[-2:], out
    if g[0] is None or not a.size:
        return None, None
    unit = _unit(values)
    g, small, large = conjugate(g[0]) / unit, a / unit, p * unit
    ph = hermitian(large)
    ga = -_triple(ph, g, ph)
    if adjoints.holds_anywhere(rank < m):
        ga = ga + _triple(_outside(small, large, hermitian(g), rank), large, ph)
    if adjoints.holds_anywhere(rank < n):
        ga = ga + _triple(ph, large, hermitian(_outside(hermitian(small), ph, g, rank)))
    return conjugate(_through_truncation(ga / unit, a, p, rank, values)), None


@adjoints.sparing_unused_members
def _lstsq_adjoint(
    g: Any, out: Any, wanted: Wanted, a: Array, b: Array, rcond: float = 0, **_: Any
) -> Gradients:
    """b̄ = Pᴴx̄ and Ā = -b̄ xᴴ + r (P b̄)ᴴ + Pᴴx ((I - PA) x̄)ᴴ, by the theorem that `pinv` uses.

    The residual r is least, so its square has dρ = 2 rᴴ(db - dA x).
    """
    (g_x, g_squares, _none, g_values), (x, _none, rank, values), (m, n) = g, out, a.shape[-2:]
    if g_squares is not None and g_squares.shape[-1] != b.shape[-1]:
        g_squares = None
    if not a.size:
        return None, None if g_squares is None else 2 * conjugate(b) * g_squares[..., None, :]
    g_x = np.zeros_like(untraced(x)) if g_x is None else conjugate(g_x)
    a, b = a.astype(x.dtype, copy=False), b.astype(x.dtype, copy=False)
    p, r = _pinv(a, np.asarray(rcond), strict=False)[0], b - matmul(a, x)
    of_x = matmul(hermitian(p), g_x)
    gb = of_x if g_squares is None else of_x + 2 * r * g_squares[..., None, :]
    if not wanted[0]:
        return None, conjugate(gb)
    ga, unit = -matmul(gb, hermitian(x)), _unit(values)
    if adjoints.holds_anywhere(rank < m):
        r = np.where((rank < m)[..., None, None], r / unit, 0)
        ga = ga + matmul(r, hermitian(matmul(p * unit, of_x)))
    if adjoints.holds_anywhere(rank < n):
        free = _outside(hermitian(a) / unit, hermitian(p) * unit, g_x, rank)
        ga = ga + matmul(matmul(hermitian(p), x), hermitian(free))
    ga = _through_truncation(ga, a, p, rank, values)
    if g_values is not None:
        (of_values,) = thin_svd.adjoint((g_values, None, None), thin_svd(a), (True,), a)  # type: ignore[misc]
        ga = ga + conjugate(of_values)  # type: ignore[arg-type]
    return conjugate(ga), conjugate(gb)


def _dtypes(dtype: np.dtype) -> tuple[np.dtype, ...]:
    return dtype, real_dtype(dtype), np.dtype(np.int32), real_dtype(dtype)


#: Both give the solution, the squared residuals, the rank and the singular values.
_lstsq = batched(
    "lstsq",
    "a(m,n), b(m,k?) -> (n,k?), (residuals), (), (m&n)",
    promoted(0, 1, then=_dtypes),
    [fit_loops(inverts=False)],
    _lstsq_adjoint,
    failure=not_converged("SVD"),
    error=LinAlgError,
)
_pinv = batched(
    "pinv",
    "a(m,n), rcond() -> (n,m), (0), (), (m&n)",
    promoted(0, then=_dtypes),
    [fit_loops(inverts=True)],
    _pinv_adjoint,
    failure=not_converged("SVD"),
    error=LinAlgError,
)


@inline
def _default_cutoff(eps: float, m: int, n: int) -> float:
    return eps * max(m, n)


@inline
def _given_cutoff(rcond: float) -> float:
    """As LAPACK reads it."""
    return float(rcond) if 0 < rcond < 1 else _EPS / 2


@inline
def _residual_count(m: int, n: int, k: int) -> int:
    return k * (m > n)


@inline
def _if_full_rank(residuals: Array, rank: int, n: int) -> Array:
    return residuals if rank == n else residuals[:0]


def _signature(arguments: Any) -> str:
    """With `k?`, a bridge would take the columns of b for a batch, which the rank does not have."""
    k = "" if np.ndim(arguments.get("b")) == 1 else ",k"
    return f"a(m,n), b(m{k}) -> (n{k}), (residuals), (), (m&n)"


@portable(_signature)
def _least_squares(a: ArrayLike, b: ArrayLike, rcond: float | None) -> tuple[Array, ...]:
    a, b = as_array(a, "a"), as_array(b, "b")
    (m, n), k = sides("lstsq", a), b.shape[-1] if b.ndim > 1 else 1
    if not is_symbol(a) and (not b.ndim or b.shape[-min(b.ndim, 2)] != m):
        raise LinAlgError(
            f"Incompatible dimensions: b must have shape ({m},) or (..., {m}, k), not {b.shape}"
        )
    cutoff = (
        evaluated(_default_cutoff, a, _EPS, m, n) if rcond is None else evaluated(_given_cutoff, a, rcond)
    )
    if a.ndim > 2 or b.ndim <= 2 or is_symbol(a):
        return _lstsq(a, b, rcond=cutoff, residuals=evaluated(_residual_count, a, m, n, k))
    # One matrix for all the right sides is decomposed once.
    batch, columns = b.shape[:-2], np.moveaxis(b, -2, 0).reshape(m, np.prod(b.shape[:-2], dtype=int) * k)
    x, residuals, rank, values = _lstsq(a, columns, rcond=cutoff, residuals=columns.shape[1] * (m > n))
    return (
        np.moveaxis(x.reshape(n, *batch, k), 0, -2).copy(),
        residuals.reshape(*batch, k * (m > n)),
        np.broadcast_to(rank, batch).copy(),
        np.broadcast_to(values, batch + values.shape).copy(),
    )


@implements(np.linalg.lstsq)
@compilable
@takes(_signature)
def lstsq(a: ArrayLike, b: ArrayLike, rcond: float | None = None) -> tuple[Array, Array, Array, Array]:
    """The x of least norm that minimises `norm(b - a @ x)`, as in `numpy.linalg.lstsq`, and for batches too.

    Parameters
    ----------
    a : (..., m, n) array_like
        A member with an inf or a NaN gives NaN, and a rank of 0.
    b : (m,) or (..., m, k) array_like
        A vector only if it has one axis.
    rcond : float, optional
        Singular values up to this fraction of the largest count as 0. By default max(m, n) · 2⁻⁵².

    Returns
    -------
    x : (..., n) or (..., n, k) ndarray
        With the batch axes broadcast.
    residuals : (..., k) or (..., 0) ndarray
        The sum of squares in each column, if m > n. For a lone NumPy matrix, also only if its rank is n.
    rank : (...) ndarray of int32
    s : (..., min(m, n)) ndarray
        The singular values of `a`.

    Raises
    ------
    LinAlgError
        If the shapes do not fit, or a member does not converge. The message has its batch index.

    Examples
    --------
    >>> x, residuals, rank, s = lstsq([[1, 0], [1, 1], [1, 2]], [0, 3, 3])
    >>> x, residuals, int(rank)
    (array([0.5, 1.5]), array([1.5]), 2)
    """
    if is_numpys(a, b) and not library_of(a) and np.ndim(a) == 2 and not library_of(b):
        return np.linalg.lstsq(a, b, rcond)  # type: ignore[arg-type, return-value]
    x, residuals, rank, values = _least_squares(a, b, rcond)
    # Another library must know the shape in advance.
    if not rank.ndim and (type(rank) in ARRAY_TYPES or not library_of(rank)):
        residuals = evaluated(_if_full_rank, x, residuals, rank, x.shape[0])
    return x, residuals, rank, values


@implements(np.linalg.pinv)
@portable("a(m,n), rcond(), rtol() -> (n,m)")
def pinv(
    a: ArrayLike, rcond: ArrayLike | None = None, hermitian: bool = False, *, rtol: Any = _NOT_GIVEN
) -> Array:
    """The Moore-Penrose inverse of each matrix, as in `numpy.linalg.pinv`.

    Parameters
    ----------
    a : (..., m, n) array_like
        A member with an inf or a NaN gives NaN.
    rcond : (...) array_like, optional
        Singular values up to this fraction of the largest count as 0. By default 1e-15.
    hermitian : bool
        Read only the lower triangle of a Hermitian matrix.
    rtol : (...) array_like or None, optional
        Another name for `rcond`. None stands for max(m, n) times the eps of the dtype.

    Returns
    -------
    (..., n, m) ndarray

    Raises
    ------
    LinAlgError
        If a member does not converge. The message has its batch index.
    ValueError
        If both `rcond` and `rtol` are given.
    TypeError
        If the one that is given is not real.

    Examples
    --------
    >>> pinv([[1, 1], [1, 1]])
    array([[0.25, 0.25],
           [0.25, 0.25]])
    """
    if is_numpys(a, rcond, rtol):
        return np.linalg.pinv(a, rcond, hermitian, rtol=rtol)  # type: ignore[arg-type]
    if rcond is not None and rtol is not _NOT_GIVEN:
        raise ValueError("pinv takes rcond or rtol, not both")
    a = from_lower_triangle("pinv", as_array(a, "a")) if hermitian else as_array(a, "a")
    cutoff: Any = rtol if rcond is None else rcond
    if cutoff is None:
        eps = float(np.finfo(working_dtype("pinv", a.dtype)).eps)
        cutoff = evaluated(_default_cutoff, a, eps, *sides("pinv", a))
    elif cutoff is _NOT_GIVEN:
        cutoff = evaluated(float, a, 1e-15)
    if (cutoff := as_array(cutoff, "rcond")).dtype.kind not in "biuf":
        raise TypeError(f"rcond must hold real numbers, not {cutoff.dtype}")
    return _pinv(a, cutoff)[0]
