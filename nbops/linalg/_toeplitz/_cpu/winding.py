"""How many zeros a polynomial has inside the unit circle, by the test of Schur and Cohn."""

import numpy as np

from nbops._backend import kernel


@kernel
def count_zeros_inside(polynomials: np.ndarray, counts: np.ndarray) -> None:
    """Each row holds complex coefficients from the constant up, and is overwritten.

    Let p* be p reversed and conjugated, which has p's modulus on the circle. By Rouché's theorem, p - κ p*
    has as many zeros inside as p if |κ| < 1. One such κ cancels the smaller end of p. If that is the
    constant, a zero at the origin is counted and divided out.
    """
    for member in range(len(polynomials)):
        p, low, high = polynomials[member], 0, polynomials.shape[1] - 1
        while low < high:
            inside = abs(p[low]) < abs(p[high])
            small, large = (p[low], p[high]) if inside else (p[high], p[low])
            if small != 0:
                size = abs(large)
                ratio = small * (1 / size) * (large * (1 / size))
                for i in range((high - low) // 2 + 1):
                    x, y = p[low + i] * (1 / size), p[high - i] * (1 / size)
                    p[low + i], p[high - i] = x - ratio * np.conj(y), y - ratio * np.conj(x)
            low, high = low + inside, high - (not inside)
        counts[member] = low
