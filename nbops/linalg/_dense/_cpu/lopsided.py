"""The signs that dense LU with partial pivoting may shrink rows, and that it has."""

import numpy as np

from nbops._backend import helper, inline, kernel
from nbops._backend.simd.rolled import rolled

#: Up to this order a row seldom shrinks far, and looking would slow a batch down.
SMALL = 40
#: A corner has faded if it is this small beside the first column. A random one has once in 30,000 times.
FADED = 2.0**-16
#: A row that has shrunk by this much may have cost three digits.
SHRUNK = 2.0**-10
TINY = float(np.finfo(np.float64).tiny)


@inline
def survey(a: np.ndarray, at: int, n: int) -> tuple[bool, bool]:
    """Whether the matrix from `a[at]` on is lopsided, and whether it is then finite and lower triangular.

    Lopsided, it fades toward its top right, and one of three columns is neither symmetric nor dominant.
    """
    is_lopsided = False
    has_faded = abs(a[at + n - 1]) <= FADED * abs(a[at]) + FADED * abs(a[at + n])
    for j in rolled(n // 6, n if has_faded else 0, n // 3):
        total, differs = 0.0, False
        for i in rolled(0, n):
            size = abs(a[at + i * n + j])
            total, differs = total + size, differs | (size != abs(a[at + j * n + i]))
        is_lopsided |= differs & (2 * abs(a[at + j * n + j]) < total)
    is_lower, i = is_lopsided, 0
    while is_lower and i < n:
        for j in range(n):
            x = a[np.uint64(at + i * n + j)]
            is_lower &= (x - x == 0) & ((j <= i) | (x == 0))
        i += 1
    return is_lopsided, is_lower


@kernel
def count_lopsided(a: np.ndarray, n: int, triangular: np.ndarray) -> int:
    """For flat matrices. Those of them that are lower triangular are marked."""
    count = 0
    for member in rolled(0, len(triangular)):
        is_lopsided, triangular[member] = survey(a, member * n * n, n)
        count += is_lopsided
    return count


@helper
def shrinkage(lu: np.ndarray, at: int, n: int, scales: np.ndarray) -> tuple[float, bool]:
    """How far a row has shrunk at most, and whether to suspect the packed factors, which may be transposed.

    A row's scale is its element on the diagonal of |L| |U|, over the largest. A pivot that cancels without
    vanishing counts too, as 1 / `SHRUNK` times its size if that is less.
    """
    least, most = np.inf, 0.0
    for i in rolled(0, n):
        scales[i] = size = abs(lu[at + i * n + i])
        least, most = size if size < least else least, size if size > most else most
    if not least < SHRUNK * most:
        return 1.0, False
    for i in rolled(0, n):
        for j in rolled(0, i):
            if lu[at + i * n + j] != 0:
                scales[i] += abs(lu[at + i * n + j]) * abs(lu[at + j * n + i])
        most = scales[i] if scales[i] > most else most
    least, is_suspect = 1.0, False
    for i in rolled(0, n):
        pivot = abs(lu[at + i * n + i])
        scale = (pivot / SHRUNK if 0 < pivot / SHRUNK < scales[i] else scales[i]) / most
        # An exact 0 mostly means a singular matrix, so it yields only to factors in which nothing has shrunk.
        scale = SHRUNK * SHRUNK if pivot == 0 and scale > TINY else scale
        least = scale if scale < least or scale != scale else least
        is_suspect |= scale < SHRUNK
    return least, is_suspect


@kernel
def shrinkages(lu: np.ndarray, scales: np.ndarray, least: np.ndarray, suspect: np.ndarray) -> None:
    n = len(scales)
    for member in rolled(0, len(least)):
        least[member], suspect[member] = shrinkage(lu, member * n * n, n, scales)
