"""The quick test of pivots that a user gives."""

import numpy as np

from nbops._backend import kernel
from nbops._backend.simd.rolled import rolled


@kernel
def look_ahead(pivots: np.ndarray, n: int) -> bool:
    """Whether i ≤ piv[i] < n in each run of n, as in the pivots of every factorisation."""
    sound = True
    for start in rolled(0, len(pivots), n):
        for i in rolled(0, n):
            sound &= i <= pivots[start + i] < n
    return sound
