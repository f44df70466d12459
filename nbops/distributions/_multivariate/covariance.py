"""What a normal distribution needs of its covariance, for a matrix and for any operator.

Each result is NaN for a member that is not symmetric and positive definite.
"""

import abc
import functools
from typing import Any

import numpy as np

from nbops._core import Array, Shape, on_device_of, untraced
from nbops.distributions._arrays import as_float64, everywhere
from nbops.linalg import cho_solve, cholesky, matmul, solve_triangular

#: Entries that face each other may differ by this share of the diagonal. Matrices have often been through
#: float32 or an inverse, and a check of gradients moves one entry at a time.
ASYMMETRY = 1e-4
# Up to this order `jit` fuses a product with one matrix into the loop over the values, but not a solve.
_NARROW = 16


class Matrix:
    """By Cholesky's factor of the symmetric part, so that the gradient is symmetric too."""

    def __init__(self, matrix: Array) -> None:
        self._matrix = as_float64(matrix)

    @functools.cached_property
    def _factor(self) -> Array:
        plain = untraced(self._matrix)
        roots = np.sqrt(np.diagonal(plain, 0, -2, -1))
        bound = ASYMMETRY * roots[..., None] * roots[..., None, :]
        is_symmetric = np.all(abs(plain - plain.mT) <= bound, axis=(-2, -1), keepdims=True)
        return _factor_of(spoilt_unless(is_symmetric, self._matrix))

    def is_valid(self) -> Array:
        return np.isfinite(untraced(self.log_det()))

    def diagonal(self) -> Array:
        return np.diagonal(self._matrix, 0, -2, -1)

    def log_det(self) -> Array:
        return _log_det_from(self._factor)

    def terms(self, residual: Array, observed: Array | None) -> tuple[Array, Array]:
        """rᵀ Σ⁻¹ r and log det Σ, over the observed entries. The residual r is finite, and 0 elsewhere."""
        n = self._matrix.shape[-1]
        if observed is not None:
            both = observed[..., None] & observed[..., None, :]
            return Matrix(np.where(both, self._matrix, np.eye(n))).terms(residual, None)
        solve = functools.partial(solve_triangular, self._factor, lower=True, check_finite=False)
        if self._matrix.ndim > 2 or residual.ndim == 1 or not residual.size:
            whitened = solve(residual[..., None])[..., 0]
        elif n <= _NARROW:
            whitened = times(solve(np.eye(n)), residual)
        else:
            whitened = solve(residual.reshape(-1, n).T).T.reshape(residual.shape)
        return np.sum(whitened * whitened, axis=-1), self.log_det()

    def draw(self, generator: np.random.Generator, size: Shape) -> Array:
        return times(self._factor, generator.standard_normal((*size, self._matrix.shape[-1])))


class Structured(abc.ABC):
    """By an operator's solves and determinant. A subclass knows which members are valid, and how to draw."""

    def __init__(self, operator: Any) -> None:
        self._given, self._length = operator, operator.shape[-1]

    @abc.abstractmethod
    def is_valid(self) -> Array: ...

    @abc.abstractmethod
    def draw(self, generator: np.random.Generator, size: Shape) -> Array: ...

    def _identity(self) -> tuple[Any, ...]:
        """The operator's parameters for the identity matrix, unless a subclass has its own `_solvable`."""
        raise NotImplementedError

    def diagonal(self) -> Array:
        return self._given.diagonal()

    def log_det(self) -> Array:
        operator, is_valid = self._solvable()
        return spoilt_unless(is_valid, operator.slogdet().logabsdet)

    def terms(self, residual: Array, observed: Array | None) -> tuple[Array, Array]:
        operator, is_valid = self._solvable()
        distance, log_det = (
            _terms(operator, residual) if observed is None else self._marginal(operator, residual, observed)
        )
        return spoilt_unless(is_valid, distance), spoilt_unless(is_valid, log_det)

    def _marginal(self, operator: Any, residual: Array, observed: Array) -> tuple[Array, Array]:
        """With a column for each missing entry, or for each observed one if those are fewer."""
        missing, seen = (int(np.max(np.append(np.sum(mask, axis=-1), 0))) for mask in (~observed, observed))
        if not missing:
            return _terms(operator, residual + np.zeros(observed.shape))
        if seen < missing:
            picks, padding = _picks(observed, seen)
            block = matmul(picks.mT, operator.matmul(picks)) + padding
            return Matrix((block + block.mT) / 2).terms(times(picks.mT, residual), None)
        # If K is the block of Σ⁻¹ at the missing entries, the observed block's determinant is det Σ det K.
        picks, padding = _picks(~observed, missing)
        factor = _factor_of(matmul(picks.mT, operator.solve(picks)) + padding)
        # The distance is least over the missing entries at their conditional mean. To subtract what they gain
        # there would cancel.
        pull = times(picks.mT, operator.solvevec(residual))
        imputed = residual - times(
            picks, cho_solve((factor, True), pull[..., None], check_finite=False)[..., 0]
        )
        distance, log_det = _terms(operator, imputed)
        return distance, log_det + _log_det_from(factor)

    def _solvable(self) -> tuple[Any, Array]:
        """The operator with the identity for each member that is not valid, and the mask of the others."""
        operator, is_valid = self._given, self.is_valid()
        if everywhere(is_valid):
            return operator, is_valid
        mask, pairs = (
            is_valid[(..., *[None] * operator._core_ndim)],
            zip(operator._parameters, self._identity()),
        )
        return operator._with_parameters(*(np.where(mask, x, y).astype(x.dtype) for x, y in pairs)), is_valid


def _terms(operator: Any, residual: Array) -> tuple[Array, Array]:
    return np.sum(residual * operator.solvevec(residual), axis=-1), operator.slogdet().logabsdet


def _picks(mask: Array, most: int) -> tuple[Array, Array]:
    """A unit column for each true entry, then columns of zeros; and a diagonal matrix with 1 for those."""
    places = on_device_of(np.arange(1, most + 1), mask)
    picks = mask[..., None] & (np.cumsum(mask, axis=-1)[..., None] == places)
    return picks.astype(np.float64), (np.sum(mask, axis=-1)[..., None, None] < places) * np.eye(most)


def _factor_of(matrix: Array) -> Array:
    return cholesky(matrix / 2 + matrix.mT / 2, on_singular="nan")


def _log_det_from(factor: Array) -> Array:
    return 2 * np.sum(np.log(np.diagonal(factor, 0, -2, -1)), axis=-1)


def spoilt_unless(is_valid: Array, x: Array) -> Array:
    """As a factor, the NaN reaches the derivatives too."""
    return x if everywhere(is_valid) else x * np.where(is_valid, 1, np.nan)


def times(matrix: Array, vectors: Array) -> Array:
    """Each matrix times each vector, as they broadcast."""
    return matmul(vectors, matrix.T) if matrix.ndim == 2 else matmul(matrix, vectors[..., None])[..., 0]
