"""The signs that dense LU with partial pivoting may shrink rows, and that it has."""

import numpy as np

from nbops._backend import inline, kernel

#: A corner has faded if it is this small beside the first column. A random one has once in 30,000 times.
FADED = 2.0**-16
#: A row that has shrunk by this much may have cost three digits.
SHRUNK = 2.0**-10


@inline
def _is_lopsided(a: np.ndarray) -> bool:
    """Whether it fades toward its top right, and one of three columns is neither symmetric nor dominant."""
    n = len(a)
    if not abs(a[0, n - 1]) <= FADED * abs(a[0, 0]) + FADED * abs(a[1, 0]):
        return False
    for j in range(n // 6, n, n // 3):
        total, differs = 0.0, False
        for i in range(n):
            total += abs(a[i, j])
            differs |= abs(a[i, j]) != abs(a[j, i])
        if differs and 2 * abs(a[j, j]) < total:
            return True
    return False


@inline
def _is_finite_and_lower(a: np.ndarray) -> bool:
    for i in range(len(a)):
        row, fits = a[i], True
        for j in range(len(row)):
            fits &= (row[j] - row[j] == 0) & ((j <= i) | (row[j] == 0))
        if not fits:
            return False
    return True


@kernel
def count_lopsided(a: np.ndarray, triangular: np.ndarray) -> int:
    """For (members, n, n). Those of them that are lower triangular are marked."""
    count = 0
    for member in range(len(a)):
        is_lopsided = _is_lopsided(a[member])
        triangular[member] = is_lopsided and _is_finite_and_lower(a[member])
        count += is_lopsided
    return count


@kernel
def pivot_scales(lu: np.ndarray, scales: np.ndarray) -> int:
    """The diagonal of |L| |U| over its largest: how far each row has shrunk.

    A pivot that cancels without vanishing counts too, as 1 / `SHRUNK` times its size if that is less.
    The packed factors, (members, n, n), may be transposed. A member with no small pivot gets ones.
    It returns how many scales are under `SHRUNK`.
    """
    (members, n), count = scales.shape, 0
    for member in range(members):
        a, own, least, most = lu[member], scales[member], np.inf, 0.0
        for i in range(n):
            own[i] = abs(a[i, i])
            least, most = min(least, own[i]), max(most, own[i])
        is_even = not least < SHRUNK * most
        for i in range(0 if is_even else n):
            for j in range(i):
                if a[i, j] != 0:
                    own[i] += abs(a[i, j]) * abs(a[j, i])
            most = max(most, own[i])
        for i in range(n):
            size = min(own[i], abs(a[i, i]) / SHRUNK) if a[i, i] != 0 else own[i]
            own[i] = 1.0 if is_even else size / most
            count += own[i] < SHRUNK
    return count
