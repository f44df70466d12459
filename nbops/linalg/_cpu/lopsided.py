"""The signs that dense LU with partial pivoting may shrink rows, and that it has."""

import numpy as np

from nbops._jit import inline, kernel

#: The classes of a batch.
LOWER_TRIANGULAR, LOPSIDED, ORDINARY = range(3)
#: A corner has faded if it is this small beside the first column. A random one has once in 30,000 times.
FADED = 2.0**-16
#: A row that has shrunk by this much may have cost three digits.
SHRUNK = 2.0**-10


@inline
def _is_lopsided(a: np.ndarray) -> bool:
    """Whether it fades toward its top right corner, and one of three columns is not symmetric or dominant."""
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
def classify(a: np.ndarray) -> int:
    """For (members, n, n): `ORDINARY` if none is lopsided, and otherwise whether all are triangular."""
    any_lopsided, all_lower = False, True
    for member in range(len(a)):
        any_lopsided = any_lopsided or _is_lopsided(a[member])
    for member in range(len(a) if any_lopsided else 0):
        all_lower = all_lower and _is_finite_and_lower(a[member])
    return ORDINARY if not any_lopsided else LOWER_TRIANGULAR if all_lower else LOPSIDED


@kernel
def pivot_scales(lu: np.ndarray, scales: np.ndarray) -> int:
    """The diagonal of |L| |U| over its largest, in which a pivot that cancelled is not small.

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
            own[i] = 1.0 if is_even else own[i] / most
            count += own[i] < SHRUNK
    return count
