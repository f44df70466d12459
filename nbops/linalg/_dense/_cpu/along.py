"""Matrices of middling size, one at a time, with packs along their rows, which are padded."""

import numpy as np

from nbops._backend import helper, inline, locate, simd
from nbops._backend.simd import packs
from nbops._backend.simd.rolled import rolled
from nbops._backend.simd.streams import Stream, prefetch
from nbops.linalg._dense._cpu.layout import MOST_COLUMNS_UNFUSED, Block, Layout, updated
from nbops.linalg._dense._cpu.substitution import substitution, subtract_products


@inline
def _arrange(space: np.ndarray) -> tuple[np.ndarray, int]:
    return packs.aligned(space), 1


@inline
def _fetch(work: np.ndarray, index: int) -> simd.Value:
    return packs.element(work, index)


@helper
def _read(
    work: np.ndarray, block: Block, source: np.ndarray, steps: np.ndarray, first: int, _: int, whole: Block
) -> None:
    at, step, rows, columns = block
    start = locate(steps, first) * rows * whole[1] + whole[0]
    for i in rolled(0, rows):
        for j in rolled(0, columns, packs.pack_width(source)):
            packs.store(work, at + i * step + j, packs.load(source, start + i * whole[1] + j, columns - j))


@helper
def _write(work: np.ndarray, block: Block, target: np.ndarray, first: int, _: int, whole: Block) -> None:
    at, step, rows, columns = block
    start = first * rows * whole[1] + whole[0]
    for i in rolled(0, rows):
        for j in rolled(0, columns, packs.pack_width(target)):
            x = packs.load(packs.flat(work), at + i * step + j)  # as wide as the target's
            packs.store(target, start + i * whole[1] + j, x, columns - j)


@inline
def _swap(work: np.ndarray, block: Block, swaps: np.ndarray, k: int) -> None:
    at, step, _, columns = block
    partner = simd.load(swaps, k, k)
    for j in rolled(at, at + columns, packs.pack_width(work)):
        upper, lower = packs.load(work, j + k * step), packs.load(work, j + partner * step)
        packs.store(work, j + k * step, lower)
        packs.store(work, j + partner * step, upper)


_substitute = substitution(_fetch, True)[-1]


@inline
def _eliminate(work: np.ndarray, block: Block, swaps: np.ndarray, left: int, k: int) -> None:
    """Pivot on column k, and clear it from the rest of the panel that starts at column `left`."""
    _, step, m, n = block
    partner, largest = k, simd.to_bits(packs.magnitude(packs.element(work, k * step + k)))
    for i in rolled(k + 1, m):
        size = simd.to_bits(packs.magnitude(packs.element(work, i * step + k)))
        partner, largest = simd.where(size > largest, i, partner), simd.larger(size, largest)
    simd.store(swaps, k, partner)
    _swap(work, block, swaps, k)
    pivot = packs.where(largest == 0, 1.0, packs.element(work, k * step + k))
    above = packs.negated(packs.load(work, k * step + left))
    lane, fused = simd.iota(packs.real_part(above)), n > MOST_COLUMNS_UNFUSED
    for row in rolled(k + 1, m):
        old = packs.load(work, row * step + left)
        multiplier = packs.quotient(packs.element(work, row * step + k), pivot)
        new = packs.where(lane > k - left, updated(work, old, multiplier, above, fused), old)
        packs.store(work, row * step + left, packs.where(lane == k - left, multiplier, new))


@helper
def _decompose(
    work: np.ndarray, block: Block, swaps: np.ndarray, streams: tuple[Stream, ...], x: Block
) -> None:
    """Crout's order, on panels one pack wide: an element takes all its updates in one visit."""
    _, step, m, n = block
    width, lower = packs.pack_width(work), (0, step, 1, False)
    for left in rolled(0, simd.smaller(m, n), width):
        right = simd.smaller(left + width, simd.smaller(m, n))
        if left:
            subtract_products(work, lower, (left, step, width), left, m, left)
        for k in rolled(left, right):
            prefetch(streams, k, m)
            _eliminate(work, block, swaps, left, k)
        _substitute(work, lower, (left + width, step, n - left - width), left, right, True)


ALONG = Layout(_arrange, _fetch, _read, _write, _swap, _decompose, tiled=True)
