"""The inverse of a Toeplitz matrix from two vectors: fast, but without pivoting, so to be checked."""

from collections.abc import Callable

import numpy as np

from nbops._backend import stop_if_abandoned
from nbops.linalg._toeplitz._cpu.levinson import (
    BACKWARD,
    FORWARD,
    LOWER,
    NEGLIGIBLE,
    PADDING,
    PIVOTS,
    ROWS,
    UPPER,
    levinson,
)
from nbops.linalg._toeplitz.convolution import transforms

#: Elements that a kernel updates before it returns to Python, where Ctrl-C is seen: some 20 ms.
ELEMENTS_PER_CALL = 2**26
# From this order on, it is cheaper to take many steps at once and apply them by FFT.
_FIRST_LEAP = 4096
# A leap of s steps from order m takes about s²/2 + 70 m ns, which per step is least at s = 12 √m.
_LEAP_PER_ROOT = 12


def levinson_factors(diagonals: np.ndarray) -> np.ndarray:
    """The vectors f and b, the pivots, and the products of the reflection coefficients: (members, 4, n).

    The diagonals are scaled to about 1, and n ≥ 2.
    """
    n = (diagonals.shape[1] + 1) // 2
    diagonals = np.where(abs(diagonals) < NEGLIGIBLE, 0, diagonals)
    column, row = diagonals[:, n - 2 :: -1], diagonals[:, n:]
    factors, order = np.empty((len(diagonals), 4, n), diagonals.dtype), min(n, _FIRST_LEAP)
    vectors, factors[:, 2:, :order] = _recursion(
        column[:, None, : order - 1], row[:, None, : order - 1], diagonals[:, n - 1]
    )
    vectors = vectors[:, :, 0]
    while order < n:
        end = min(n, order + int(_LEAP_PER_ROOT * order**0.5))
        vectors, factors[:, 2:, order:end] = _leap(
            vectors, column[:, None, : end - 1], row[:, None, : end - 1], factors[:, 2, order - 1]
        )
        order = end
    factors[:, :2] = vectors
    return factors


def _leap(
    vectors: np.ndarray, column: np.ndarray, row: np.ndarray, pivot: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From f and b, (members, 2, m), to those of the block with this column and row beside its diagonal."""
    order, end = vectors.shape[-1], column.shape[-1] + 1
    transform, inverse = transforms(end, vectors.dtype)
    spectra = transform(vectors)
    # The errors that f and b, padded with zeros, leave in the rows below the block and above it.
    below = inverse(transform(column) * spectra)[..., order - 1 : end - 1]
    above = inverse(transform(row[..., ::-1]) * spectra)[..., end - 2 : order - 2 : -1]
    weights, steps = _recursion(below, above, pivot)
    return inverse((transform(weights) * spectra[:, None]).sum(axis=2))[..., :end], steps[..., 1:]


def _recursion(column: np.ndarray, row: np.ndarray, pivot: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """f and b, (members, 2, terms, n), and the last two factors, from two of (members, terms, n - 1)."""
    members, terms, n = *column.shape[:2], column.shape[2] + 1
    hermitian = (column == row.conj()).all(axis=(1, 2)) & (pivot.imag == 0) & (terms == 1)
    space = np.zeros((members, ROWS, terms * n + PADDING), column.dtype)
    work = space[..., :-PADDING].reshape(members, ROWS, n, terms).mT
    work[:, LOWER, :, 1:], work[:, UPPER, :, :-1] = column[..., ::-1], row
    work[:, FORWARD, 0, 0] = work[:, BACKWARD, -1, -1] = 1
    space[:, PIVOTS, 0], errors = pivot, np.column_stack((column[:, 0, 0], row[:, -1, 0]))
    steps = max(1, ELEMENTS_PER_CALL // (members * terms * n))
    for first in range(1, n, steps):
        stop_if_abandoned()
        levinson(space, errors, hermitian, terms, first, min(n, first + steps))
    f, b = work[:, FORWARD], work[:, BACKWARD]
    f[hermitian, :, (n + 1) // 2 :] = b[hermitian, :, n // 2 - 1 :: -1].conj()
    b[hermitian] = f[hermitian, :, ::-1].conj()
    return work[:, FORWARD : BACKWARD + 1], space[:, PIVOTS:, :n]


def levinson_solver(factors: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """What solves for rows of right sides, (members, k, n), by Gohberg and Semencul's formula:

        σ T⁻¹ = L(f) U(reversed b) - L(0, b[:-1]) U(0, reversed f[1:])

    L and U are the lower and upper triangular Toeplitz matrices with that first column or row.
    """
    n = factors.shape[-1]
    transform, inverse = transforms(2 * n, factors.dtype)
    spectra, pivot = transform(factors[:, :2, None]), factors[:, 2, None, -1:]

    def solve(rows: np.ndarray) -> np.ndarray:
        # A product with U is the end of a convolution. The second is taken one place late, which does
        # the shift in the second L, so that two spectra serve for all four matrices.
        upper = inverse(spectra[:, ::-1] * transform(rows)[:, None])[..., n - 1 : 2 * n - 1]
        upper[:, 1, :, 0] = 0
        products = spectra * transform(upper)
        return inverse(products[:, 0] - products[:, 1])[..., :n] / pivot

    return solve
