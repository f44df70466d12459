"""Periodic convolutions on a grid, which the Fourier transform makes diagonal."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nbops._array import fft
from nbops._core import Array, Shape, as_integer, batch_shape, takes
from nbops.linalg import circulant
from nbops.linalg._dense.checks import working_dtype
from nbops.operators._base import LinearOperator, as_parameter, private_copy
from nbops.operators._diagonal import diagonal_slogdet, diagonal_solve
from nbops.operators._sum import Sum


def _on_grid(name: str, arguments: Mapping[str, Any]) -> str:
    ndim = arguments.get("ndim", 1)
    return f"{name}({','.join('ijk'[: int(ndim)]) if ndim in (1, 2, 3) else '...'})"


class Circulant(LinearOperator):
    """Convolution with `kernel` on a periodic grid. Every method takes O(n log n) time.

    A vector holds the grid's n points in C order. The operator keeps a copy of `kernel`.

    Parameters
    ----------
    kernel : array_like, shape (..., *grid_shape)
        The first column of the matrix.
    ndim : {1, 2, 3}
        The number of axes of the grid.

    Examples
    --------
    >>> Circulant([1, 2, 3]).to_dense()
    array([[1., 3., 2.],
           [2., 1., 3.],
           [3., 2., 1.]])
    """

    @takes(partial(_on_grid, "kernel"))
    def __init__(self, kernel: ArrayLike, ndim: int = 1) -> None:
        self._initialise(kernel, "kernel", ndim, None)

    @classmethod
    @takes(partial(_on_grid, "spectrum"))
    def from_spectrum(cls, spectrum: ArrayLike, ndim: int = 1, dtype: DTypeLike | None = None) -> Self:
        """The operator with these eigenvalues. Solves and determinants use them as given, however small.

        Parameters
        ----------
        spectrum : array_like, shape (..., *grid_shape)
            The `fftn` of the kernel over the grid.
        ndim : {1, 2, 3}
            The number of axes of the grid.
        dtype : data-type, optional
            Complex by default. A real one gives the real part of the matrix, which is the whole where
            `spectrum[-k] = conj(spectrum[k])`.

        Returns
        -------
        Circulant

        Raises
        ------
        TypeError
            If `dtype` is not floating-point or complex.

        Examples
        --------
        >>> Circulant.from_spectrum([4, 2], dtype=float).to_dense()
        array([[3., 1.],
               [1., 3.]])
        """
        spectrum = as_parameter("Circulant", spectrum, "spectrum", 0)
        dtype = np.result_type(spectrum.dtype, 1j) if dtype is None else np.dtype(dtype)
        if dtype.kind not in "fc":
            raise TypeError(f"dtype must be a floating-point or complex type, not {dtype}")
        operator = object.__new__(cls)
        operator._initialise(spectrum, "spectrum", ndim, working_dtype("Circulant", dtype))
        if dtype.kind == "c":
            return operator
        given, mirrored = operator._parameters[0], operator._conjugate()._parameters[0]
        return operator._with_parameters((given + mirrored) / 2)

    def _initialise(self, values: ArrayLike, name: str, ndim: int, dtype: np.dtype | None) -> None:
        """Keep the kernel, or with a `dtype` the spectrum, as it was given: a transform would round it."""
        ndim = as_integer(ndim, "ndim")
        if ndim not in (1, 2, 3):
            raise ValueError(f"ndim must be 1, 2 or 3, not {ndim}")
        values = as_parameter("Circulant", values, name, ndim)
        self._is_spectrum, self._grid = dtype is not None, values.shape[-ndim:]
        if dtype is not None:
            values = values.astype(np.result_type(dtype, 1j), copy=False)
        n = math.prod(self._grid)
        super().__init__((private_copy(values),), ndim, (n, n), values.dtype if dtype is None else dtype)

    @property
    def T(self) -> Self:
        axes = _axes(self._grid)
        return self._with_parameters(np.roll(np.flip(self._parameters[0], axes), (1,) * len(axes), axes))

    def to_dense(self) -> Array:
        if 0 in self.shape:
            return self._parameters[0].reshape(self.shape).real.astype(self.dtype)
        # Each grid axis in turn is brought to the end, where it becomes a row axis and a column axis.
        matrices, first = self._kernel(), len(self.batch_shape)
        for _ in self._grid:
            matrices = circulant(np.moveaxis(matrices, first, -1))
        order = (*range(first), *range(first, matrices.ndim, 2), *range(first + 1, matrices.ndim, 2))
        return matrices.transpose(order).reshape(self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._is_spectrum:
            return type(self).from_spectrum, (*self._parameters, self._core_ndim, self.dtype)
        return type(self), (*self._parameters, self._core_ndim)

    def _conjugate(self) -> Self:
        return self._with_parameters(np.conj((self.T if self._is_spectrum else self)._parameters[0]))

    @classmethod
    def _sum(cls, a: Any, b: Any) -> LinearOperator:
        if a._grid != b._grid:
            return Sum(a, b)
        if a._is_spectrum == b._is_spectrum:
            return super()._sum(a, b)
        return (a if a._is_spectrum else b)._with_parameters(a._spectrum(a.dtype) + b._spectrum(b.dtype))

    def _shifted(self, shift: Array) -> Self:
        is_shifted = self._is_spectrum | (np.arange(self.shape[-1]) == 0).reshape(self._grid)
        shifts = np.where(is_shifted, shift[(..., *[None] * self._core_ndim)], 0)
        return self._with_parameters(self._parameters[0] + shifts)

    def _kernel(self) -> Array:
        if not self._is_spectrum:
            return self._parameters[0]
        return self._real_if_real(fft.ifftn(self._parameters[0], axes=_axes(self._grid)))

    def _spectrum(self, dtype: np.dtype) -> Array:
        """The eigenvalues on the grid, to the precision of `dtype`."""
        (values,) = self._parameters
        if self._is_spectrum or 0 in self.shape:
            return values
        return self._cached(dtype, lambda: fft.fftn(values.astype(dtype, copy=False), axes=_axes(self._grid)))

    def _real_if_real(self, x: Array) -> Array:
        return x if self.dtype.kind == "c" else x.real

    def _by_frequency(self, apply: Callable[[Array, Array], Array], x: Array) -> Array:
        """Transform `x`, call `apply(columns, eigenvalues)`, and transform back."""
        batch, k = batch_shape("Circulant", (self.shape, x.shape), (2, 2)), x.shape[-1]
        if 0 in batch or not x.size:
            return np.broadcast_to(x, batch + x.shape[-2:]).copy()
        is_real, axes = x.dtype.kind != "c", tuple(axis - 1 for axis in _axes(self._grid))
        forward, inverse = (fft.rfftn, fft.irfftn) if is_real else (fft.fftn, fft.ifftn)
        columns = forward(x.reshape(*x.shape[:-2], *self._grid, k), axes=axes)
        kept = columns.shape[axes[0] : -1]
        eigenvalues = self._spectrum(x.dtype)[..., : kept[-1]].reshape(*self.batch_shape, -1)
        columns = apply(columns.reshape(*x.shape[:-2], -1, k), eigenvalues)
        return inverse(columns.reshape(*batch, *kept, k), self._grid, axes).reshape(*batch, -1, k)

    def _matmul(self, x: Array) -> Array:
        return self._by_frequency(lambda columns, eigenvalues: eigenvalues[..., None] * columns, x)

    def _solve(self, b: Array) -> Array:
        return self._by_frequency(diagonal_solve, b)

    def _slogdet(self) -> tuple[Array, Array]:
        sign, logarithm = diagonal_slogdet(self._spectrum(self.dtype).reshape(self.shape[:-1]))
        if self.dtype.kind == "c":
            return sign.astype(self.dtype), logarithm
        return np.sign(sign.real), logarithm

    def _diagonal(self) -> Array:
        values = self._parameters[0].reshape(self.shape[:-1])
        if self._is_spectrum:
            return self._real_if_real(np.sum(values, axis=-1, keepdims=True) / max(1, self.shape[-1]))
        return values[..., :1]


def _axes(grid: Shape) -> tuple[int, ...]:
    return tuple(range(-len(grid), 0))
