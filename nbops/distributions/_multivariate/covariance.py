"""What a normal distribution needs of its covariance, for a matrix and for any operator.

Each result is NaN for a member that is not symmetric and positive definite.
"""

import abc
import functools
from typing import Any

import numpy as np

from nbops._core import Array, Shape, all_members, on_device_of, untraced
from nbops.distributions._arrays import anywhere, as_float64, everywhere
from nbops.linalg import cho_solve, cholesky, matmul, solve_triangular

#: Entries that face each other may differ by this share of the diagonal. Matrices have often been through
#: float32 or an inverse, and a check of gradients moves one entry at a time.
ASYMMETRY = 1e-4
# Up to this order `jit` fuses a product with one matrix into the loop over the values, but not a solve.
_NARROW = 16
# Missing entries get a new basis if the others explain all of one but the reciprocal of this.
_MOST_INFLATION = 100
# Shares of the distance that better imputed values would gain: one that ends the search, and the most that
# may be left. The root of each is about the relative error of a solve.
_CONVERGED, _ACCEPTED = 1e-15, 1e-6
# A round gains as many digits as a solve has.
_ROUNDS = 6
# Up to this order, a matrix is written out if its solves have too few digits. Beyond, the result is NaN.
_LARGEST_WRITTEN_OUT = 4096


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
            is_valid, (distance, log_det) = self.is_valid(), self._marginal(residual, observed)
            return spoilt_unless(is_valid, distance), spoilt_unless(is_valid, log_det)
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

    def _marginal(self, residual: Array, observed: Array) -> tuple[Array, Array]:
        both = observed[..., None] & observed[..., None, :]
        return Matrix(np.where(both, self._matrix, np.eye(self._matrix.shape[-1]))).terms(residual, None)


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
        distance, log_det, is_accurate = _by_imputation(operator, residual, *_picks(~observed, missing))
        if self._length <= _LARGEST_WRITTEN_OUT and not everywhere(all_members(is_accurate)):
            return Matrix(operator.to_dense())._marginal(residual, observed)
        return spoilt_unless(is_accurate, distance), spoilt_unless(is_accurate, log_det)

    def _symmetric_part(self) -> Any:
        """In float64, for an operator that is linear in its parameters."""
        wide = self._given._astype(np.dtype(np.float64))
        return wide._with_parameters(*(x / 2 + y / 2 for x, y in zip(wide._parameters, wide.T._parameters)))

    def _solvable(self) -> tuple[Any, Array]:
        """The operator with the identity for each member that is not valid, and the mask of the others."""
        operator, is_valid = self._symmetric_part(), self.is_valid()
        if everywhere(is_valid):
            return operator, is_valid
        mask, pairs = (
            is_valid[(..., *[None] * operator._core_ndim)],
            zip(operator._parameters, self._identity()),
        )
        return operator._with_parameters(*(np.where(mask, x, y).astype(x.dtype) for x, y in pairs)), is_valid


def _terms(operator: Any, residual: Array) -> tuple[Array, Array]:
    return np.sum(residual * operator.solvevec(residual), axis=-1), operator.slogdet().logabsdet


def _by_imputation(
    operator: Any, residual: Array, picks: Array, padding: Array
) -> tuple[Array, Array, Array]:
    """The terms without the picked entries, and whether the solves had enough digits for them.

    The distance is least over the missing entries at their conditional mean. To subtract what they gain there
    would cancel. If K is the block of Σ⁻¹ at those entries, the observed block's determinant is det Σ det K.
    """

    def step_from(solution: Array) -> tuple[Array, Array]:
        """The step to the conditional mean, and what it gains."""
        pull = times(basis.mT, solution)
        step = cho_solve((factor, True), pull[..., None], check_finite=False)[..., 0]
        return step, np.sum(untraced(pull) * untraced(step), axis=-1)

    basis, factor, log_det, is_accurate = _precision_block(operator, picks, padding)
    step, _ = step_from(operator.solvevec(residual))
    for _ in range(_ROUNDS):
        residual = residual - times(basis, step)
        solution = operator.solvevec(residual)
        distance, (step, gain) = np.sum(residual * solution, axis=-1), step_from(solution)
        if not anywhere(all_members(gain > _CONVERGED * untraced(distance))):
            break
    is_accurate = is_accurate & (gain <= _ACCEPTED * untraced(distance))
    return distance, operator.slogdet().logabsdet + log_det, is_accurate


def _precision_block(operator: Any, basis: Array, padding: Array) -> tuple[Array, Array, Array, Array]:
    """Another basis B of the same space, the factor of Bᵀ Σ⁻¹ B, log det K, and whether they were found.

    Each column's solve has an error of its own, which swamps the small eigenvalues of an ill-conditioned K.
    So the basis is whitened and solved for again, as in the shifted Cholesky QR of Fukaya et al. (2020).
    """
    identity, log_scale = np.eye(basis.shape[-1]), np.zeros(())
    for rounds_left in reversed(range(_ROUNDS)):
        block = matmul(basis.mT, operator.solve(basis)) + padding
        roots = np.sqrt(np.diagonal(untraced(block), 0, -2, -1))[..., None]
        scaled = untraced(block) / roots / roots.mT
        # The asymmetry shows the size of the errors.
        shift = np.sqrt(np.sum((scaled - scaled.mT) ** 2, axis=(-2, -1), keepdims=True))
        root = _factor_of(scaled + shift * (identity - padding))
        inverse = solve_triangular(root, identity, lower=True, check_finite=False)
        inflation = np.max(np.sum(inverse * inverse, axis=-2), axis=-1)
        if not (rounds_left and anywhere(all_members(inflation > _MOST_INFLATION))):
            break
        basis, log_scale = matmul(basis, inverse.mT / roots), log_scale + _log_det_from(roots * root)
    factor = _factor_of(block)
    return basis, factor, log_scale + _log_det_from(factor), inflation <= _MOST_INFLATION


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
