"""The inverse of a Toeplitz matrix from two vectors: fast, but without pivoting, so to be checked."""

from collections.abc import Callable

import numpy as np

from nbops.linalg._cpu.levinson import (
    BACKWARD,
    FORWARD,
    LOWER,
    NEGLIGIBLE,
    PADDING,
    PIVOTS,
    UPPER,
    levinson,
)
from nbops.linalg._toeplitz_product import transforms

#: Elements that a kernel updates before it returns to Python, where Ctrl-C is seen: some 20 ms.
ELEMENTS_PER_CALL = 2**26


def levinson_factors(diagonals: np.ndarray) -> np.ndarray:
    """The vectors f and b and the pivots, (members, 3, n), for diagonals of at most about 1, and n ≥ 2."""
    members, n = len(diagonals), (diagonals.shape[1] + 1) // 2
    diagonals = np.where(abs(diagonals) < NEGLIGIBLE, 0, diagonals)
    hermitian = (diagonals == diagonals[:, ::-1].conj()).all(axis=1)
    work = np.zeros((members, 5, n + PADDING), diagonals.dtype)
    work[:, LOWER, 1:n], work[:, UPPER, : n - 1] = diagonals[:, : n - 1], diagonals[:, n:]
    work[:, FORWARD, 0] = work[:, BACKWARD, n - 1] = 1
    work[:, PIVOTS, 0] = diagonals[:, n - 1]
    errors = diagonals[:, n - 2 : n + 1 : 2].copy()
    steps = max(1, ELEMENTS_PER_CALL // (members * n))
    for first in range(1, n, steps):
        levinson(work, errors, hermitian, first, min(n, first + steps))
    factors = work[:, FORWARD:, :n]
    halves = factors[hermitian]
    halves[:, 0, (n + 1) // 2 :] = halves[:, 1, n // 2 - 1 :: -1].conj()
    halves[:, 1] = halves[:, 0, ::-1].conj()
    factors[hermitian] = halves
    return factors


def levinson_solver(factors: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """What solves for rows of right sides, (members, k, n), by Gohberg and Semencul's formula:

        σ T⁻¹ = L(f) U(reversed b) - L(0, b[:-1]) U(0, reversed f[1:])

    L and U are the lower and upper triangular Toeplitz matrices with that first column or row.
    """
    n = factors.shape[-1]
    transform, inverse = transforms(2 * n, factors.dtype)
    spectra = transform(factors[:, :2, None])
    f, b, pivot = spectra[:, 0], spectra[:, 1], factors[:, 2, None, -1:]

    def solve(rows: np.ndarray) -> np.ndarray:
        # A product with U is the end of a convolution. The second is taken one place late, which does
        # the shift in the second L, so that two spectra serve for all four matrices.
        spectrum = transform(rows)
        first, second = (inverse(part * spectrum)[..., n - 1 : 2 * n - 1] for part in (b, f))
        second[..., 0] = 0
        return inverse(f * transform(first) - b * transform(second))[..., :n] / pivot

    return solve
