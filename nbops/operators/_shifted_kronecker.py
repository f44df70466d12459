"""Solves and determinants of M = A₁ ⊗ A₂ ⊗ ... + s I, for multiples Aᵢ = Qᵢ Λᵢ Qᵢᴴ of Hermitian matrices.

M has the eigenvectors ⊗ Qᵢ and the eigenvalues ⊗ Λᵢ + s (Saatçi, Scalable inference for structured Gaussian
process models, 2011). No derivative goes through `eigh`, whose own divides by the gaps between eigenvalues.
So they hold where those repeat, and for a change of a factor in any direction.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nbops._array.cotangent import with_value
from nbops._array.linalg.matmul import product, summed_product
from nbops._core import (
    Array,
    Gradients,
    Op,
    Signature,
    Wanted,
    is_wrapper,
    on_host,
    untraced,
)
from nbops._families.batched import at_index
from nbops.linalg import eigh
from nbops.linalg._dense.adjoints import cleared, conjugate, hermitian
from nbops.linalg._structured import row_products
from nbops.operators._composite import INSTEAD
from nbops.operators._diagonal import diagonal_slogdet, diagonal_solve
from nbops.operators._grid import along, along_each, outer, unfolded
from nbops.operators._remainder import remainder

# Each row of a factor of order n may differ from the conjugate column by n times this many roundings, in the
# 1-norm. That allows for the products that made it, and is of the order of `eigh`'s own backward error.
_ROUNDINGS = 16
_TOO_HIGH = NotImplementedError, "nbops has no third derivative of a shifted Kronecker product's determinant"


class Eigensystem:
    """The `factors`, which may be traced, and their `values` and `vectors`, which are constants."""

    def __init__(self, factors: Sequence[Array], dtype: np.dtype) -> None:
        self.factors, self.grid = (
            [a.astype(dtype, copy=False) for a in factors],
            [a.shape[-1] for a in factors],
        )
        self.values, self.vectors = zip(*(_diagonalised(untraced(a), dtype) for a in factors))

    def eigenvalues(self, shift: Array) -> Array:
        return outer(self.values) + untraced(shift)[..., None]

    def solve(self, b: Array, shift: Array) -> Array:
        return _solve(b, self.eigenvalues(shift), shift, *self.factors, *self.vectors)

    def slogdet(self, shift: Array) -> tuple[Array, Array]:
        eigenvalues = self.eigenvalues(shift)
        if any(map(is_wrapper, (shift, *self.factors))):
            with np.errstate(all="ignore"):
                eigenvalues = with_value(self._pivots(shift, 1 / eigenvalues), eigenvalues)
        return diagonal_slogdet(eigenvalues)

    def _pivots(self, shift: Array, reciprocals: Array) -> Array:
        """Numbers whose product is det M, up to the third order in a change of the factors.

        In the constant eigenvectors' basis, a factor is a diagonal Dᵢ plus a small Eᵢ with no diagonal. With
        D = ⊗ Dᵢ + s I and E the rest of M, log det M = log det D - tr((D⁻¹ E)²) / 2 + O(E³). Two different
        Eᵢ meet in no element of that trace, so each lowers D by its own Eᵢ ∘ Eᵢᵀ, applied along its axis.
        """
        diagonals, couplings = [], []
        for a, values, q in zip(self.factors, self.values, self.vectors):
            rotated = product(hermitian(q), product(a, q))
            diagonal = np.diagonal(rotated, 0, -2, -1)
            diagonals.append(with_value(diagonal, values.astype(a.dtype)))
            off = np.where(np.eye(a.shape[-1], dtype=bool), 0, rotated)
            off = with_value(off, np.zeros_like(untraced(off)))
            couplings.append(
                off * off.mT + remainder(off, order=2, error=_TOO_HIGH) if is_wrapper(a) else None
            )
        pivots = outer(diagonals) + shift[..., None]
        for axis, coupling in enumerate(couplings):
            if coupling is not None:
                others = outer([np.ones_like(x) if i == axis else x for i, x in enumerate(self.values)])
                pulls = along(partial(product, coupling), (others * reciprocals)[..., None], self.grid, axis)
                pivots = pivots - others / 2 * pulls[..., 0]
        return pivots


def _is_skewed(a: Array) -> Array:
    asymmetry, size = (np.sum(abs(x), axis=-1) for x in (a - hermitian(a), a))
    return np.any(asymmetry > _ROUNDINGS * a.shape[-1] * float(np.finfo(a.dtype).eps) * size, axis=-1)


def _phase(a: Array) -> Array:
    """The c of size 1 in a = c H, but for its sign. The trace of a² is c² times a sum of squares."""
    a = a / abs(a).max(axis=(-2, -1), keepdims=True)
    square = np.sum(a * a.mT, axis=(-2, -1))
    return np.sqrt(np.where(abs(square) > 0, square / abs(square), 1))


def _diagonalised(a: Array, dtype: np.dtype) -> tuple[Array, Array]:
    with np.errstate(all="ignore"):
        fails, phase = _is_skewed(a), None
        if a.dtype.kind == "c" and fails.any():
            phase = np.where(fails, _phase(a.astype(dtype)), 1)[..., None]
            turned = a * conjugate(phase[..., None])
            a, fails = turned, _is_skewed(turned.astype(a.dtype))
        if fails.any():
            at = at_index(int(np.argmax(on_host(fails))), fails.shape)
            raise np.linalg.LinAlgError(
                "a Kronecker product plus a multiple of the identity has a structured solve and determinant "
                f"only for multiples of Hermitian factors, and one{at} is not. "
                f"If that is rounding, pass (a + a.conj().mT) / 2. Otherwise: {INSTEAD}"
            )
        values, vectors = eigh((a / 2 + hermitian(a) / 2).astype(dtype))
        return values if phase is None else values * phase, vectors


def _halves(matrices: Sequence[Array]) -> tuple[Sequence[Array], Sequence[Array]]:
    return matrices[: len(matrices) // 2], matrices[len(matrices) // 2 :]


def _solve_forward(
    b: Array, eigenvalues: Array, shift: Array, *matrices: Array, lenient: bool = False
) -> Array:
    """A `lenient` solve is that of a cotangent, as in `solve_op`."""

    def times(vectors: Sequence[Array], x: Array) -> Array:
        actions = [partial(product, q, strong=(False, lenient)) for q in vectors]
        return along_each(actions, [q.shape for q in vectors], x)

    vectors = _halves(matrices)[1]
    return times(
        vectors, diagonal_solve(times(list(map(hermitian, vectors)), b), eigenvalues, lenient=lenient)
    )


def _solve_adjoint(
    g: Array,
    x: Array,
    wanted: Wanted,
    b: Array,
    eigenvalues: Array,
    shift: Array,
    *matrices: Array,
    lenient: bool = False,
) -> Gradients:
    # With y = M⁻ᵀ g, the gradient in M is -y xᵀ. A factor gets its sum over the other axes and factors.
    factors, vectors = _halves(matrices)
    y = _solve(g, eigenvalues, shift, *(a.mT for a in factors), *map(conjugate, vectors), lenient=True)
    y, x, grid = cleared(y, b, y) if lenient else y, cleared(x, g, x), [a.shape[-1] for a in factors]

    def of_factor(axis: int) -> Array:
        z = x
        for i, a in enumerate(factors):
            z = z if i == axis else along(partial(product, a), z, grid, i)
        return summed_product(
            unfolded(-y, grid, axis), unfolded(z, grid, axis).mT, factors[axis].shape, (True, False)
        )

    of_shift = -np.sum(row_products(y, x), -1) if wanted[2] else None
    of_factors = (of_factor(axis) if wanted[3 + axis] else None for axis in range(len(factors)))
    return y, None, of_shift, *of_factors, *[None] * len(vectors)


#: `_solve(b, eigenvalues, shift, *factors, *vectors)`. The value reads only the constants.
_solve = Op(
    "shifted_kronecker_solve",
    _solve_forward,
    _solve_adjoint,
    signature=Signature("b(n,k), eigenvalues(n), shift(), *matrices(m,m) -> (n,k)"),
)
