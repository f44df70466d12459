"""Kronecker products, which act on each axis of a grid in turn."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, all_members, takes, untraced
from nbops.operators._algebra import promoted_with
from nbops.operators._base import LinearOperator, peak_bits
from nbops.operators._composite import INSTEAD, Composite, as_operator
from nbops.operators._diagonal import diagonal_slogdet, diagonal_solve
from nbops.operators._grid import along_each, outer
from nbops.operators._permutation import Permutation
from nbops.operators._shifted_kronecker import Eigensystem

# A factor whose size is further from 1 is huge or tiny. That is an eighth of the way to overflow.
_FAR_BITS = {"f": 16, "d": 128}


def _is_plainly_ordinary(factor: LinearOperator, bits: int) -> bool:
    """A first look at a lone matrix, in a tenth of the time that `_bits` takes."""
    for x in map(untraced, factor._arrays()):
        if (
            len(factor._shape) > 2
            or type(x) is not np.ndarray
            or not 4.0**-bits < abs(np.vdot(x, x)) < 4.0**bits
        ):
            return False
    return True


class Kronecker(Composite):
    """The Kronecker product of `a` and `b`, as `numpy.kron` gives it for each member.

    A vector holds a grid in C order: `a` acts on its first axis, and `b` on its second. For more axes, make
    one factor a `Kronecker`.

    Parameters
    ----------
    a, b : LinearOperator or array_like, shapes (..., m, n) and (..., p, q)
        Batch axes broadcast.
    shift : scalar or array_like, shape (...), optional
        Add this multiple of the identity, as `add_diagonal` does. The operator then keeps copies. Its solves
        and determinant need multiples of Hermitian factors, whose eigenvectors the first of them finds.

    Raises
    ------
    LinAlgError
        If there is a shift, and the product is not square.

    Examples
    --------
    >>> Kronecker([[2, 1], [1, 2]], np.eye(2)).add_diagonal(1).solve([4, 0, 4, 0]).round(12) + 0
    array([1., 0., 1., 0.])
    """

    @takes("a(m,n), b(p,q), shift()")
    def __init__(
        self, a: LinearOperator | ArrayLike, b: LinearOperator | ArrayLike, shift: ArrayLike | None = None
    ) -> None:
        a, b = as_operator("Kronecker", a, "a"), as_operator("Kronecker", b, "b")
        shape = a.shape[-2] * b.shape[-2], a.shape[-1] * b.shape[-1]
        if shift is None:
            self._set_parts((a, b), 0, shape)
            return
        a, shift = promoted_with("Kronecker", a._astype(np.result_type(a.dtype, b.dtype)), shift, 0)
        self._set_parts((a._copy(), b._copy(), np.copy(shift)), 0, shape)
        self._require_square("a shift")

    @property
    def T(self) -> Self:
        a, b, *shift = self._parameters
        return self._with_parameters(a.T, b.T, *shift)

    def to_dense(self) -> Array:
        a, b = (x.to_dense() for x in self._parameters[:2])
        blocks = a[..., :, None, :, None] * b[..., None, :, None, :]
        product = blocks.reshape(blocks.shape[:-4] + self.shape[-2:])
        if self._shift is None:
            return product
        return product + np.where(np.eye(self.shape[-1], dtype=bool), self._shift[..., None, None], 0)

    @property
    def _shift(self) -> Array | None:
        return self._parameters[2] if len(self._parameters) > 2 else None

    def _bits(self) -> Array:
        a, b = (x._bits() for x in self._parameters[:2])
        return a + b if self._shift is None else np.maximum(a + b, peak_bits(self._shift, 0))

    def _balanced(self) -> tuple[Any, Any]:
        """The two factors, with a power of two moved from a huge one to a tiny one.

        What one makes of a vector then lies between that and the result, so it is in range if they are.
        """
        a, b = self._parameters[:2]
        far, smaller = _FAR_BITS[self._dtype.char.lower()], a if a._shape[-1] <= b._shape[-1] else b
        if _is_plainly_ordinary(smaller, far) or not all_members(abs(smaller._bits()) > far).any():
            return a, b
        up, down = a._bits(), -b._bits()
        # The milder one becomes ordinary, which cannot take the other out of range.
        bits = np.minimum(abs(up), abs(down))
        is_lopsided = (np.sign(up) == np.sign(down)) & (bits > far) & np.isfinite(abs(up) + abs(down))
        if not all_members(is_lopsided).any():
            return a, b
        bits = np.where(is_lopsided, np.copysign(np.minimum(np.floor(bits), 8 * far - 2), up), 0)
        power = np.exp2(bits).astype(self.dtype)
        return a._scaled(1 / power), b._scaled(power)

    def _factors(self) -> list[Any]:
        """One for each axis of the grid."""
        nested = (
            x._factors() if type(x) is Kronecker and x._shift is None else [x] for x in self._balanced()
        )
        return [x for factors in nested for x in factors]

    def _has_square_factors(self) -> bool:
        return all(
            x._has_square_factors()
            if type(x) is Kronecker and x._shift is None
            else x.shape[-2] == x.shape[-1]
            for x in self._parameters[:2]
        )

    def _eigensystem(self, dtype: np.dtype) -> Eigensystem:
        """To the precision of `dtype`."""
        dtype = np.result_type(self.dtype, np.finfo(dtype).dtype)
        return self._cached(dtype, lambda: Eigensystem(self._dense_factors(), dtype))

    def _dense_factors(self) -> list[Array]:
        factors = self._factors()
        # A multiple of a permutation is a Kronecker product too, and must not be written out.
        if not self._has_square_factors() or Permutation in map(type, factors):
            raise NotImplementedError(
                "a rectangular factor or a Permutation plus a multiple of the identity has no structured "
                f"solve or determinant. {INSTEAD}"
            )
        return [x.to_dense() for x in factors]

    def _scaled(self, c: Array) -> Self:
        a, b = self._balanced()
        return self._with_parameters(a._scaled(c), b, *(c * x for x in self._parameters[2:]))

    def _shifted(self, shift: Array) -> Self:
        return self._with_parameters(
            *self._parameters[:2], shift if self._shift is None else self._shift + shift
        )

    def _matmul(self, x: Array) -> Array:
        factors = self._factors()
        product = along_each([a._matmul for a in factors], [a.shape for a in factors], x)
        return product if self._shift is None else product + self._shift[..., None, None] * x

    def _solve(self, b: Array) -> Array:
        if self._shift is not None and self.shape[-1]:
            return self._eigensystem(b.dtype).solve(b, self._shift)
        if not self.shape[-1] or not self._has_square_factors():
            return diagonal_solve(b, self._zero_pivots())
        factors = self._factors()
        return along_each([a._solve for a in factors], [a.shape for a in factors], b)

    def _slogdet(self) -> tuple[Array, Array]:
        if self._shift is not None and self.shape[-1]:
            return self._eigensystem(self.dtype).slogdet(self._shift)
        if not self.shape[-1] or not self._has_square_factors():
            return diagonal_slogdet(self._zero_pivots())
        a, b = self._balanced()
        (sign_a, log_a), (sign_b, log_b), m, n = a._slogdet(), b._slogdet(), a.shape[-1], b.shape[-1]
        return sign_a**n * sign_b**m, n * log_a + m * log_b

    def _zero_pivots(self) -> Array:
        """A square product of rectangular factors is singular, unless it is empty."""
        return np.zeros_like(self.diagonal())

    def _diagonal(self) -> Array:
        a, b = self._parameters[:2]
        if b.shape[-2] == b.shape[-1] or 0 in self.shape[-2:]:
            product = outer([a.diagonal(), b.diagonal()])
        else:
            (row_a, row_b), (column_a, column_b) = (
                divmod(np.arange(min(self.shape[-2:])), n) for n in b.shape[-2:]
            )
            product = a.to_dense()[..., row_a, column_a] * b.to_dense()[..., row_b, column_b]
        return product if self._shift is None else product + self._shift[..., None]
