"""How the slices of a reduction get into SIMD lanes, and their results out again.

A slice is what an array of shape (outer, length, inner) holds at one outer and one inner index. A panel is
a float64 buffer in the cache, a whole number of vectors long. It holds either one slice *along* its lanes,
or one slice in each lane, *across* them. The mathematics thus meets no strides, tails or dtypes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nbops._backend import inline, simd
from nbops._backend.simd import Value
from nbops._backend.simd.transpose import copy_transposed

_LINE = 8  # float64 elements in a cache line
_TILE = simd.REGISTER_BYTES // 8
#: The lanes of a panel's vectors: two registers, which hide latency without padding short slices much.
WIDTH = 2 * _TILE

#: In elements, for (outer, length, inner); 0 on an axis that is broadcast.
Strides = tuple[int, int, int]
#: Roughly where a part lies: an array, the first index, and the step for each vector of a panel.
Stream = tuple[np.ndarray, int, int]


class Part(NamedTuple):
    """`length` elements from `begin` on, of `slices` slices from `first` on, in C order of (outer, inner)."""

    first: int
    slices: int
    begin: int
    length: int
    inner: int
    along: bool


@inline
def vector() -> Value:
    return simd.zeros(np.float64, WIDTH)


@inline
def panel_size(length: int, along: bool) -> int:
    return (length + WIDTH - 1) // WIDTH * WIDTH if along else length * WIDTH


@inline
def _position(part: Part) -> tuple[int, int]:
    return divmod(part.first, part.inner) if part.inner > 1 else (part.first, 0)


@inline
def stream(array: np.ndarray, strides: Strides, part: Part) -> Stream:
    row, column = _position(part)
    origin = row * strides[0] + part.begin * strides[1] + column * strides[2]
    return array, origin, max(strides[1], WIDTH)


@inline
def prefetch(stream: Stream, k: int) -> None:
    """Ask for the memory that goes with vector `k` of a panel."""
    array, origin, pitch = stream
    for end in range(_LINE, WIDTH + _LINE, _LINE):
        simd.prefetch(array, origin + k // WIDTH * pitch + end - 1)


@inline
def pad(panel: np.ndarray, part: Part, padding: float) -> None:
    """Fill the lanes that `fetch` will not, with a number that adds nothing."""
    size = panel_size(part.length, part.along)
    if part.slices < WIDTH:
        for k in range(size - WIDTH if part.along else 0, size, WIDTH):
            simd.store(panel, k, simd.splat(padding, vector()))


def _mover(fetches: bool) -> Callable[[np.ndarray, Strides, np.ndarray, Part], None]:
    """The function that copies a part of an array to a panel, or the one that copies it back."""

    @inline
    def move(array: np.ndarray, at: int, panel: np.ndarray, place: int, like: Value) -> None:
        if fetches:
            simd.store(panel, place, simd.load(array, at, like))
        else:
            simd.store(array, at, simd.load(panel, place, like))

    @inline
    def move_run(array: np.ndarray, at: int, panel: np.ndarray, place: int, count: int) -> None:
        if count >= WIDTH:
            move(array, at, panel, place, vector())
        elif fetches:
            simd.store(panel, place, simd.load(array, at, vector(), count), count)
        else:
            simd.store(array, at, simd.load(panel, place, vector(), count), count)

    @inline
    def move_rows(array: np.ndarray, at: int, stride: int, panel: np.ndarray, part: Part) -> None:
        tile = simd.zeros(np.float64, _TILE)
        for lane in range(0, part.slices, _TILE):
            for k in range(0, part.length, _TILE):
                corner, place = at + lane * stride + k, k * WIDTH + lane
                rows, columns = part.slices - lane, part.length - k
                if fetches:
                    copy_transposed(panel, place, WIDTH, array, corner, stride, tile, rows, columns)
                else:
                    copy_transposed(array, corner, stride, panel, place, WIDTH, tile, columns, rows)

    @inline
    def move_part(array: np.ndarray, strides: Strides, panel: np.ndarray, part: Part) -> None:
        (row, column), step, lane = _position(part), strides[1], 0
        while lane < part.slices:
            at = row * strides[0] + part.begin * step + column * strides[2]
            run = min(part.slices - lane, part.inner - column) if strides[2] == 1 else 1
            if part.along and step == 1:
                for k in range(0, part.length, WIDTH):
                    move_run(array, at + k, panel, k, part.length - k)
            elif part.inner == 1 and step == 1:
                move_rows(array, at, strides[0], panel, part)
                return
            elif run == 1:
                for k in range(part.length):
                    move(array, at + k * step, panel, k if part.along else k * WIDTH + lane, 0.0)
            else:
                for k in range(part.length):
                    move_run(array, at + k * step, panel, k * WIDTH + lane, run)
            lane, column = lane + run, column + run
            if column == part.inner:
                row, column = row + 1, 0

    return move_part


fetch = _mover(fetches=True)
emit = _mover(fetches=False)
