"""Which terms of a convolution an FFT has lost, and their direct sums."""

import numpy as np

from nbops._backend import kernel
from nbops._backend.simd import packs
from nbops._backend.simd.packs import total, zero_like
from nbops.linalg._toeplitz._cpu.survey import largest_size


@kernel
def mark_small(terms: np.ndarray, start: int, share: float, small: np.ndarray) -> int:
    """Mark and count the real terms from `start` on that are under a share of their row's finite largest."""
    length, count = terms.shape[1], 0
    for row in range(len(terms)):
        limit = share * largest_size(packs.flat(terms), row * length, length)
        limit, own = limit if limit < np.inf else 0.0, terms[row, start:]
        for i in range(small.shape[1]):
            small[row, i] = is_small = abs(own[i]) < limit
            count += is_small
    return count


@kernel
def add_terms(
    backwards: np.ndarray, b: np.ndarray, spans: np.ndarray, start: int, wanted: np.ndarray, out: np.ndarray
) -> None:
    """Add Σ a[start + i - j] b[j] to each wanted `out[member, i]`, for each of the member's pairs a and b.

    `backwards` holds a reversed. It and `b` have the shape (members, pairs, length), and `spans`,
    (4, members, pairs), has where the nonzero part of each starts and stops.
    """
    (members, pairs, a_length), b_length = backwards.shape, b.shape[2]
    left, right = packs.flat(backwards), packs.flat(b)
    width, nothing = packs.pack_width(left), zero_like(packs.load(left, 0, 0))
    for member in range(members):
        for pair in range(pairs):
            a_at, b_at = (member * pairs + pair) * a_length, (member * pairs + pair) * b_length
            for i in range(out.shape[1]):
                if wanted[member, i]:
                    shift, sums = a_length - 1 - start - i, nothing
                    first = max(spans[0, member, pair] - shift, spans[2, member, pair])
                    stop = min(spans[1, member, pair] - shift, spans[3, member, pair])
                    for j in range(first, stop, width):
                        x = packs.load(left, a_at + shift + j, stop - j)
                        y = packs.load(right, b_at + j, stop - j)
                        sums = packs.muladd(x, y, sums)
                    out[member, i] += total(sums)
