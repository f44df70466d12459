"""NumPy's primitives as ops. Importing this package fills the table of NumPy rules."""

import nbops._array._exports_kernels  # noqa: F401
from nbops._array import (  # noqa: F401
    arithmetic,
    creation,
    cumulative,
    curves,
    diagonals,
    einsum,
    fft,
    joining,
    matmul,
    norms,
    padding,
    piecewise,
    products,
    protocols,
    reductions,
    selection,
    shapes,
    subscript,
    transcendental,
)
