"""QR factors."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import ArrayLike

from nbops._array.linalg.matmul import matmul
from nbops._core import Array, Gradients, Op, Wanted, as_array, implements, is_wrapper, portable, untraced
from nbops._families.batched import batched
from nbops.linalg._dense._cpu import plan
from nbops.linalg._dense.adjoints import conjugate, hermitian, lower_half
from nbops.linalg._dense.checks import is_numpys, promoted
from nbops.linalg._dense.solve import inverse
from nbops.linalg._dense.triangular import sweep
from nbops.linalg._spectral import adjoints
from nbops.linalg._spectral.backend import QR

# NumPy has no public name for the class.
QRResult: Any = np.linalg._linalg.QRResult
_RESULTS = {"reduced": "(m,m&n), (m&n,n)", "complete": "(m,m), (m,n)", "r": "(m,0), (m&n,n)"}


def _of_first_columns(g: Array, q: Array, k: int) -> Array:
    """The cotangent of a complete Q as that of its first k columns, which fix the others.

    Q - I has rank k, so [-Z I] annihilates it for Z = Q₂₁ (Q₁₁ - I)⁻¹. Then Ω = QᴴdQ, which is skew, has
    [-Z I] Ω [-Z I]ᴴ = 0, and that gives Ω₂₂.
    """
    g, others = g[..., :k], g[..., k:]
    if not (others.size and (is_wrapper(others) or adjoints.holds_anywhere(others != 0))):
        return g
    first, last = q[..., :k], q[..., k:]
    z = matmul(first[..., k:, :], inverse(first[..., :k, :] - np.eye(k, dtype=q.dtype)))
    turn = matmul(hermitian(last), others)
    turn = matmul(turn - hermitian(turn), z)
    across = turn - matmul(hermitian(others), first)
    return g + matmul(last, across) - matmul(first, matmul(hermitian(z), turn)) / 2


@adjoints.sparing_unused_members
def _adjoint(g: Any, out: Any, wanted: Wanted, a: Array, **_: Any) -> Gradients:
    """Ā = (Q̄ + Q M) R⁻ᴴ, where M is the Hermitian matrix with the lower triangle of R R̄ᴴ - Q̄ᴴQ. Further
    columns Y of a wide matrix have R₂ = QᴴY.

    Seeger and others, arXiv:1710.08717; Roberts and Roberts, arXiv:2009.10071.
    """
    (g_q, g_r), k = g, min(a.shape[-2:])
    if not a.size:
        return (None,)
    if not out[0].shape[-1]:
        out, g_q = _OPS["reduced"](a), None
    q, r = map(conjugate, out)
    g_q = np.zeros_like(untraced(q[..., :k])) if g_q is None else _of_first_columns(g_q, q, k)
    q, r = q[..., :k], r[..., :k, :]
    g_r = np.zeros_like(untraced(r)) if g_r is None else np.triu(g_r[..., :k, :])
    if is_wide := a.shape[-1] > k:
        g_q = g_q + matmul(q, matmul(r[..., k:], hermitian(g_r[..., k:])))
    r, half = r[..., :k], lower_half(matmul(r[..., :k], hermitian(g_r[..., :k])) - matmul(hermitian(g_q), q))
    ga = hermitian(sweep(r, hermitian(g_q + matmul(q, half + hermitian(half))), how=plan.UPPER))
    # Where a column depends on the earlier ones to rounding, Q is arbitrary and the quotient is noise.
    sizes = abs(untraced(r))
    is_dependent = np.diagonal(sizes, 0, -2, -1) <= adjoints.resolution(r.dtype) * sizes.max(axis=-2)
    if adjoints.holds_anywhere(is_dependent):
        is_loose = is_dependent.any(axis=-1, keepdims=True)
        ga = adjoints.undefined_in(np.where(is_loose[..., None], 0, ga), is_loose)  # reports the pole
        ga = ga + np.where(is_loose[..., None], np.nan, 0).astype(ga.dtype)
    return (np.concatenate([ga, matmul(q, g_r[..., k:])], axis=-1) if is_wide else ga,)


def _op(mode: str) -> Op:
    name, reads = "qr" if mode == "reduced" else f"qr_{mode}", "both" if mode == "r" else "output"
    signature = f"a(m,n) -> {_RESULTS[mode]}"
    return batched(name, signature, promoted(0), [QR], _adjoint, reads=reads, error=LinAlgError)  # type: ignore[arg-type]


_OPS = {mode: _op(mode) for mode in _RESULTS}


def _signature(arguments: Any) -> str:
    results = _RESULTS | {"r": "(m&n,n)", "raw": "(n,m), (m&n)"}
    return f"a(m,n) -> {results.get(arguments.get('mode', 'reduced'), '(m,n)')}"


@implements(np.linalg.qr)
@portable(_signature)
def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    """The factors `a = Q @ R`, as in `numpy.linalg.qr`, whose signs they have.

    Parameters
    ----------
    a : (..., m, n) array_like
        A member with an inf or a NaN gives NaN.
    mode : {"reduced", "complete", "r", "raw"}
        With k = min(m, n): k columns of Q; all m of them; only R; or NumPy's own reflectors, which have no
        gradient.

    Returns
    -------
    Q : (..., m, k) or (..., m, m) ndarray
        Orthonormal columns.
    R : (..., k, n) or (..., m, n) ndarray
        Upper triangular, with a real diagonal.

    Raises
    ------
    LinAlgError
        If `a` has fewer than two axes.
    ValueError
        If `mode` is unknown.

    Examples
    --------
    >>> qr([[3, 1], [4, 3]])
    QRResult(Q=array([[-0.6, -0.8],
           [-0.8,  0.6]]), R=array([[-5., -3.],
           [ 0.,  1.]]))
    """
    if is_numpys(a):
        return np.linalg.qr(a, mode)  # type: ignore[call-overload]
    a = as_array(a, "a")
    if mode == "raw":
        return np.linalg.qr(np.asarray(a), "raw")
    if mode not in list(_OPS):
        raise ValueError(f"mode must be 'reduced', 'complete', 'r' or 'raw', not {mode!r}")
    # An adjoint needs Q.
    q, r = _OPS["reduced" if mode == "r" and is_wrapper(a) else mode](a, function="qr")
    return r if mode == "r" else QRResult(q, r)
