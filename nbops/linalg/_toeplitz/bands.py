"""Banded Toeplitz matrices by LU with pivoting, which gets small elements of a solution right too.

With p diagonals on the narrower side and w in all, it takes O(n p w) time. If U is too large to keep, the way
down saves only the window at which each block of columns starts, and the way up eliminates the block again.
"""

import math
from collections.abc import Iterator

import numpy as np

from nbops._backend import stop_if_abandoned
from nbops.linalg._exp2 import peak_bits, times_exp2
from nbops.linalg._toeplitz._cpu.banded import PACK, eliminate, substitute
from nbops.linalg._toeplitz.survey import surveyed

# Up to this many diagonals, and this much work in a column, LU is as fast as Levinson's method at any order.
_NARROW_WIDTH, _NARROW_WORK = 256, 1024
# Where LU is the more accurate, it may take some 50 ms and as long as Cauchy-like elimination would.
_ALWAYS_WORK, _WORK_PER_ELEMENT = 2**27, 16
# But no more than a few seconds and 128 MB.
_MOST_WORK, _MOST_NUMBERS = 2**33, 2**24
# So much of U is kept at least: 4 MB.
_KEPT_NUMBERS = 2**19


def is_narrow(widths: np.ndarray) -> np.ndarray:
    """For the bandwidths below and above, (2, members)."""
    below, above = widths[0], widths[1]
    width = below + above + 1
    return (width <= _NARROW_WIDTH) & ((np.minimum(below, above) + 1) * width <= _NARROW_WORK)


def is_affordable(widths: np.ndarray, n: int) -> np.ndarray:
    rows, width = widths.min(axis=0) + 1.0, widths.sum(axis=0) + 1
    return (n * rows * width <= min(_MOST_WORK, _ALWAYS_WORK + _WORK_PER_ELEMENT * n * n)) & (
        2 * width * np.sqrt(n * rows) <= _MOST_NUMBERS
    )


def band_solve(
    diagonals: np.ndarray, rates: np.ndarray, directions: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The solutions for right sides (members, k, n), and pivots whose product is the determinant.

    Each matrix is diagonally scaled by its rate. Its direction is positive if its inverse grows downwards.
    """
    x, n = np.empty_like(rows), rows.shape[-1]
    pivots = np.empty((len(rows), n), rows.dtype)
    for some, below, above, step in _alike(diagonals, directions):
        band = diagonals[some, ::step][:, n - 1 - below : n + above].astype(rows.dtype, copy=False)
        sides, own_rates = np.ascontiguousarray(rows[some, :, ::step]), step * rates[some]
        if is_scaled := sides.size and own_rates.any():
            bits = np.floor(own_rates[:, None, None] * np.arange(n))
            bits = bits + peak_bits(sides, -bits) * (own_rates[:, None, None] != 0)
            sides = times_exp2(sides, -bits)
        pivots[some] = _solve_in_place(band, below, own_rates, sides)
        x[some] = (times_exp2(sides, bits) if is_scaled else sides)[..., ::step]
    return x, pivots


def _alike(diagonals: np.ndarray, directions: np.ndarray) -> Iterator[tuple[np.ndarray, int, int, int]]:
    """Groups of members with the same bandwidths, and a step of -1 if they are better reversed."""
    below, above = surveyed(diagonals)[0]
    # With the growth on the way up, few rows are exchanged. Otherwise the narrower side goes below.
    either_way = (np.maximum(below, above) + 1) * (below + above + 1) <= 4 * _NARROW_WORK
    flips = np.where(either_way & (directions != 0), directions > 0, below > above)
    for p, q, flip in set(zip(below.tolist(), above.tolist(), flips.tolist())):
        some = np.flatnonzero((below == p) & (above == q) & (flips == flip))
        yield (some, q, p, -1) if flip else (some, p, q, 1)


def _solve_in_place(band: np.ndarray, below: int, rates: np.ndarray, sides: np.ndarray) -> np.ndarray:
    (members, k, n), width = sides.shape, band.shape[-1]
    length, bits = -(-width // PACK) * PACK + PACK, rates[:, None] * np.arange(-below, width - below)
    bands, fractions = np.zeros((members, length), band.dtype), np.zeros((members, length))
    bands[:, :width], fractions[:, :width] = times_exp2(band, np.floor(bits)), bits % 1
    windows = np.zeros((members, below + 1, length), band.dtype)
    for i in range(below + 1):
        row = bands * (1 + (fractions + rates[:, None] * i % 1 >= 1))
        windows[:, i, : length - below + i] = row[:, below - i :]
    block = min(n, max(_KEPT_NUMBERS // (members * length), math.isqrt(n * (below + 1))))
    upper = np.empty((members, block if k else 1, length), band.dtype)
    pivots = np.empty((members, n), band.dtype)

    runs, saved = [(first, min(n, first + block)) for first in range(0, n, block)], []
    for run in runs:
        stop_if_abandoned()
        if k:
            saved.append((run, windows.copy()))
        eliminate(*run, windows, bands, fractions, rates, upper, pivots, sides)
    for run, windows in reversed(saved):
        stop_if_abandoned()
        if run != runs[-1]:
            eliminate(*run, windows, bands, fractions, rates, upper, pivots, sides[:, :0].copy())
        substitute(*run, upper, width, sides)
    return pivots
