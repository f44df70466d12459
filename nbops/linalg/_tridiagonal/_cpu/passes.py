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
    """Unsigned indices need no test for wrapping around, so LLVM vectorises the inner loops."""
    n, k, one = np.uint64(len(diag)), np.uint64(x.shape[1]), np.uint64(1)
    source, target, last = packs.flat(x), packs.flat(out), n - one
    if k == 1:
        for i in range(one, last):
            target[i] = lower[i - one] * source[i - one] + diag[i] * source[i] + upper[i] * source[i + one]
    else:
        for i in range(one, last):
            left, middle, right = lower[i - one], diag[i], upper[i]
            for at in range(i * k, i * k + k):
                target[at] = left * source[at - k] + middle * source[at] + right * source[at + k]
    for j in range(k):
        out[0, j], out[last, j] = diag[0] * x[0, j], diag[last] * x[last, j]
        if last:
            out[0, j] += upper[0] * x[1, j]
            out[last, j] += lower[last - one] * x[last - one, j]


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
