"""Singular values and vectors."""

import functools
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import ArrayLike

from nbops._array.linalg.matmul import matmul
from nbops._core import (
    Array,
    Gradients,
    Op,
    Signature,
    Wanted,
    as_array,
    implements,
    is_wrapper,
    portable,
    untraced,
)
from nbops._families.batched import batched
from nbops.linalg._dense.adjoints import conjugate, hermitian
from nbops.linalg._dense.checks import is_numpys, promoted
from nbops.linalg._spectral import adjoints
from nbops.linalg._spectral._cpu.svd import FULL, NONE, THIN
from nbops.linalg._spectral.backend import svd_loops
from nbops.linalg._spectral.checks import from_lower_triangle, not_converged, real_dtype

# NumPy has no public name for the class.
SVDResult: Any = np.linalg._linalg.SVDResult
_CORES = {NONE: "(m,0), (0,n)", THIN: "(m,m&n), (m&n,n)", FULL: "(m,m), (n,n)"}


def _of_first_vectors(g: Array | None, vectors: Array, is_repeated: Array, is_null: Array) -> Array:
    """The cotangent of one side's first k vectors. That of the others moves to them, by dX₂ = -X₁ dX₁ᴴ X₂.

    The others may also turn among themselves in no known way, so the loss must not depend on that.
    """
    k = is_repeated.shape[-1]
    if g is None:
        return np.zeros_like(untraced(vectors[..., :k]))
    # A vector of the longer side with a value of 0 is one of a null space. A complex one has no phase.
    is_loose = vectors.shape[-2] > k or vectors.dtype.kind == "c"
    first = adjoints.undefined_in(g[..., :k], is_repeated | (is_null & is_loose))
    g, others = g[..., k:], vectors[..., k:]
    if not (g.size and (is_wrapper(g) or adjoints.holds_anywhere(g != 0))):
        return first
    turn = matmul(untraced(others).mT, untraced(g))
    noise = np.sqrt(adjoints.resolution(g.dtype)) * abs(untraced(g)).max(axis=(-2, -1), keepdims=True)
    turns = np.any(abs(turn - hermitian(turn)) > noise, axis=-2)
    g = adjoints.undefined_in(g, turns | is_null.any(axis=-1, keepdims=True))
    return first - matmul(conjugate(others), hermitian(matmul(vectors[..., :k].mT, g)))


@adjoints.sparing_unused_members
def _adjoint(g: Any, out: Any, wanted: Wanted, a: Array, anchored: bool = True, **_: Any) -> Gradients:
    """Ā = U (diag(s̄) + C) Vᴴ + (I - UUᴴ) Ū S⁻¹ Vᴴ + U S⁻¹ V̄ᴴ (I - VVᴴ). With J and K the skew parts of UᴴŪ
    and VᴴV̄, Cᵢⱼ = (J + K)ᵢⱼ / (sⱼ - sᵢ) + (J - K)ᵢⱼ / (sⱼ + sᵢ).

    Townsend, Differentiating the singular value decomposition; Wan and Zhang, arXiv:1909.02659, if complex.
    """
    (g_values, g_u, g_vh), (m, n), k = g, a.shape[-2:], min(a.shape[-2:])
    if not a.size:
        return (None,)
    if not out[1].shape[-1]:
        out, g_u, g_vh = thin_svd(a), None, None
    values, u, vh = out
    g_values = None if g_values is None else adjoints.shared_by_ties(g_values, values)
    left, right = conjugate(u[..., :k]), conjugate(vh[..., :k, :])
    if g_u is None and g_vh is None:
        return (None if g_values is None else matmul(left * g_values[..., None, :], right),)

    inverse_gaps, is_repeated = adjoints.inverse_gaps(values)
    inverse, is_null = (x[..., 0] for x in adjoints.reciprocal(values[..., None], values))
    g_u = _of_first_vectors(g_u, u, is_repeated, is_null)
    g_v = _of_first_vectors(None if g_vh is None else g_vh.mT, vh.mT, is_repeated, is_null & (m < n))
    u, v = u[..., :k], vh[..., :k, :].mT
    if a.dtype.kind == "c":
        slopes = adjoints.turning(g_v, v) - adjoints.turning(g_u, u)
        g_v = adjoints.with_phases_held(g_v, v, slopes, anchored, g_u)
    on_left, on_right = matmul(u.mT, g_u), conjugate(matmul(v.mT, g_v))
    j, kk = ((x - hermitian(x)) / 2 for x in (on_left, on_right))
    inverse_sums = adjoints.reciprocal(values[..., None, :] + values[..., None], values)[0]
    core = adjoints.with_diagonal((j + kk) * inverse_gaps + (j - kk) * inverse_sums, g_values)
    if m < n:
        beside = (g_v.mT - matmul(hermitian(on_right), right)) * inverse[..., None]
        return (matmul(left, matmul(core, right) + beside),)
    half = matmul(left, core)
    return (matmul(half + (g_u - matmul(left, on_left)) * inverse[..., None, :] if m > n else half, right),)


def _op(name: str, vectors: int) -> Op:
    return batched(
        name,
        f"a(m,n) -> (m&n), {_CORES[vectors]}",
        promoted(0, then=lambda dtype: (real_dtype(dtype), dtype, dtype)),
        [svd_loops(vectors)],
        _adjoint,
        reads="output" if vectors else "both",
        failure=not_converged("SVD"),
        error=LinAlgError,
    )


def _numpys_op(name: str, vectors: int) -> Op:
    """`numpy.linalg.svd` must choose the same vectors for a traced array as for a plain one."""

    def cpu(a: Array, **options: Any) -> tuple[Array, ...]:
        u, values, vh = np.linalg.svd(a, vectors == FULL, **options)
        return values, u, vh

    signature = Signature(f"a(m,n) -> (m&n), {_CORES[vectors]}")
    return Op(name, cpu, functools.partial(_adjoint, anchored=False), signature=signature, reads="output")


#: Each gives the values, U and Vᴴ.
_svdvals, thin_svd, _full_svd = _op("svdvals", NONE), _op("svd", THIN), _op("svd_full", FULL)
_numpys_thin, _numpys_full = _numpys_op("numpy_svd", THIN), _numpys_op("numpy_svd_full", FULL)


def _values(a: Array, function: str) -> Array:
    """An adjoint needs the vectors."""
    return (thin_svd if is_wrapper(a) else _svdvals)(a, function=function)[0]


@implements(np.linalg.svd)
def _as_in_numpy(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if not compute_uv:
        return svd(a, compute_uv=False, hermitian=hermitian)
    a, options = as_array(a, "a"), {"hermitian": True} if hermitian else {}
    a = from_lower_triangle("svd", a) if hermitian else a
    values, u, vh = (_numpys_full if full_matrices else _numpys_thin)(a, **options)
    return SVDResult(u, values, vh)


def _signature(arguments: Any) -> str:
    if not arguments.get("compute_uv", True):
        return "a(m,n) -> (m&n)"
    cores = _CORES[FULL if arguments.get("full_matrices", True) else THIN]
    return f"a(m,n) -> {cores.replace(', ', ', (m&n), ')}"


@portable(_signature)
def svd(a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    """The singular value decomposition `a = (U * S[..., None, :]) @ Vh`, as in `numpy.linalg.svd`.

    Parameters
    ----------
    a : (..., m, n) array_like
        A member with an inf or a NaN gives NaN.
    full_matrices : bool
        Make U and Vh square. Otherwise there are k = min(m, n) vectors on each side.
    compute_uv : bool
        If False, give only S.
    hermitian : bool
        Read only the lower triangle of a Hermitian matrix.

    Returns
    -------
    U : (..., m, m) or (..., m, k) ndarray
    S : (..., k) ndarray
        Real, in falling order.
    Vh : (..., n, n) or (..., k, n) ndarray
        The largest element in each of its first k rows is positive; a near tie goes to the first.

    Raises
    ------
    LinAlgError
        If a member does not converge. The message has its batch index.

    Examples
    --------
    >>> svd([[0, -2], [3, 0]])
    SVDResult(U=array([[ 0., -1.],
           [ 1.,  0.]]), S=array([3., 2.]), Vh=array([[1., 0.],
           [0., 1.]]))
    """
    if is_numpys(a):
        return np.linalg.svd(a, full_matrices, compute_uv, hermitian)  # type: ignore[call-overload]
    a = from_lower_triangle("svd", as_array(a, "a")) if hermitian else as_array(a, "a")
    if not compute_uv:
        return _values(a, "svd")
    values, u, vh = (_full_svd if full_matrices else thin_svd)(a, function="svd")
    return SVDResult(u, values, vh)


@implements(np.linalg.svdvals)
@portable("x(m,n) -> (m&n)")
def svdvals(x: ArrayLike, /) -> Array:
    """The singular values of each matrix, in falling order, as in `numpy.linalg.svdvals`.

    Parameters
    ----------
    x : (..., m, n) array_like
        As for `svd`.

    Returns
    -------
    (..., min(m, n)) ndarray

    Examples
    --------
    >>> svdvals([[3, 0], [0, 0], [4, 0]])
    array([5., 0.])
    """
    return np.linalg.svdvals(x) if is_numpys(x) else _values(as_array(x, "x"), "svdvals")  # type: ignore[arg-type]
