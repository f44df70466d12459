"""NumPy's primitives as ops. Importing this package fills the table of NumPy rules."""

# ruff: noqa: F401
from nbops._array import fft, protocols
from nbops._array.indexing import diagonals, selection, subscript
from nbops._array.linalg import einsum, matmul, norms, products
from nbops._array.manipulation import creation, joining, padding, repeat, shapes, tile
from nbops._array.math import (
    arithmetic,
    convolution,
    cumulative,
    curves,
    differences,
    grouped,
    piecewise,
    reductions,
    sinc,
    transcendental,
)
from nbops._array.statistics import average, correlation, nan_reductions, quantiles
