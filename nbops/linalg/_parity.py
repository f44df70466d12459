"""The determinant of a permutation."""

import numpy as np

from nbops._backend import inline
from nbops._families.batched import batched


@inline
def _count_cycles(perm: np.ndarray, sign: np.ndarray, seen: np.ndarray) -> None:
    """A cycle of m elements takes m - 1 exchanges."""
    exchanges = len(perm)
    for i in range(len(perm)):
        seen[i] = 0
    for i in range(len(perm)):
        exchanges -= not seen[i]
        while not seen[i]:
            seen[i], i = 1, perm[i]
    sign[0] = -1 if exchanges % 2 else 1


#: For signed indices that are in range. The second result is scratch space.
permutation_sign = batched(
    "permutation_sign", "perm(n) -> (), (n)", lambda *_: np.dtype(np.int8), _count_cycles, None, cost_ns=5
)
