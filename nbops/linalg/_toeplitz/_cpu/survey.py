"""One pass over a Toeplitz matrix's diagonals, or over any vectors, in place of many small NumPy calls."""

import math

import numpy as np

from nbops._backend import inline, kernel, simd
from nbops._backend.simd import packs

#: The rows of a survey's flags. A matrix decays if it is not Hermitian and both its corners are negligible.
FINITE, HERMITIAN, LOPSIDED, DECAYS = range(4)

# A diagonal scaling raises one corner, so it needs that to be this small beside the diagonals' sum over n.
_FADED = 2.0**-8
# A diagonal that is half of the sum dominates, though the sum be rounded.
_NEARLY_TWO = 2 + 2.0**-49
_EPS = np.finfo(np.float64).eps


@inline
def largest_size(x: np.ndarray, start: int, count: int) -> float:
    """Of so many elements of a flat real array."""
    sizes = packs.zeros(x)
    for j in range(0, count, packs.pack_width(x)):
        sizes = simd.larger(abs(packs.load(x, start + j, count - j)), sizes)
    return simd.max_lanes(sizes)


@kernel
def normalise(vectors: np.ndarray, out: np.ndarray, units: np.ndarray) -> None:
    """Divide each real row by a power of two, its unit, which brings its largest element near 1."""
    count, length = vectors.shape
    for i in range(count):
        exponent = math.frexp(largest_size(packs.flat(vectors), i * length, length))[1]
        units[i] = math.ldexp(1.0, min(max(exponent - 1, -1022), 1022))
        reciprocal = 1 / units[i]
        for j in range(length):
            out[i, j] = vectors[i, j] * reciprocal


@inline
def _is_hermitian(t: np.ndarray, main: int, n: int) -> bool:
    k = 0
    while k < n and t[main - k] == np.conj(t[main + k]):
        k += 1
    return k == n


@inline
def _sum_of_sizes(t: np.ndarray, first: int, stop: int) -> float:
    sizes = packs.magnitude(packs.zeros(t))
    for j in range(first, stop, packs.pack_width(t)):
        sizes = sizes + packs.magnitude(packs.load(t, j, stop - j))
    return simd.sum_lanes(sizes)


@inline
def _is_lopsided(t: np.ndarray, main: int, n: int, total: float) -> bool:
    """Whether it fades toward a corner and is not Hermitian or dominant, so that its inverse may grow."""
    # Three rows leave no room for growth.
    if n < 4 or not _NEARLY_TWO * abs(t[main]) < total < np.inf:
        return False
    low, high = main - n + 1, main + n - 1
    corner = min(abs(t[low]) + abs(t[low + 1]), abs(t[high]) + abs(t[high - 1]))
    return corner * n < total * _FADED and not _is_hermitian(t, main, n)


@kernel
def any_lopsided(diagonals: np.ndarray, n: int) -> bool:
    """For the diagonals of one matrix after another."""
    for main in range(n - 1, len(diagonals), 2 * n - 1):
        if _is_lopsided(diagonals, main, n, _sum_of_sizes(diagonals, main - n + 1, main + n)):
            return True
    return False


@kernel
def survey(diagonals: np.ndarray, widths: np.ndarray, flags: np.ndarray) -> None:
    """Fill `widths`, (2, members), with the bandwidths below and above, and `flags`, (4, members)."""
    (members, length), t = diagonals.shape, packs.flat(diagonals)
    n = (length + 1) // 2
    for member in range(members):
        main, below, above = member * length + n - 1, n - 1, n - 1
        while below and t[main - below] == 0:
            below -= 1
        while above and t[main + above] == 0:
            above -= 1
        total, hermitian = _sum_of_sizes(t, main - below, main + above + 1), _is_hermitian(t, main, n)
        corners = abs(t[main - n + 1]) + abs(t[main + n - 1])
        widths[0, member], widths[1, member] = below, above
        flags[FINITE, member], flags[HERMITIAN, member] = total < np.inf, hermitian and total < np.inf
        flags[LOPSIDED, member] = _is_lopsided(t, main, n, total)
        flags[DECAYS, member] = corners < _EPS and total < np.inf and not hermitian
