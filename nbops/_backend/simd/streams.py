"""Fetching the next matrices of a batch while the present ones are worked on."""

import numpy as np

from nbops._backend import inline, simd
from nbops._backend.simd import packs
from nbops._backend.simd.memory import prefetch_intrinsic
from nbops._backend.simd.rolled import rolled

#: Memory that will soon be used: (flat array, start, the length to fetch at each step of the work).
Stream = tuple[np.ndarray, int, int]


# For larger matrices, what is fetched would push the scratch space out of the first cache.
_MOST_ROWS_NEAR = 5


@prefetch_intrinsic(locality=1)
def _prefetch_far(array: np.ndarray, index: int) -> None:
    """As `simd.prefetch`, but not into the first cache."""


@inline
def prefetch(streams: tuple[Stream, ...], k: int, rows: int) -> None:
    """Reading and computing take turns, so without this the memory and the core wait for each other."""
    for array, start, share in streams:
        line = packs.PACK_BYTES // packs.flat(array).itemsize
        for index in rolled(start + k * share, start + (k + 1) * share, line):
            if rows <= _MOST_ROWS_NEAR:
                simd.prefetch(array, index)
            else:
                _prefetch_far(array, index)
