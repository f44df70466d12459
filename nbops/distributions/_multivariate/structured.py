"""For each kind of operator, the test that it is a covariance, and draws that do not write it out."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from nbops import operators
from nbops._array import fft
from nbops._core import Array, Shape, on_host, untraced
from nbops._families.batched import ResultRule
from nbops.distributions._arrays import as_float64, everywhere
from nbops.distributions._multivariate.composite import of_kronecker, of_low_rank_update
from nbops.distributions._multivariate.covariance import ASYMMETRY, Matrix, Structured, times
from nbops.linalg._structured import padded
from nbops.linalg._toeplitz.schur import definite_logarithms

# Up to this order, Cholesky's method on the whole Toeplitz matrix takes less time than a loop in Python.
_DENSE_ORDER = 512
# The columns of a larger one's factor that are held at once.
_COLUMNS = 128


def covariance_of(operator: operators.LinearOperator) -> Matrix | Structured:
    kind = _KINDS.get(type(operator)) if operator.shape[-1] else None
    return kind(operator) if kind else Matrix(operator.to_dense())


def _all_positive(x: Array) -> Array:
    return np.all((x > 0) & (x < np.inf), axis=-1)


class _Diagonal(Structured):
    def is_valid(self) -> Array:
        return _all_positive(self._given._parameters[0])

    def draw(self, generator: np.random.Generator, size: Shape) -> Array:
        return np.sqrt(as_float64(self.diagonal())) * generator.standard_normal((*size, self._length))

    def _identity(self) -> tuple[Any, ...]:
        return (1,)

    def _symmetric_part(self) -> Any:
        return self._given._astype(np.dtype(np.float64))

    def _marginal(self, operator: Any, residual: Array, observed: Array) -> tuple[Array, Array]:
        return _Diagonal(operators.Diagonal(np.where(observed, operator.diagonal(), 1))).terms(residual, None)


class _Tridiagonal(Structured):
    """By cyclic reduction: the even entries are independent, and given them the odd ones are tridiagonal."""

    def _bands(self) -> tuple[Array, Array, Array]:
        return tuple(map(as_float64, self._given.broadcast_to(self._given.batch_shape)._parameters))

    def is_valid(self) -> Array:
        lower, diagonal, upper = map(untraced, self._bands())
        bound = ASYMMETRY * np.sqrt(diagonal[..., 1:]) * np.sqrt(diagonal[..., :-1])
        pivots = np.concatenate([level[0] for level in _reduction(diagonal, (lower + upper) / 2)], axis=-1)
        return np.all(abs(lower - upper) <= bound, axis=-1) & _all_positive(pivots)

    def draw(self, generator: np.random.Generator, size: Shape) -> Array:
        lower, diagonal, upper = self._bands()
        x: Array = np.zeros((*size, 0))
        for pivots, to_right, to_left in reversed(list(_reduction(diagonal, (lower + upper) / 2))):
            even, odds = np.sqrt(pivots) * generator.standard_normal((*size, pivots.shape[-1])), x.shape[-1]
            odd = x + to_right * even[..., :odds] + _fitted(to_left * even[..., 1:], odds)
            pairs = np.stack((even, _fitted(odd, even.shape[-1])), axis=-1)
            x = pairs.reshape(*size, 2 * even.shape[-1])[..., : even.shape[-1] + odds]
        return x

    def _identity(self) -> tuple[Any, ...]:
        return 0, 1, 0

    def _marginal(self, operator: Any, residual: Array, observed: Array) -> tuple[Array, Array]:
        both = observed[..., 1:] & observed[..., :-1]
        bands = map(np.where, (both, observed, both), operator._parameters, self._identity())
        return _Tridiagonal(operators.Tridiagonal(*bands)).terms(residual, None)


def _reduction(diagonal: Array, band: Array) -> Iterator[tuple[Array, Array, Array]]:
    """For each level: the even pivots, and the slopes on them of the odd entries to the right and left."""
    while diagonal.shape[-1]:
        pivots, odd, right, left = diagonal[..., ::2], diagonal[..., 1::2], band[..., ::2], band[..., 1::2]
        count = odd.shape[-1]
        to_right, to_left = right / pivots[..., :count], left / pivots[..., 1:]
        yield pivots, to_right, to_left
        diagonal = odd - to_right * right - _fitted(to_left * left, count)
        band = -to_left[..., : max(count - 1, 0)] * right[..., 1:]


def _fitted(x: Array, length: int) -> Array:
    return padded(x, 0, length - x.shape[-1])


class _Stationary(Structured):
    def _symmetric_part(self) -> Any:
        """These operators never change, and keep their factors from call to call."""
        return self._given._cached("symmetric part", super()._symmetric_part)


class _Circulant(_Stationary):
    def is_valid(self) -> Array:
        spectrum = untraced(self._given._spectrum(np.dtype(np.float64))).reshape(self._given.shape[:-1])
        bound = ASYMMETRY * np.max(spectrum.real, axis=-1)
        return _all_positive(spectrum.real) & (np.max(abs(spectrum.imag), axis=-1) <= bound)

    def draw(self, generator: np.random.Generator, size: Shape) -> Array:
        def by_root(columns: Array, eigenvalues: Array) -> Array:
            return np.sqrt(eigenvalues.real)[..., None] * columns

        return self._given._by_frequency(by_root, generator.standard_normal((*size, self._length, 1)))[..., 0]

    def _identity(self) -> tuple[Any, ...]:
        return (1 if self._given._is_spectrum else np.eye(1, self._length).reshape(self._given._grid),)


class _Toeplitz(_Stationary):
    def is_valid(self) -> Array:
        return self._given._cached(
            "is covariance", lambda: _is_covariance(on_host(untraced(self._given._diagonals)))
        )

    def draw(self, generator: np.random.Generator, size: Shape) -> Array:
        n, diagonals = self._length, as_float64(self._given._diagonals)
        if n <= _DENSE_ORDER:
            return Matrix(self._given.to_dense()).draw(generator, size)
        column = (diagonals[..., n - 1 :] + diagonals[..., n - 1 :: -1]) / 2
        if not everywhere((spectrum := _embedded_spectrum(column)) > 0):
            return _times_factor(column, generator.standard_normal((*size, n)))
        noise = fft.rfftn(generator.standard_normal((*size, 2 * n - 2)), axes=(-1,))
        return fft.irfftn(np.sqrt(spectrum) * noise, (2 * n - 2,), (-1,))[..., :n]

    def _identity(self) -> tuple[Any, ...]:
        return (np.eye(1, 2 * self._length - 1, self._length - 1)[0],)


def _embedded_spectrum(column: Array) -> Array:
    """That of the least circulant matrix with the symmetric Toeplitz one in its corner."""
    return fft.rfftn(np.concatenate((column, column[..., -2:0:-1]), axis=-1), axes=(-1,)).real


def _times_factor(column: Array, z: Array) -> Array:
    """Cholesky's factor of a Toeplitz matrix times z. Schur's algorithm gives its columns one by one."""
    n, x = column.shape[-1], 0 * z
    u = v = column / np.sqrt(column[..., :1])
    for first in range(0, n, _COLUMNS):
        columns = []
        for k in range(first, min(n, first + _COLUMNS)):
            if k:
                # A hyperbolic rotation, in its stable mixed form.
                reflection = v[..., 1:2] / u[..., :1]
                cosine = np.sqrt((1 - reflection) * (1 + reflection))
                u = (u[..., :-1] - reflection * v[..., 1:]) / cosine
                v = cosine * v[..., 1:] - reflection * u
            columns.append(padded(u, k, 0))
        x = x + times(np.stack(columns, axis=-1), z[..., first : first + _COLUMNS])
    return x


def _compute_is_covariance(diagonals: np.ndarray) -> np.ndarray:
    n = (diagonals.shape[-1] + 1) // 2
    with np.errstate(all="ignore"):
        scaled = (diagonals / abs(diagonals[..., n - 1 : n].astype(np.float64))).reshape(-1, 2 * n - 1)
        columns = (scaled[:, n - 1 :] + scaled[:, n - 1 :: -1]) / 2
        result = np.all(abs(scaled - scaled[:, ::-1]) <= ASYMMETRY, axis=-1) & (columns[:, 0] > 0)
        # A definite circulant around the matrix settles it in O(n log n) time.
        doubtful = result & ~np.all(_embedded_spectrum(columns) > 0, axis=-1)
        if count := np.count_nonzero(doubtful):
            result[doubtful] = np.isfinite(definite_logarithms(columns[doubtful], np.ones((count, 1)), n))
    return result.reshape(diagonals.shape[:-1])


_is_covariance = ResultRule("is_toeplitz_covariance", "diagonals(d) -> ()", lambda *_: np.dtype(bool)).op(
    _compute_is_covariance, None
)
_KINDS: dict[type, Callable[[Any], Matrix | Structured]] = {
    operators.Diagonal: _Diagonal,
    operators.Tridiagonal: _Tridiagonal,
    operators.Circulant: _Circulant,
    operators.Toeplitz: _Toeplitz,
    operators.Kronecker: partial(of_kronecker, of_part=covariance_of),
    operators.LowRankUpdate: partial(of_low_rank_update, of_part=covariance_of),
}
