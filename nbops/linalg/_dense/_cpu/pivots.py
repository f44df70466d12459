"""The quick test of pivots that a user gives, and the order of rows that they stand for."""

import numpy as np

from nbops._backend import kernel, simd
from nbops._backend.simd.rolled import rolled


@kernel
def look_ahead(pivots: np.ndarray, n: int) -> bool:
    """Whether i ≤ piv[i] < n in each run of n, as in the pivots of every factorisation."""
    sound = True
    for start in rolled(0, len(pivots), n):
        for i in rolled(0, n):
            sound &= i <= pivots[start + i] < n
    return sound


@kernel
def permutations(start: int, stop: int, pivots: np.ndarray, out: np.ndarray, inverse: bool) -> None:
    """The order of the rows after the exchanges that `pivots` lists, or with `inverse` in reverse."""
    rank, m = pivots.shape[1], out.shape[1]
    for member in rolled(start, stop):
        at = member * m
        for i in rolled(0, m):
            simd.store(out, at + i, i)
        for i in rolled(0, rank):
            k = rank - 1 - i if inverse else i
            partner = at + simd.load(pivots, member * rank + k, k)
            moved = simd.load(out, partner, k)
            simd.store(out, partner, simd.load(out, at + k, k))
            simd.store(out, at + k, moved)
