"""Pivoted elimination on one Toeplitz matrix in O(n) memory, by way of its Fourier transform.

Let Z₊ and Z₋ shift a vector down, and bring the last element round to the top with that sign. Then
Z₊ T - T Z₋ is zero outside its first row and last column. The two shifts have the eigenvalues t and s of
`_cpu.cauchy`, so in their eigenvectors T is Cauchy-like: C = F T D F⁻¹, where D = diag(exp(iπm/n)).
"""

import numpy as np

from nbops._backend import stop_if_abandoned
from nbops.linalg._parity import permutation_signs
from nbops.linalg._toeplitz._cpu.cauchy import PADDING, PIVOTS, SIDES, eliminate, substitute
from nbops.linalg._toeplitz.levinson import ELEMENTS_PER_CALL


def cauchy_solve(diagonals: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The solutions for right sides of shape (k, n), and complex pivots whose product is the determinant."""
    k, n = rows.shape
    twist = np.exp(1j * np.pi / n * np.arange(n))
    g, h = _displacement(diagonals, n)
    nodes = np.exp(-2j * np.pi / n * (np.arange(n) + np.array([[0], [0.5]])))
    columns = _padded(np.vstack((np.fft.ifft(h * twist), np.zeros((3, n)), nodes)))
    remaining = _padded(np.fft.fft(np.vstack((g, rows))))
    solved, order, gaps = np.zeros_like(remaining), np.zeros(n, np.int64), _padded(_reciprocal_gaps(n))

    steps = max(1, ELEMENTS_PER_CALL // (n * (k + 16)))
    runs = [(start, min(n, start + steps)) for start in range(0, n, steps)]
    for run in runs:
        stop_if_abandoned()
        eliminate(*run, remaining, columns, solved, order, gaps)
    for run in reversed(runs if k else []):
        stop_if_abandoned()
        substitute(*run, columns, solved, gaps)

    x = twist * np.fft.ifft(solved[SIDES:, :n])
    pivots, sign = columns[PIVOTS, :n], np.empty(1, np.int8)
    permutation_signs(0, 1, order[None], sign)
    pivots[0] *= sign[0] * (-1j) ** ((n - 1) % 4)  # det D = i^(n - 1)
    return x if diagonals.dtype.kind == "c" else x.real, pivots


def _displacement(diagonals: np.ndarray, n: int) -> np.ndarray:
    """G and H, of two rows each, with Gᵀ H = Z₊ T - T Z₋."""
    left, main, right = diagonals[: n - 1], diagonals[n - 1], diagonals[n:]
    g, h = generators = np.zeros((2, 2, n), diagonals.dtype)
    g[0, 0], h[0, :-1] = 1, left - right
    g[1, 0], g[1, 1:], h[1, -1] = 2 * main, (left + right)[::-1], 1
    return generators


def _reciprocal_gaps(n: int) -> np.ndarray:
    """1 / (ω^m - 1) = (i cot(πm/n) - 1) / 2. Subtracting two neighbouring nodes would lose a factor n."""
    m = np.arange(-n, n + 1) - np.array([[0.5], [0]])
    tangents = np.tan(np.pi / n * (m - n * np.rint(m / n)))
    return 0.5j / np.where(tangents == 0, np.inf, tangents) - 0.5


def _padded(rows: np.ndarray) -> np.ndarray:
    return np.pad(rows, ((0, 0), (0, PADDING)))
