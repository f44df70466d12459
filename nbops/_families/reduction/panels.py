"""The loop for short slices, which would leave most lanes empty and spend their time on folding them.

A panel is a float64 buffer in the cache with one slice in each lane, so that a vector holds one element of
each. Both passes and the map of a normalisation then work there, and memory is read once.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._backend import Arrays, inline, kernel, simd, store_results
from nbops._backend.simd.packs import aligned, flat
from nbops._backend.simd.rolled import rolled
from nbops._backend.simd.transpose import copy_transposed
from nbops._core import Shape
from nbops._families.reduction.lines import Strides, line_mapper, line_reducer, offset
from nbops._families.reduction.record import Reduction
from nbops._families.reduction.states import as_tuple, each, spaced

_TILE = simd.REGISTER_BYTES // 8
#: The lanes of a panel's vectors: two registers, which hide latency.
WIDTH = 2 * _TILE


@inline
def _copy(target: np.ndarray, to: int, source: np.ndarray, at: int, count: int) -> None:
    like = simd.zeros(np.float64, WIDTH)
    if count == WIDTH:
        simd.store(target, to, simd.load(source, at, like))
    elif count == 1:
        simd.store(target, to, simd.load(source, at, 0.0))
    else:
        simd.store(target, to, simd.load(source, at, like, count), count)


def _mover(fetches: bool) -> Callable[..., None]:
    """The function that copies slices of an array to a panel, or the one that copies them back."""

    @inline
    def move_whole_tiles(
        array: np.ndarray, at: int, by_row: int, panel: np.ndarray, origin: int, length: int
    ) -> None:
        """Without masks, which only AVX-512 has for free. The last tile may overlap the one before."""
        tile = simd.zeros(np.float64, _TILE)
        for start in rolled(0, length, _TILE):
            i = simd.smaller(start, length - _TILE)
            for lane in range(0, WIDTH, _TILE):
                if fetches:
                    copy_transposed(
                        panel, origin + i * WIDTH + lane, WIDTH, array, at + lane * by_row + i, by_row, tile
                    )
                else:
                    copy_transposed(
                        array, at + lane * by_row + i, by_row, panel, origin + i * WIDTH + lane, WIDTH, tile
                    )

    @inline
    def move_slices(
        array: np.ndarray, strides: Strides, panel: np.ndarray, origin: int, first: int, slices: int,
        length: int, inner: int,
    ) -> None:  # fmt: skip
        (_, by_row, step, by_column), tile, lane = strides, simd.zeros(np.float64, _TILE), 0
        if inner == 1 and step == 1 and slices == WIDTH and length >= _TILE:
            move_whole_tiles(array, first * by_row, by_row, panel, origin, length)
            return
        if inner == 1 and step == 1:
            for lane in rolled(0, slices, _TILE):
                for i in rolled(0, length, _TILE):
                    at, place, rows = (first + lane) * by_row + i, origin + i * WIDTH + lane, slices - lane
                    if fetches:
                        copy_transposed(panel, place, WIDTH, array, at, by_row, tile, rows, length - i)
                    else:
                        copy_transposed(array, at, by_row, panel, place, WIDTH, tile, length - i, rows)
            return
        row, column = divmod(first, inner)
        while lane < slices:
            at = row * by_row + column * by_column
            run = simd.smaller(slices - lane, inner - column) if by_column else 1
            for i in rolled(0, length):
                if fetches:
                    _copy(panel, origin + i * WIDTH + lane, array, at + i * step, run)
                else:
                    _copy(array, at + i * step, panel, origin + i * WIDTH + lane, run)
            lane += run
            row, column = (row + 1, 0) if column + run == inner else (row, column + run)

    return move_slices


_fetch, _emit = _mover(fetches=True), _mover(fetches=False)


@inline
def _from(origin: int) -> Strides:
    """The strides at which row 1 of the scratch space is this panel."""
    return 0, origin, 1, 0


@inline
def _pitch(strides: Strides) -> int:
    return simd.larger(strides[2], WIDTH)


@functools.cache
def in_panels(reduction: Reduction) -> Callable[..., bool]:
    """For one run. An item is a slice, and `scratch` has a panel for each input and room to align."""
    reduce, finish, flag = line_reducer(reduction, False, True), reduction.finish, reduction.flag
    normalise: Any = reduction.element and line_mapper(reduction)
    maps = normalise is not None

    @kernel
    def loop(
        start: int, stop: int, inputs: Arrays, strides: tuple[Strides, ...], shape: Shape,
        parameters: tuple[float, ...], outputs: Arrays, scratch: np.ndarray,
    ) -> bool:  # fmt: skip
        (_, _, length, inner), like, flagged = shape, simd.zeros(np.float64, WIDTH), False
        inputs, outputs, panels = each(flat, inputs), each(flat, outputs), aligned(scratch)
        origins, dense = spaced(0, length * WIDTH, inputs), (0, length * inner, inner, 1)
        line, terms = (panels, each(_from, origins), 1, (0, 1, 0, length * WIDTH)), (panels, origins[-1], 0)
        for first in rolled(start, stop, WIDTH):
            slices = simd.smaller(stop - first, WIDTH)
            each(_fetch, inputs, strides, panels, origins, first, slices, length, inner)
            arrays, layouts = (inputs + outputs, strides + (dense,)) if maps else (inputs, strides)
            row, column = divmod(first + WIDTH, inner) if inner > 1 else (first + WIDTH, 0)
            upcoming = arrays, each(offset, layouts, 0, row, 0, column), each(_pitch, layouts)
            state = reduce(line, terms, upcoming, like)
            results = as_tuple(finish(state, *parameters))
            flagged |= simd.any_lane(flag(state, *parameters) & (simd.iota(like) < slices))
            if maps:
                normalise(line, terms, 1.0, results, (panels, 0, 0))
                _emit(outputs[0], dense, panels, 0, first, slices, length, inner)
            else:
                store_results(outputs, first, results, slices)
        return flagged

    return loop
