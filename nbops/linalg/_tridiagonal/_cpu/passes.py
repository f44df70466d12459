"""What takes one pass down a tridiagonal matrix, and so needs no memory."""

import math

import numpy as np

from nbops._backend import inline
from nbops._backend.simd import packs
from nbops.linalg._numbers import moderated
from nbops.linalg._tridiagonal._cpu.elimination import eliminate_row

# Numbers are kept within this factor of 1, so that a product of two is far from the ends of float64.
_HUGE = 2.0**256


@inline
def multiply(x: np.ndarray, lower: np.ndarray, diag: np.ndarray, upper: np.ndarray, out: np.ndarray) -> None:
    n = len(diag)
    for i in range(n):
        for j in range(np.uint64(x.shape[1])):
            total = diag[i] * x[i, j]
            if i > 0:
                total += lower[i - 1] * x[i - 1, j]
            if i < n - 1:
                total += upper[i] * x[i + 1, j]
            out[i, j] = total


@inline
def _couple(lower: np.ndarray, upper: np.ndarray, i: int, zero: complex) -> tuple[complex, complex]:
    """Minors depend on lower * upper alone. With the smaller of the two below, the multipliers stay small."""
    if i >= len(lower):
        return zero, zero
    is_heavy = packs.magnitude(lower[i]) > packs.magnitude(upper[i])
    return packs.where(is_heavy, upper[i], lower[i]), packs.where(is_heavy, lower[i], upper[i])


@inline
def determine(
    lower: np.ndarray, diag: np.ndarray, upper: np.ndarray, sign: np.ndarray, log: np.ndarray
) -> None:
    """The determinant's sign and the logarithm of its size, for a matrix that is not empty."""
    n, zero = len(diag), diag.dtype.type(0)
    below, above = _couple(lower, upper, 0, zero)
    row, product, power = (diag[0], above, zero), (zero + 1) * 1.0, 0
    for i in range(1, n + 1):
        next_below, above = _couple(lower, upper, i, zero)
        done, swap, row = eliminate_row(row, (below, diag[i] if i < n else zero, above, zero))
        if done[1] == 0:
            sign[0], log[0] = 0, -math.inf
            return
        factor, power = moderated(packs.where(swap, -done[1], done[1]) * 1.0, power, _HUGE)
        (product, power), below = moderated(product * factor, power, _HUGE), next_below
    size = abs(product)
    sign[0] = packs.where(size == math.inf, math.copysign(1.0, product.real), packs.quotient(product, size))
    log[0] = math.log(size) + power * math.log(_HUGE)
