"""The derivatives of NumPy's `eig` and `eigvals`, for matrices that need not be Hermitian."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbops._array.linalg.matmul import matmul
from nbops._core import Array, Gradients, Op, Signature, Wanted, as_array, implements, untraced
from nbops.linalg._dense.adjoints import conjugate
from nbops.linalg._dense.solve import inv
from nbops.linalg._spectral import adjoints

# NumPy has no public name for the class.
EigResult: Any = np.linalg._linalg.EigResult


def _normalised(g: Array, vectors: Array, is_real: Array) -> Array:
    """A cotangent that does not depend on the vectors' lengths and phases, as the usual formula needs.

    LAPACK gives each a length of 1, and makes its largest element real. Where two are largest, that jumps.
    """
    slopes = np.sum(g * vectors, axis=-2, keepdims=True)
    g = g - slopes.real * conjugate(vectors)
    if vectors.dtype.kind != "c":
        return g
    sizes, resolution = abs(untraced(vectors)), adjoints.resolution(g.dtype)
    is_anchor = sizes >= (1 - resolution) * sizes.max(axis=-2, keepdims=True)
    is_clear = (is_anchor.sum(axis=-2) == 1) & np.all(~is_anchor | (untraced(vectors).imag == 0), axis=-2)
    turning = np.where(is_real, 0, slopes.imag[..., 0, :])
    g = adjoints.with_free_phases(g, np.where(is_clear, 0, turning))
    anchor = np.where(is_clear, np.sum(np.where(is_anchor, vectors.real, 0), axis=-2), np.inf)
    return g - np.where(is_anchor, (turning / anchor)[..., None, :], 0) * 1j


@adjoints.sparing_unused_members
def _adjoint(g: Any, out: Any, wanted: Wanted, a: Array) -> Gradients:
    """Ā = V⁻ᵀ (diag(w̄) + F ∘ VᵀV̄) Vᵀ with Fᵢⱼ = 1 / (wⱼ - wᵢ).

    Giles, An extended collection of matrix derivative results, section 3.1; Boeddeker and others,
    arXiv:1701.00392, for the lengths.
    """
    if not a.size:
        return (None,)
    (g_values, g_vectors), (values, vectors) = g, out
    left, resolution = inv(vectors, on_singular="nan"), adjoints.resolution(values.dtype)
    # A value moves by its condition number times a rounding, and the formula's relative error is as large.
    plain, condition = untraced(values), abs(untraced(left)).sum(axis=-1)
    peak, eye = abs(plain).max(axis=-1)[..., None, None], np.eye(a.shape[-1], dtype=bool)
    gaps = values[..., None, :] - values[..., None]
    are_equal = abs(untraced(gaps)) <= resolution * peak * np.minimum(
        condition[..., None], condition[..., None, :]
    )
    is_repeated = np.any(are_equal & ~eye, axis=-1)
    is_sound = np.all(
        condition * np.where(is_repeated, resolution**0.5, resolution) < 1, axis=-1, keepdims=True
    )
    core = np.zeros_like(untraced(vectors))
    if g_vectors is not None:
        g_vectors = adjoints.undefined_in(g_vectors, is_repeated | ~is_sound)
        g_vectors = _normalised(g_vectors, vectors, (plain.imag == 0) & (a.dtype.kind != "c"))
        core = np.where(eye, 0, matmul(vectors.mT, g_vectors)) / np.where(
            are_equal, np.where(peak > 0, peak, 1), gaps
        )
    if g_values is not None:
        ties = abs(untraced(gaps)) <= adjoints.rounding_of(plain)[..., None]
        g_values = adjoints.undefined_in(adjoints.mean_over(ties, g_values)[..., None, :], ~is_sound)[
            ..., 0, :
        ]
    return (matmul(left.mT, matmul(adjoints.with_diagonal(core, g_values), vectors.mT)),)


def _values_adjoint(g: Array, values: Array, wanted: Wanted, a: Array) -> Gradients:
    """LAPACK may find the values in another order when it finds the vectors too."""
    if not a.size:
        return (None,)
    out = _eig(a)
    nearest = np.argmin(abs(untraced(out[0])[..., None] - untraced(values)[..., None, :]), axis=-2)
    g = np.sum(
        np.where(nearest[..., None, :] == np.arange(a.shape[-1])[:, None], g[..., None, :], 0), axis=-1
    )
    return _adjoint((g, None), out, wanted, a)


_eig = Op(
    "numpy_eig", lambda a: tuple(np.linalg.eig(a)), _adjoint, signature=Signature("a(n,n) -> (n), (n,n)")
)
_eigvals = Op("numpy_eigvals", np.linalg.eigvals, _values_adjoint, signature=Signature("a(n,n) -> (n)"))


@implements(np.linalg.eig)
def eig(a: ArrayLike) -> Any:
    return EigResult(*_eig(as_array(a, "a")))


@implements(np.linalg.eigvals)
def eigvals(a: ArrayLike) -> Array:
    return _eigvals(as_array(a, "a"))
