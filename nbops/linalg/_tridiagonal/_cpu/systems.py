"""Copies between a batch of vectors and a scratch array in which row i holds element i of every lane.

A system is one column of one member's right side, and they are numbered through the batch. Neighbouring
systems share the lanes of a pack; a lone one has a scratch array of one lane.
"""

import numpy as np

from nbops._backend import helper, inline, locate
from nbops._backend.simd import packs, tiles

#: A flat array, the `locate` steps of its members, a member's length, and its number of columns: 1 or k.
Operand = tuple[np.ndarray, np.ndarray, int, int]
#: The first system, how many there are, the columns k of the right side, the first row, how many rows.
Window = tuple[int, int, int, int, int]


@inline
def _start(operand: Operand, system: int, k: int, row: int) -> int:
    _, steps, length, columns = operand
    member, column = divmod(system, k) if k > 1 else (system, 0)
    return locate(steps, member) * length + row * columns + (column if columns > 1 else 0)


@inline
def _spacing(operand: Operand, window: Window) -> int:
    """The step from each lane's start to the next, or -1 if there may be no one such step."""
    (_, steps, length, columns), (system, lanes, k, _, _) = operand, window
    if k == 1:
        return steps[0, 1] * length if len(steps) == 1 else -1
    return int(columns > 1) if system % k + lanes <= k else -1


@helper
def read_lanes(scratch: np.ndarray, at: int, operand: Operand, window: Window) -> None:
    """Spare lanes repeat the last system, or are zero. A tile may spoil the rows after the last."""
    (array, _, _, stride), (system, lanes, k, first, rows) = operand, window
    width, step = packs.pack_width(array), _spacing(operand, window)
    start = _start(operand, system, k, first)
    if step < 0:
        for lane in range(width):
            start = _start(operand, system + min(lane, lanes - 1), k, first)
            for i in range(rows):
                packs.store(scratch, at + i * width + lane, packs.element(array, start + i * stride))
    elif stride > 1:
        for i in range(rows):
            packs.store(scratch, at + i * width, packs.load(array, start + i * stride, lanes))
    else:
        for i in range(0, rows, width):
            tile = tiles.load(tiles.square(array), array, start + i, step, lanes, rows - i)
            tiles.store(tiles.transposed(tile), scratch, at + i * width, width, width)


@helper
def write_lanes(scratch: np.ndarray, at: int, operand: Operand, window: Window) -> None:
    (array, _, _, stride), (system, lanes, k, first, rows) = operand, window
    width, step = packs.pack_width(array), _spacing(operand, window)
    start = _start(operand, system, k, first)
    if step < 0:
        for lane in range(lanes):
            start = _start(operand, system + lane, k, first)
            for i in range(rows):
                packs.store(array, start + i * stride, packs.element(scratch, at + i * width + lane))
    elif stride > 1:
        for i in range(rows):
            packs.store(array, start + i * stride, packs.load(scratch, at + i * width), lanes)
    else:
        for i in range(0, rows, width):
            tile = tiles.load(tiles.square(array), scratch, at + i * width, width, width)
            tiles.store(tiles.transposed(tile), array, start + i, step, lanes, rows - i)


@helper
def read_one(scratch: np.ndarray, at: int, operand: Operand, window: Window) -> None:
    start = _start(operand, window[0], window[2], window[3])
    for i in range(window[4]):
        packs.store(scratch, at + i, packs.element(operand[0], start + i * operand[3]))


@helper
def write_one(scratch: np.ndarray, at: int, operand: Operand, window: Window) -> None:
    start = _start(operand, window[0], window[2], window[3])
    for i in range(window[4]):
        packs.store(operand[0], start + i * operand[3], packs.element(scratch, at + i))
