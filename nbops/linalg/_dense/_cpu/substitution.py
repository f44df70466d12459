"""Forward substitution, for either layout. Negative steps make it run backwards."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._backend import helper, inline, simd
from nbops._backend.simd import packs, tiles
from nbops._backend.simd.rolled import rolled

#: The coefficients: element (i, k) is at `start + i·row_step + k·column_step`; the flag conjugates it.
Triangle = tuple[int, int, int, bool]
#: The unknowns: row i is the `length` elements from `start + i·step` on, in whole packs.
Rows = tuple[int, int, int]


@helper
def subtract_products(
    work: np.ndarray, triangle: Triangle, x: Rows, top: int, bottom: int, depth: int
) -> None:
    """From each row i of x, top ≤ i < bottom, take its first `depth` rows times their coefficients."""
    (a, row_step, column_step, conj), (start, step, length) = triangle, x
    like = tiles.accumulator(work)
    for i in rolled(top, bottom, len(like)):
        for j in rolled(start, start + length, packs.pack_width(work)):
            tile = tiles.load(like, work, j + i * step, step, bottom - i)
            for k in rolled(0, depth):
                known, at = packs.negated(packs.load(work, j + k * step)), a + i * row_step + k * column_step
                tile = tiles.add_outer(tile, work, at, row_step, bottom - i, known, conj)
            tiles.store(tile, work, j + i * step, step, bottom - i)


@functools.cache
def substitution(fetch: Callable[..., Any], tiled: bool) -> tuple[Callable[..., Any], ...]:
    """The functions `band`, `reduced` and `substitute` of a layout."""

    @inline
    def band(work: np.ndarray, triangle: Triangle, x: Rows, top: int, n: int) -> int:
        """Take all the rows above `top` out of the next few, and return the end of those."""
        if not tiled:
            return n
        bottom = simd.smaller(n, top + len(tiles.accumulator(work)))
        if top:
            subtract_products(work, triangle, x, top, bottom, top)
        return bottom

    @inline
    def reduced(work: np.ndarray, triangle: Triangle, j: int, step: int, top: int, i: int) -> simd.Value:
        """The pack at `j` in row i, less the rows from `top` to it times their coefficients."""
        a, row_step, column_step, conj = triangle
        total = packs.load(work, j + i * step)
        for k in rolled(top, i):
            coefficient = packs.conjugated(fetch(work, a + i * row_step + k * column_step), conj)
            total = packs.muladd(coefficient, packs.negated(packs.load(work, j + k * step)), total)
        return total

    @helper
    def substitute(work: np.ndarray, triangle: Triangle, x: Rows, top: int, n: int, unit: bool) -> None:
        """Solve for the rows from `top` to n of x in place; those above are known."""
        (a, row_step, column_step, conj), (start, step, length) = triangle, x
        while top < n:
            bottom = band(work, triangle, x, top, n)
            for i in rolled(top, bottom):
                pivot = packs.conjugated(fetch(work, a + i * (row_step + column_step)), conj)
                for j in rolled(start, start + length, packs.pack_width(work)):
                    total = reduced(work, triangle, j, step, top, i)
                    packs.store(work, j + i * step, total if unit else packs.quotient(total, pivot))
            top = bottom

    return band, reduced, substitute
