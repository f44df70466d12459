"""How matrices lie in the dense kernels' scratch space, `work`, and the rounding that both layouts share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbops._backend import inline, simd
from nbops._backend.simd import packs

#: A matrix in a flat array: (start, step from one row to the next, rows, columns).
Block = tuple[int, int, int, int]
#: The step from row to row of a matrix, how many right sides are solved at once, and their own row step.
Steps = tuple[int, int, int]
#: Up to so many columns are one panel in every dtype, so that both layouts can round alike.
MOST_COLUMNS_UNFUSED = 8


class Layout(NamedTuple):
    """Kernels work on a group of g members at once: element (i, j) of member l is at i·step + j·g + l.

    Both layouts do the same arithmetic in the same order, so they give the same bits.

    Attributes
    ----------
    arrange
        `arrange(space)` is `work` and g.
    fetch
        `fetch(work, index)` is one element of each member.
    read, write
        `read(work, block, source, steps, first, count, whole)` fills `block` from `count` members of a
        batch. `whole` is the member: its start is the column at which `block` begins in it.
        `write(work, block, target, first, count, whole)` is the inverse.
    swap
        `swap(work, block, swaps, k)` exchanges rows k and `swaps[k·g + l]`.
    decompose
        `decompose(work, block, swaps, streams, x)` is LU with partial pivoting, of a block at 0. Sizes
        are compared by their bits, so that a NaN is the largest. Multipliers are true quotients: a
        reciprocal overflows for a tiny pivot, and leaves a residue of two equal rows.
        Unless `tiled`, it takes the columns of `x`, if there are any, through P and L, and keeps no L.
    tiled
        Whether a pack runs along a row, so that products can be summed in tiles.
    """

    arrange: Callable[..., tuple[Any, int]]
    fetch: Callable[..., Any]
    read: Callable[..., None]
    write: Callable[..., None]
    swap: Callable[..., None]
    decompose: Callable[..., None]
    tiled: bool


@inline
def updated(
    work: np.ndarray, old: simd.Value, multiplier: simd.Value, above: simd.Value, fused: bool
) -> simd.Value:
    """`old + multiplier · above`, in packs of `work`; unless `fused`, the product is rounded first.

    A fused 2 - (1 / 3) · 6 keeps the error of the third, so [[1, 2], [3, 6]] would get an inverse. Of
    small whole matrices with two proportional rows, fusing finds a third singular; LAPACK and this, 95%.
    """
    if fused:
        return packs.muladd(multiplier, above, old)
    return packs.muladd(1.0, packs.muladd(multiplier, above, packs.negated(packs.zeros(work))), old)
