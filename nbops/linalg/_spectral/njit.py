"""`matrix_power` inside `@njit`, which has no batched product."""

import numpy as np
from numba import types
from numpy.linalg import LinAlgError

from nbops._backend import helper
from nbops._backend.simd.rolled import rolled
from nbops._njit.arguments import as_array, as_integer, delivered
from nbops._njit.errors import BadValue
from nbops._njit.expressions import Call, entry
from nbops._njit.intrinsics import Operand
from nbops._njit.operands import allocate
from nbops._njit.symbols import Symbol
from nbops.linalg._dense.solve import inv


def matrix_power(a: Symbol, n: Symbol) -> Symbol:
    if as_array(a, "biufc").ndim < 2:
        raise TypeError(f"a must have at least 2 axes, not {a.ndim}")
    exponent = as_integer(n)
    if isinstance(n.kind, types.IntegerLiteral) and n.constant() < 0:
        a, exponent = inv(a), -n.constant()  # type: ignore[assignment]
    return a.derived(delivered(Call(_power, a.operand(), exponent, a.dtype), a.dtype, a.ndim))


@helper
def _multiply_by(x: np.ndarray, y: np.ndarray, product: np.ndarray, n: int) -> None:
    """x ← x y, for flat matrices."""
    for row in rolled(0, n * n, n):
        for j in rolled(0, n):
            product[row + j] = 0
        for k in rolled(0, n):
            for j in range(np.uint64(n)):
                product[np.uint64(row) + j] += x[row + k] * y[np.uint64(k * n) + j]
    for i in rolled(0, n * n):
        x[i] = product[i]


@entry
def _power(a: Operand, exponent: int, dtype: np.dtype) -> Operand:
    n = a.shape[-1]
    if a.shape[-2] != n:
        raise LinAlgError("matrix_power needs a to have shape (..., m, m)")
    if exponent < 0:
        raise BadValue("a negative n must be a constant in compiled code, but {} is not", exponent)
    out, square, product = allocate(a.shape, dtype), np.empty(n * n, dtype), np.empty(n * n, dtype)
    for at in rolled(0, len(out.values), n * n):
        power, rest, is_first = out.values[at : at + n * n], exponent, True
        for i in rolled(0, n * n):
            square[i], power[i] = a.values[at + i], i % (n + 1) == 0
        while rest:
            # A product with the identity would turn an inf into NaN.
            for i in rolled(0, n * n * (rest & is_first)):
                power[i] = square[i]
            if rest & 1 and not is_first:
                _multiply_by(power, square, product, n)
            is_first, rest = is_first and not rest & 1, rest >> 1
            if rest:
                _multiply_by(square, square, product, n)
    return out
