"""Tiles: a pack from each of several rows of a matrix, held in registers as a tuple.

Where a matrix has fewer `rows` left than the tile, the surplus rows repeat its last one when they are
read, and are dropped when they are written. So an edge needs no code of its own.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from nbops._backend.simd.lanes import REGISTER_BYTES, Decorator, Value, coerce, emit_zeros, intrinsic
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
