"""Intrinsics that move vectors to and from C-contiguous arrays, at flat indices that never wrap around.

Loads and stores convert between the array's dtype and the vector's. Under `NUMBA_BOUNDSCHECK=1`
they raise `IndexError` for any lane that they touch outside the array.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from nbops._backend.simd.arithmetic import cast_lanes
from nbops._backend.simd.lanes import INT32, Decorator, Lanes, Value, call_llvm, coerce, element_of, intrinsic


class _Access:
    """The IR for one intrinsic's use of an array, whose index is its second argument."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Sequence[Any], kind: Any) -> None:
        self.context, self.builder = context, builder
        self.array = context.make_array(signature.args[0])(context, builder, args[0])
        self.index, self.index_kind = args[1], signature.args[1]
        self.is_vector, self.width = isinstance(kind, Lanes), getattr(kind, "width", 1)
        self.kind = Lanes(element_of(kind), self.width)
        dtype = signature.args[0].dtype
        self.logical = Lanes(dtype, self.width)
        # NumPy keeps a boolean in a byte, LLVM in a bit.
        self.stored = Lanes(types.uint8 if dtype == types.boolean else dtype, self.width)
        self.vector = context.get_value_type(self.stored)
        self.alignment = self.stored.dtype.bitwidth // 8

    def widen(self, value: Any) -> Any:
        if self.is_vector:
            return value
        return self.builder.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, INT32(0))

    def encode(self, value: Any) -> Any:
        logical = cast_lanes(self.context, self.builder, self.widen(value), self.kind, self.logical)
        return cast_lanes(self.context, self.builder, logical, self.logical, self.stored)

    def decode(self, value: Any) -> Any:
        logical = cast_lanes(self.context, self.builder, value, self.stored, self.logical)
        value = cast_lanes(self.context, self.builder, logical, self.logical, self.kind)
        return value if self.is_vector else self.builder.extract_element(value, INT32(0))

    def first_lanes(self, count: Any, count_kind: Any) -> Any:
        """A mask of the first `count` lanes, for any count."""
        builder, count = self.builder, self.context.cast(self.builder, count, count_kind, types.intp)
        for symbol, bound in ((">", count.type(self.width)), ("<", count.type(0))):
            count = builder.select(builder.icmp_signed(symbol, count, bound), bound, count)
        counts = coerce(self.context, builder, count, types.intp, Lanes(types.int32, self.width))
        return builder.icmp_signed("<", counts.type(list(range(self.width))), counts)

    def address(self, mask: Any = None) -> Any:
        """A pointer to the run of lanes that starts at the index."""
        index = self.context.cast(self.builder, self.index, self.index_kind, types.intp)
        if self.context.enable_boundscheck:
            starts = coerce(self.context, self.builder, index, types.intp, Lanes(types.intp, self.width))
            self._check(self.builder.add(starts, starts.type(list(range(self.width)))), mask)
        return self.builder.bitcast(self.builder.gep(self.array.data, [index]), self.vector.as_pointer())

    def addresses(self, mask: Any) -> Any:
        """A pointer for each lane of the index."""
        builder, offsets = self.builder, Lanes(types.intp, self.width)
        given = Lanes(element_of(self.index_kind), self.width)
        indices = cast_lanes(self.context, builder, self.widen(self.index), given, offsets)
        if self.context.enable_boundscheck:
            self._check(indices, mask)
        base = builder.ptrtoint(self.array.data, indices.type.element)
        bases = coerce(self.context, builder, base, types.intp, offsets)
        pointers = builder.add(bases, builder.mul(indices, indices.type([self.alignment] * self.width)))
        return builder.inttoptr(pointers, ir.VectorType(self.array.data.type, self.width))

    def _check(self, indices: Any, mask: Any) -> None:
        builder = self.builder
        size = coerce(self.context, builder, self.array.nitems, types.intp, Lanes(types.intp, self.width))
        outside = builder.icmp_unsigned(">=", indices, size)
        bits = builder.bitcast(
            outside if mask is None else builder.and_(outside, mask), ir.IntType(self.width)
        )
        with cgutils.if_unlikely(builder, builder.icmp_unsigned("!=", bits, bits.type(0))):
            self.context.call_conv.return_user_exc(builder, IndexError, ("a lane is out of bounds",))

    def masked_read(self, name: str, source: Any, mask: Any) -> Any:
        args = [source, INT32(self.alignment), mask, self.vector(None)]
        return self.decode(call_llvm(self.builder, name, self.vector, args, [self.vector, source.type]))

    def masked_write(self, name: str, value: Any, target: Any, mask: Any) -> Any:
        args = [self.encode(value), target, INT32(self.alignment), mask]
        call_llvm(self.builder, name, ir.VoidType(), args, [self.vector, target.type])
        return self.context.get_dummy_value()


def _is_flat(array: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C"


def _read_type(array: Any, index: Any, like: Any, *rest: Any) -> Any:
    return types.unliteral(like) if _is_flat(array) else None


def _write_type(array: Any, *rest: Any) -> Any:
    return types.none if _is_flat(array) and array.mutable else None


def emit_load(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    access = _Access(context, builder, signature, args, signature.return_type)
    if len(args) == 3:
        return access.decode(builder.load(access.address(), align=access.alignment))
    mask = access.first_lanes(args[3], signature.args[3])
    return access.masked_read("masked.load", access.address(mask), mask)


@intrinsic(_read_type, emit_load)
def load(array: np.ndarray, index: int, like: Value, count: int = 1) -> Value:
    """A vector like `like`, from `index` on. With `count`, lanes from that one on are 0 and not read."""
    return type(like)(array.flat[index] if count > 0 else 0)


def emit_store(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    access = _Access(context, builder, signature, args, signature.args[2])
    mask = access.first_lanes(args[3], signature.args[3]) if args[3:] else None
    if mask is not None and access.is_vector:
        return access.masked_write("masked.store", args[2], access.address(mask), mask)
    value, address = access.encode(args[2]), access.address(mask)
    if not access.is_vector:
        # Not as a vector of one lane: LLVM 22 may make a shuffle of that, and abort (its issue 183625).
        value = builder.extract_element(value, INT32(0))
        address = builder.bitcast(address, value.type.as_pointer())
    with nullcontext() if mask is None else builder.if_then(builder.extract_element(mask, INT32(0))):
        builder.store(value, address, align=access.alignment)
    return context.get_dummy_value()


@intrinsic(_write_type, emit_store)
def store(array: np.ndarray, index: int, value: Value, count: int = 1) -> None:
    """Write every lane, or the first `count`, from `index` on."""
    if count > 0:
        array.flat[index] = value


def _emit_gather(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    access = _Access(context, builder, signature, args, signature.return_type)
    mask = access.widen(args[3])
    return access.masked_read("masked.gather", access.addresses(mask), mask)


@intrinsic(_read_type, _emit_gather)
def gather(array: np.ndarray, indices: Value, like: Value, mask: Value) -> Value:
    """A vector like `like` of the elements at `indices`; 0, and not read, where `mask` is false."""
    return type(like)(array.flat[indices] if mask else 0)


def _emit_scatter(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    access = _Access(context, builder, signature, args, signature.args[2])
    mask = access.widen(args[3])
    return access.masked_write("masked.scatter", args[2], access.addresses(mask), mask)


@intrinsic(_write_type, _emit_scatter)
def scatter(array: np.ndarray, indices: Value, value: Value, mask: Value) -> None:
    """Write the lanes where `mask` is true, each at its own index."""
    if mask:
        array.flat[indices] = value


def prefetch_intrinsic(locality: int) -> Decorator:
    """A prefetch for reading. LLVM's `locality` is from 0 to 3, which keeps the line in every cache."""

    def emit(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        line = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        for_reading, data_cache = INT32(0), INT32(1)
        operands = [line, for_reading, INT32(locality), data_cache]
        call_llvm(builder, "prefetch", ir.VoidType(), operands, [line.type])
        return context.get_dummy_value()

    return intrinsic(lambda array, index: types.none if _is_flat(array) else None, emit)


@prefetch_intrinsic(locality=3)
def prefetch(array: np.ndarray, index: int) -> None:
    """Hint that the element will soon be used. Any index is harmless."""
