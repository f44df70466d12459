"""Tiles: a pack from each of several rows of a matrix, held in registers as a tuple.

Where a matrix has fewer `rows` left than the tile, the surplus rows repeat its last one when they are
read, and are dropped when they are written. So an edge needs no code of its own.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from nbops._backend.simd.lanes import (
    REGISTER_BYTES,
    Decorator,
    Lanes,
    Value,
    coerce,
    emit_zeros,
    intrinsic,
    shuffle,
)
from nbops._backend.simd.packs import (
    Memory,
    Parts,
    emit_conjugated,
    emit_muladd,
    join,
    pack_type,
    part_count,
    part_type,
    split,
)
from nbops._backend.simd.transpose import emit_transpose, row_starts


def _zeros_intrinsic(height: Callable[..., int]) -> Decorator:
    return intrinsic(
        lambda array, *rest: types.UniTuple(pack_type(array), height(pack_type(array), *rest)), emit_zeros
    )


@_zeros_intrinsic(lambda pack: part_type(pack).width)
def square(array: np.ndarray) -> Value:
    """A tile of zeros with as many rows as lanes."""


@_zeros_intrinsic(lambda pack: 8 if REGISTER_BYTES == 64 and part_count(pack) == 1 else 4)
def accumulator(array: np.ndarray) -> Value:
    """A tile of zeros in eight registers or more: two units that take four cycles need so many sums."""


@_zeros_intrinsic(lambda pack: 4)
def short(array: np.ndarray) -> Value:
    """A tile of zeros with four rows."""


def _in_16_bytes(real: Any) -> int:
    """Shuffles are cheapest within 16 bytes, and a load or a store puts those anywhere in a register."""
    return 128 // real.bitwidth


@_zeros_intrinsic(lambda pack: _in_16_bytes(part_type(pack).dtype))
def narrow(array: np.ndarray) -> Value:
    """A tile of zeros for `load_columns`."""


def _rows_of(builder: Any, tile: Any, kind: Any) -> list[Parts]:
    return [split(builder, pack, kind.dtype) for pack in cgutils.unpack_tuple(builder, tile)]


def _tile_of(context: Any, builder: Any, rows: Sequence[Any], kind: Any) -> Any:
    return context.make_tuple(builder, kind, [join(context, builder, row, kind.dtype) for row in rows])


def _located(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> tuple[Memory, list[Any]]:
    """The memory and the start of each row, for an intrinsic that takes (tile, array, at, step, rows)."""
    starts = row_starts(builder, args[2], args[3], signature.args[0].count, args[4])
    return Memory(context, builder, args[1], signature.args[1]), starts


def _emit_load(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    (memory, starts), kind = _located(context, builder, signature, args), signature.return_type
    rows = [memory.read(start, part_type(kind.dtype), *args[5:]) for start in starts]
    return _tile_of(context, builder, rows, kind)


@intrinsic(lambda like, *rest: like, _emit_load)
def load(like: Value, array: np.ndarray, at: int, step: int, rows: int, columns: int = 1) -> Value:
    """The tile whose row i starts at `at + i·step`. With `columns`, later lanes are 0 and not read."""


def _emit_store(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    (memory, starts), kind = _located(context, builder, signature, args), signature.args[0]
    # Backwards, so that the last row overwrites the surplus ones, which share its place.
    for start, row in reversed([*zip(starts, _rows_of(builder, args[0], kind))]):
        memory.write(start, row, part_type(kind.dtype), *args[5:])
    return context.get_dummy_value()


@intrinsic(lambda tile, array, *rest: types.none if array.mutable else None, _emit_store)
def store(tile: Value, array: np.ndarray, at: int, step: int, rows: int, columns: int = 1) -> None:
    """The inverse of `load`."""


def _emit_transposed(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    planes = zip(*_rows_of(builder, args[0], signature.args[0]))
    columns = zip(*(emit_transpose(builder, plane) for plane in planes))
    return _tile_of(context, builder, list(columns), signature.return_type)


@intrinsic(lambda tile: tile, _emit_transposed)
def transposed(tile: Value) -> Value:
    """The transpose of a square tile."""


def _concatenated(builder: Any, vectors: Sequence[Any]) -> Any:
    if len(vectors) == 1:
        return vectors[0]
    first, second = (
        _concatenated(builder, x) for x in (vectors[: len(vectors) // 2], vectors[len(vectors) // 2 :])
    )
    return shuffle(builder, first, second, range(2 * first.type.count))


def emit_load_columns(memory: Memory, starts: Sequence[Any]) -> list[Parts]:
    """The first few columns of the rows at `starts`, with a row in each lane."""
    builder, side = memory.builder, _in_16_bytes(memory.kind.dtype)
    planes = zip(*(memory.read(start, Lanes(memory.kind.dtype, side)) for start in starts))
    squares = ([_concatenated(builder, rows[i::side]) for i in range(side)] for rows in planes)
    return list(map(list, zip(*(emit_transpose(builder, x) for x in squares))))


def emit_store_columns(memory: Memory, starts: Sequence[Any], columns: Sequence[Parts]) -> None:
    builder, side = memory.builder, len(columns)
    planes = [emit_transpose(builder, plane) for plane in zip(*columns)]
    for i, start in reversed([*enumerate(starts)]):
        lanes = range(i - i % side, i - i % side + side)
        row = [shuffle(builder, x[i % side], x[i % side], lanes) for x in planes]
        memory.write(start, row, Lanes(memory.kind.dtype, side))


def _located_by_lane(
    context: Any, builder: Any, signature: Any, args: Sequence[Any]
) -> tuple[Memory, list[Any]]:
    starts = row_starts(builder, args[2], args[3], part_type(signature.args[0].dtype).width, args[4])
    return Memory(context, builder, args[1], signature.args[1]), starts


@intrinsic(
    lambda like, *rest: like,
    lambda context, builder, signature, args: _tile_of(
        context,
        builder,
        emit_load_columns(*_located_by_lane(context, builder, signature, args)),
        signature.return_type,
    ),
)
def load_columns(like: Value, array: np.ndarray, at: int, step: int, rows: int) -> Value:
    """A `narrow` tile, whose pack j has `array[at + i·step + j]` in lane i."""


def _emit_store_columns(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    columns = _rows_of(builder, args[0], signature.args[0])
    emit_store_columns(*_located_by_lane(context, builder, signature, args), columns)
    return context.get_dummy_value()


@intrinsic(lambda tile, array, *rest: types.none if array.mutable else None, _emit_store_columns)
def store_columns(tile: Value, array: np.ndarray, at: int, step: int, rows: int) -> None:
    """The inverse of `load_columns`."""


def _emit_add_outer(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    (memory, starts), kind = _located(context, builder, signature, args), signature.return_type
    vector, pack, rows = part_type(kind.dtype), split(builder, args[5], kind.dtype), []
    for start, total in zip(starts, _rows_of(builder, args[0], kind)):
        scalar = emit_conjugated(builder, memory.read(start, vector.dtype), args[6])
        spread = [coerce(context, builder, part, vector.dtype, vector) for part in scalar]
        rows.append(emit_muladd(builder, spread, pack, total))
    return _tile_of(context, builder, rows, kind)


@intrinsic(lambda tile, *rest: tile, _emit_add_outer)
def add_outer(
    tile: Value, array: np.ndarray, at: int, step: int, rows: int, pack: Value, conj: bool
) -> Value:
    """`tile`, with `array[at + i·step]`, or its conjugate, times `pack` added to row i."""
