"""Small matrices, one in each lane: element (i, j) of a group of them is the pack at i·step + j·width."""

import numpy as np

from nbops._jit import helper, inline, locate, simd
from nbops._jit.simd import packs, tiles
from nbops.linalg._cpu.layout import Block, Layout


@inline
def _group(work: np.ndarray) -> int:
    return packs.pack_width(work)


@helper
def _read(
    work: np.ndarray, block: Block, source: np.ndarray, steps: np.ndarray, first: int, count: int, _: Block
) -> None:
    at, _step, rows, columns = block
    width, size = packs.pack_width(work), rows * columns
    if len(steps) == 1:
        stride = steps[0, 1] * size
        for e in range(0, size, width):
            tile = tiles.load(tiles.square(work), source, first * stride + e, stride, count, size - e)
            tiles.store(tiles.transposed(tile), work, at + e * width, width, width)
        return
    for lane in range(width):
        start = locate(steps, first + min(lane, count - 1)) * size
        for e in range(size):
            packs.store(work, at + e * width + lane, packs.element(source, start + e))


@helper
def _write(work: np.ndarray, block: Block, target: np.ndarray, first: int, count: int, _: Block) -> None:
    at, _step, rows, columns = block
    width, size = packs.pack_width(work), rows * columns
    for e in range(0, size, width):
        tile = tiles.load(tiles.square(work), work, at + e * width, width, width)
        tiles.store(tiles.transposed(tile), target, first * size + e, size, count, size - e)


@inline
def _swap(work: np.ndarray, block: Block, swaps: np.ndarray, k: int, lowest: int) -> None:
    at, step, rows, _ = block
    width = packs.pack_width(work)
    partner = simd.load(swaps, k * width, simd.convert(packs.real_part(packs.load(work, at)), swaps))
    if simd.any_lane(partner != k):
        for column in range(at, at + step, width):
            old = new = packs.load(work, column + k * step)
            for i in range(lowest, rows):
                x, chosen = packs.load(work, column + i * step), partner == i
                new = packs.where(chosen, x, new)
                packs.store(work, column + i * step, packs.where(chosen, old, x))
            packs.store(work, column + k * step, new)


@helper
def _decompose(work: np.ndarray, block: Block, swaps: np.ndarray) -> None:
    _, step, m, n = block
    width = packs.pack_width(work)
    for k in range(min(m, n)):
        corner = k * (step + width)
        largest = simd.to_bits(packs.magnitude(packs.load(work, corner)))
        partner = simd.splat(k, largest)
        for i in range(k + 1, m):
            size = simd.to_bits(packs.magnitude(packs.load(work, i * step + k * width)))
            partner, largest = simd.where(size > largest, i, partner), simd.larger(size, largest)
        simd.store(swaps, k * width, partner)
        _swap(work, block, swaps, k, k + 1)
        pivot = packs.where(largest == 0, 1.0, packs.load(work, corner))
        for i in range(1, m - k):
            row = corner + i * step
            multiplier = packs.quotient(packs.load(work, row), pivot)
            packs.store(work, row, multiplier)
            for j in range(width, (n - k) * width, width):
                above = packs.negated(packs.load(work, corner + j))
                packs.store(work, row + j, packs.muladd(multiplier, above, packs.load(work, row + j)))


@inline
def _fetch(work: np.ndarray, index: int) -> simd.Value:
    return packs.load(work, index)


ACROSS = Layout(_group, _fetch, _read, _write, _swap, _decompose, tiled=False)
