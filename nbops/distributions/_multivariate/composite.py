"""Covariances that are made of other operators: Kronecker products and low-rank updates."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from nbops import operators
from nbops._core import Array, Shape, all_members, untraced
from nbops.distributions._arrays import anywhere, everywhere
from nbops.distributions._multivariate.covariance import ASYMMETRY, Matrix, Structured, times
from nbops.linalg import cholesky, matmul, solve
from nbops.operators._grid import along

Covariance = Matrix | Structured
#: Gives the covariance of an operator's part.
OfPart = Callable[[Any], Covariance]
_FLOAT64 = np.dtype(np.float64)
_EPS = float(np.finfo(_FLOAT64).eps)
# What least squares may leave of v = u T, for columns that are far from orthogonal.
_FIT_ERROR = 1e-10


def of_kronecker(operator: Any, of_part: OfPart) -> Covariance:
    if not operator._has_square_factors():
        return Matrix(operator.to_dense())
    operator = operator._astype(_FLOAT64)
    return _Kronecker(operator, of_part) if operator._shift is None else _ShiftedKronecker(operator)


def of_low_rank_update(operator: Any, of_part: OfPart) -> Covariance:
    """Written out if a member may be valid although its base or its update is not."""
    found = _LowRankUpdate(operator, of_part)
    if everywhere(is_valid := found.is_valid()):
        return found
    variances = untraced(operator.diagonal())
    is_doubtful = ~is_valid & np.all((variances > 0) & (variances < np.inf), axis=-1)
    return Matrix(operator.to_dense()) if anywhere(all_members(is_doubtful)) else found


class _Kronecker(Structured):
    """Each factor keeps its structure. In a draw, all but the largest are written out."""

    def __init__(self, operator: Any, of_part: OfPart) -> None:
        super().__init__(operator)
        # Two negative definite factors make a covariance too.
        factors = operator._factors()
        signs = [np.where(untraced(x.diagonal())[..., 0] < 0, -1.0, 1.0) for x in factors]
        self._factors = [x if everywhere(sign > 0) else sign * x for x, sign in zip(factors, signs)]
        self._parts, self._is_positive = list(map(of_part, self._factors)), math.prod(signs) > 0

    def is_valid(self) -> Array:
        return _all([self._is_positive, *(part.is_valid() for part in self._parts)])

    def draw(self, generator: np.random.Generator, size: Shape) -> Array:
        grid = [x.shape[-1] for x in self._factors]
        largest = grid.index(max(grid))
        others = [axis for axis in range(len(grid)) if axis != largest]
        x = self._parts[largest].draw(generator, (*(grid[axis] for axis in others), *size))
        x = np.moveaxis(x, range(len(others)), [len(size) + axis for axis in others])
        roots = {axis: _root(self._factors[axis].to_dense()) for axis in others}
        return _correlated(roots, x.reshape(*size, self._length), grid)

    def _solvable(self) -> tuple[Any, Array]:
        return functools.reduce(operators.Kronecker, map(_solvable, self._parts)), self.is_valid()


class _ShiftedKronecker(Structured):
    """By the eigenvalues of the factors' symmetric parts, which may be singular."""

    def __init__(self, operator: Any) -> None:
        super().__init__(operator)
        given = [x.to_dense() for x in operator._factors()]
        self._factors = [a / 2 + a.mT / 2 for a in given]
        self._symmetric = _shifted(self._factors, operator._shift)
        eigenvalues = self._symmetric._eigensystem(_FLOAT64).eigenvalues(operator._shift)
        is_definite = np.all((eigenvalues > 0) & (eigenvalues < np.inf), axis=-1)
        self._is_valid = _all([is_definite, *(_are_close(a, a.mT) for a in given)])

    def is_valid(self) -> Array:
        return self._is_valid

    def draw(self, generator: np.random.Generator, size: Shape) -> Array:
        """A draw of the product, plus noise. A smooth kernel has Cholesky's factor only after a rounding."""
        shift, grid = self._given._shift, [a.shape[-1] for a in self._factors]
        roots = [
            _root(a + n * _EPS * np.trace(untraced(a), 0, -2, -1)[..., None, None] * np.eye(n))
            for a, n in zip(self._factors, grid)
        ]
        has_parts = _all([untraced(shift) >= 0, *(np.isfinite(x).all(axis=(-2, -1)) for x in roots)])
        if anywhere(all_members(self._is_valid & ~has_parts)):
            return Matrix(self._given.to_dense()).draw(generator, size)
        field, noise = generator.standard_normal((2, *size, self._length))
        return _correlated(dict(enumerate(roots)), field, grid) + np.sqrt(shift)[..., None] * noise

    def _solvable(self) -> tuple[Any, Array]:
        if everywhere(is_valid := self._is_valid):
            return self._symmetric, is_valid
        factors = [np.where(is_valid[..., None, None], a, 0) for a in self._factors]
        return _shifted(factors, np.where(is_valid, self._given._shift, 1)), is_valid


class _LowRankUpdate(Structured):
    """A valid base plus u T uᵀ, where v = u T for a symmetric and positive definite T."""

    def __init__(self, operator: Any, of_part: OfPart) -> None:
        super().__init__(operator._astype(_FLOAT64))
        base, u, v = self._given._parameters
        gram, identity = matmul(u.mT, u), np.eye(u.shape[-1])
        # Least squares, with a ridge of one rounding that leaves T = I where the columns do not determine it.
        lengths = np.diagonal(untraced(gram), 0, -2, -1)[..., None]
        ridge = identity * np.where(lengths > 0, len(identity) * _EPS * lengths, 1)
        mixing = identity + solve(gram + ridge, matmul(u.mT, v - u), on_singular="nan")
        self._base, self._root = of_part(base), _root(mixing)
        refitted = matmul(untraced(u), untraced(matmul(self._root, self._root.mT)))
        # The solves take v as it is, so only rounding may keep the update from being symmetric.
        rounding = max(16 * float(np.finfo(operator.dtype).eps), _FIT_ERROR)
        self._is_valid = self._base.is_valid() & _are_close(v, refitted, rounding)

    def is_valid(self) -> Array:
        return self._is_valid

    def draw(self, generator: np.random.Generator, size: Shape) -> Array:
        u = self._given._parameters[1]
        scores = times(self._root, generator.standard_normal((*size, u.shape[-1])))
        return self._base.draw(generator, size) + times(u, scores)

    def _solvable(self) -> tuple[Any, Array]:
        columns = self._given._parameters[1:]
        if not everywhere(is_valid := self._is_valid):
            columns = [np.where(is_valid[..., None, None], x, 0) for x in columns]
        return operators.LowRankUpdate(_solvable(self._base), *columns), is_valid


def _solvable(part: Covariance) -> Any:
    if isinstance(part, Structured):
        return part._solvable()[0]
    symmetric = part._matrix / 2 + part._matrix.mT / 2
    return np.where(part.is_valid()[..., None, None], symmetric, np.eye(symmetric.shape[-1]))


def _shifted(factors: list[Any], shift: Array) -> Any:
    *first, last = factors
    return operators.Kronecker(functools.reduce(operators.Kronecker, first), last, shift)


def _correlated(roots: dict[int, Array], x: Array, grid: list[int]) -> Array:
    for axis, root in roots.items():
        x = along(functools.partial(matmul, root), x[..., None], grid, axis)[..., 0]
    return x


def _root(a: Array) -> Array:
    return cholesky(a / 2 + a.mT / 2, on_singular="nan")


def _are_close(x: Array, y: Array, tolerance: float = ASYMMETRY) -> Array:
    x, y = untraced(x), untraced(y)
    return np.all(abs(x - y) <= tolerance * np.max(abs(x), axis=-2, keepdims=True), axis=(-2, -1))


def _all(masks: Iterable[Any]) -> Array:
    return functools.reduce(np.logical_and, masks)
