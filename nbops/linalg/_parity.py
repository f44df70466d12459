"""The determinant of a permutation."""

import numpy as np

from nbops._backend import kernel


@kernel
def permutation_signs(start: int, stop: int, perms: np.ndarray, signs: np.ndarray) -> None:
    """A cycle of m elements takes m - 1 exchanges. The indices must be in range."""
    n = perms.shape[1]
    seen = np.empty(n, np.bool_)
    for member in range(start, stop):
        seen[:] = False
        exchanges = n
        for i in range(n):
            exchanges -= not seen[i]
            while not seen[i]:
                seen[i] = True
                i = perms[member, i]
        signs[member] = -1 if exchanges % 2 else 1
