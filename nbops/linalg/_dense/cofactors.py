"""The first and second derivatives of the determinant, which is a polynomial: they exist at every matrix.

Formulas with the inverse serve where they are accurate, and the rest of a batch goes through A = U Σ Vᴴ.
A derivative of det Σ is a product of the singular values that it leaves out, with nothing to divide by.
"""

import numpy as np

from nbops._array.linalg.matmul import matmul
from nbops._core import Array, Gradients, Wanted, no_further_derivative, on_device_of, on_first_use
from nbops._families.batched import ResultRule
from nbops.linalg._dense._cpu.lopsided import SMALL
from nbops.linalg._dense.solve import inverse

# The second derivative's two terms are each a condition number larger than their difference.
_WORST_CONDITION = 1e3
_MATRIX = (-2, -1)
# Its module imports this one.
_determinant = on_first_use("nbops.linalg._dense.determinant:determinant")


def _det_and_inverse(a: Array, lu: Array, pivots: Array) -> tuple[Array, Array, Array]:
    """det A with two more axes, A⁻ᵀ, and the members for which their product serves."""
    a = a.astype(lu.dtype, copy=False)
    det, transposed = _determinant(a, lu, pivots), inverse(a, lu, pivots).mT
    # A large inverse that overflows beside such a determinant has grown along a band, unseen by an SVD.
    serves = np.isfinite(transposed).all(_MATRIX) | (a.shape[-1] > SMALL)
    ordinary = np.isfinite(det) & (abs(det) >= np.finfo(lu.dtype).tiny) & serves
    return det[..., None, None], transposed, ordinary


def _rotations(a: Array) -> tuple[Array, ...]:
    """conj(U), the singular values, conj(Vᴴ) and det(U Vᴴ) with two more axes, in double precision."""
    u, values, vh = np.linalg.svd(a.astype(np.result_type(a.dtype, np.float64)))
    det = _determinant(matmul(u, vh))[:, None, None]
    return u.conj(), values, vh.conj(), det / abs(det)


def _all_but_one(values: Array) -> Array:
    """At i, the product of all the others along the last axis; by logarithms, so as not to overflow."""
    logs = np.log(np.where(values == 0, 1, values))
    others_vanish = (values == 0).sum(axis=-1, keepdims=True) > (values == 0)
    return np.where(others_vanish, 0, np.exp(logs.sum(axis=-1, keepdims=True) - logs))


@np.errstate(all="ignore")
def _cofactors_forward(a: Array, lu: Array, pivots: Array) -> Array:
    # However small a pivot is, it cancels between the two: this product needs no good condition.
    det, transposed, ordinary = _det_and_inverse(a, lu, pivots)
    out = det * transposed
    if not ordinary.all():
        hard = ~ordinary & np.isfinite(a).all(_MATRIX)
        u, values, vh, sign = _rotations(a[hard])
        out[hard] = sign * matmul(u * _all_but_one(values)[:, None, :], vh)
    return out


@np.errstate(all="ignore")
def _curvature_forward(a: Array, h: Array, lu: Array, pivots: Array) -> Array:
    """The Hessian of det times h: det · (⟨A⁻ᵀ, h⟩ A⁻ᵀ - A⁻ᵀ hᵀ A⁻ᵀ)."""
    a, h, lu = (on_device_of(x, a, h) for x in (a, h, lu))
    if not a.size:
        return np.empty_like(a, lu.dtype)
    det, transposed, ordinary = _det_and_inverse(a, lu, pivots)
    along = (transposed * h).sum(_MATRIX, keepdims=True)
    out = det * (along * transposed - matmul(matmul(transposed, h.mT), transposed))
    condition = abs(a).max(_MATRIX) * abs(transposed).max(_MATRIX)
    used = h.any(_MATRIX)
    hard = ~(ordinary & (condition < _WORST_CONDITION)) & np.isfinite(a).all(_MATRIX) & used
    if hard.any():
        (u, values, vh, sign), diagonal = _rotations(a[hard]), np.eye(a.shape[-1], dtype=bool)
        all_but_two = np.where(diagonal, 0, _all_but_one(np.where(diagonal, 1, values[:, None, :])))
        rotated = matmul(matmul(u.mT, h[hard]), vh.mT)
        on_diagonal = matmul(all_but_two, rotated.diagonal(0, -2, -1)[..., None])
        out[hard] = sign * matmul(matmul(u, np.where(diagonal, on_diagonal, -all_but_two * rotated.mT)), vh)
    out[~used] = 0
    return out


def _dtype(function: str, *inputs: Array) -> np.dtype:
    """Double precision, as the factors have."""
    return inputs[-2].dtype


def _cofactors_adjoint(h: Array, out: Array, wanted: Wanted, a: Array, *factors: Array) -> Gradients:
    return _curvature(a, h, *factors), None, None


def _curvature_adjoint(
    g: Array, out: Array, wanted: Wanted, a: Array, h: Array, *factors: Array
) -> Gradients:
    """A Hessian is symmetric."""
    if wanted[0]:
        no_further_derivative("third derivative of det")()
    return None, _curvature(a, g, *factors), None, None


#: `cofactors(a, lu, pivots)` is the gradient of det.
cofactors = ResultRule("det_cofactors", "a(n,n), lu(n,n), piv(n) -> (n,n)", _dtype).op(
    _cofactors_forward, _cofactors_adjoint, reads="inputs", cuda=_cofactors_forward
)
_curvature = ResultRule("det_curvature", "a(n,n), h(n,n), lu(n,n), piv(n) -> (n,n)", _dtype).op(
    _curvature_forward, _curvature_adjoint, reads="inputs", cuda=_curvature_forward
)
