"""Intrinsics with which one source serves real and complex numbers, singly or in packs.

A pack is `pack_width` neighbouring elements of an array: a `Lanes`, or for complex numbers a pair of
them, with the real and the imaginary parts. A scalar beside a pack is copied to every lane.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from nbops._backend.internals import struct_value
from nbops._backend.simd.across import emit_fold
from nbops._backend.simd.lanes import (
    REGISTER_BYTES,
    Decorator,
    Lanes,
    Value,
    call_lanewise,
    coerce,
    element_of,
    emit_zeros,
    intrinsic,
    shuffle,
    width_of,
)
from nbops._backend.simd.memory import emit_load, emit_store

#: The bytes of each part of a pack: a cache line, whatever the width of the registers.
PACK_BYTES = 64
#: The LLVM values of a number or a pack: its real part and, if it is complex, its imaginary part.
Parts = list[Any]


class WideArray(types.Array):
    """A 1-D array whose packs, if they are real, are twice as wide."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype, 1, "C", name=f"{type(self).__name__}({dtype})")


register_model(WideArray)(models.ArrayModel)


def is_widened(is_complex: bool) -> bool:
    """Whether `wide` changes anything: it does where a pack would be a single register."""
    return REGISTER_BYTES == PACK_BYTES and not is_complex


def part_type(kind: Any) -> Any:
    return kind.dtype if isinstance(kind, types.UniTuple) else getattr(kind, "underlying_float", kind)


def part_count(kind: Any) -> int:
    return 2 if isinstance(kind, types.UniTuple | types.Complex) else 1


def number_type(part: Any, count: int) -> Any:
    if count == 1:
        return part
    return (
        types.UniTuple(part, 2) if isinstance(part, Lanes) else getattr(types, f"complex{2 * part.bitwidth}")
    )


def pack_type(array: Any) -> Any:
    part, count = part_type(array.dtype), part_count(array.dtype)
    size = PACK_BYTES * (2 if isinstance(array, WideArray) and count == 1 else 1)
    return number_type(Lanes(part, size * 8 // part.bitwidth), count)


def split(builder: Any, value: Any, kind: Any) -> Parts:
    return [builder.extract_value(value, i) for i in (0, 1)] if part_count(kind) == 2 else [value]


def join(context: Any, builder: Any, parts: Parts, kind: Any) -> Any:
    if len(parts) == 1:
        return parts[0]
    value = context.get_constant_undef(kind)
    return builder.insert_value(builder.insert_value(value, parts[0], 0), parts[1], 1)


def _flat_view(context: Any, builder: Any, data: Any, size: Any, kind: Any) -> Any:
    """A 1-D array that owns nothing, so that passing it around counts no references."""
    view = context.make_array(kind)(context, builder)
    itemsize = size.type(kind.dtype.bitwidth // 8)
    data = builder.bitcast(data, view.data.type)
    context.populate_array(view, data=data, shape=[size], strides=[itemsize], itemsize=itemsize, meminfo=None)
    return struct_value(view)


def _view_intrinsic(aligns: bool) -> Decorator:
    def emit(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        array = context.make_array(signature.args[0])(context, builder, args[0])
        data, size = array.data, array.nitems
        if aligns:
            gap = builder.and_(builder.neg(builder.ptrtoint(data, size.type)), size.type(PACK_BYTES - 1))
            data = builder.gep(builder.bitcast(data, cgutils.voidptr_t), [gap])
            size = builder.sub(size, size.type(PACK_BYTES * 8 // signature.args[0].dtype.bitwidth))
        return _flat_view(context, builder, data, size, signature.return_type)

    return intrinsic(lambda array: array.copy(ndim=1) if array.layout == "C" else None, emit)


@_view_intrinsic(aligns=False)
def flat(array: np.ndarray) -> np.ndarray:
    """A flat view of a kernel's argument. It does not keep an array that the kernel made alive."""
    return array.ravel()


@_view_intrinsic(aligns=True)
def aligned(array: np.ndarray) -> np.ndarray:
    """As `flat`, but it starts on a cache line and is `PACK_BYTES` shorter: for scratch space."""
    return array.ravel()[PACK_BYTES // array.itemsize :]


@intrinsic(
    lambda array: WideArray(array.dtype) if is_widened(part_count(array.dtype) == 2) else array,
    lambda context, builder, signature, args: args[0],
)
def wide(array: np.ndarray) -> np.ndarray:
    """A 1-D array as one whose packs fill two registers or more, to hide latency. `flat` undoes it."""
    return array


@intrinsic(
    lambda array: types.intp,
    lambda context, b, sig, args: context.get_constant(types.intp, part_type(pack_type(sig.args[0])).width),
)
def pack_width(array: np.ndarray) -> int:
    return PACK_BYTES // array.real.itemsize


@intrinsic(pack_type, emit_zeros)
def zeros(array: np.ndarray) -> Value:
    return array.dtype.type(0)


@intrinsic(lambda like: like, emit_zeros)
def zero_like(like: Value) -> Value:
    return type(like)(0)


class Memory:
    """The IR that moves parts to and from an array, through its view as real numbers."""

    def __init__(self, context: Any, builder: Any, array: Any, kind: Any) -> None:
        self.context, self.builder, self.parts = context, builder, part_count(kind.dtype)
        self.kind = kind.copy(dtype=part_type(kind.dtype), ndim=1)
        whole = context.make_array(kind)(context, builder, array)
        self.reals = _flat_view(context, builder, whole.data, self._in_reals(whole.nitems), self.kind)

    def _in_reals(self, count: Any) -> Any:
        return self.builder.mul(count, count.type(self.parts))

    def _access(self, emit: Any, result: Any, run: Any, value: Any, index: Any, count: Sequence[Any]) -> Any:
        def access(*count: Any) -> Any:
            signature = result(self.kind, types.intp, run, *[types.intp] * len(count))
            operands = (self.reals, self._in_reals(index), value, *map(self._in_reals, count))
            return emit(self.context, self.builder, signature, operands)

        # Only AVX-512 masks a load or a store for free.
        if not count or REGISTER_BYTES == 64:
            return access(*count)
        slot = cgutils.alloca_once(self.builder, self.context.get_value_type(result))
        is_whole = self.builder.icmp_signed(">=", count[0], index.type(run.width // self.parts))
        with self.builder.if_else(is_whole) as branches:
            for branch, counts in zip(branches, ((), count)):
                with branch:
                    self.builder.store(access(*counts), slot)
        return self.builder.load(slot)

    def read(self, index: Any, part: Any, *count: Any) -> Parts:
        """The parts of type `part`, a `Lanes` or a scalar type, from the element `index` on."""
        run = Lanes(element_of(part), width_of(part) * self.parts)
        reals = self._access(emit_load, run, run, None, index, count)
        if not isinstance(part, Lanes):
            return [self.builder.extract_element(reals, cgutils.int32_t(i)) for i in range(self.parts)]
        return [
            shuffle(self.builder, reals, reals, range(i, run.width, self.parts)) for i in range(self.parts)
        ]

    def write(self, index: Any, parts: Parts, part: Any, *count: Any) -> None:
        vector = Lanes(element_of(part), width_of(part))
        first, last = (coerce(self.context, self.builder, parts[i], part, vector) for i in (0, -1))
        order = [lane + i * vector.width for lane in range(vector.width) for i in range(self.parts)]
        reals = shuffle(self.builder, first, last, order)
        self._access(emit_store, types.none, Lanes(vector.dtype, len(order)), reals, index, count)


def _load_intrinsic(result_type: Callable[[Any], Any]) -> Decorator:
    def emit(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        memory, kind = Memory(context, builder, args[0], signature.args[0]), signature.return_type
        return join(context, builder, memory.read(args[1], part_type(kind), *args[2:]), kind)

    return intrinsic(lambda array, *indices: result_type(array), emit)


@_load_intrinsic(pack_type)
def load(array: np.ndarray, index: int, count: int = 1) -> Value:
    """The pack that starts at `index`. With `count`, lanes from that one on are 0 and not read."""
    return array.flat[index]


@_load_intrinsic(lambda array: array.dtype)
def element(array: np.ndarray, index: int) -> Value:
    return array.flat[index]


def _emit_store(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    memory, kind = Memory(context, builder, args[0], signature.args[0]), signature.args[2]
    parts = split(builder, args[2], kind)
    memory.write(args[1], _widened(parts, memory.parts), part_type(kind), *args[3:])
    return context.get_dummy_value()


@intrinsic(lambda array, *rest: types.none if array.mutable else None, _emit_store)
def store(array: np.ndarray, index: int, value: Value, count: int = 1) -> None:
    """Write a number, a pack, or the first `count` lanes of a pack, from `index` on."""
    array.flat[index] = value


def _widened(parts: Parts, count: int) -> Parts:
    return parts + [parts[0].type(None)] * (count - len(parts))


def _common_part(kinds: Sequence[Any]) -> Any:
    """The vector among the operands, or else the narrowest float: a wider one is a constant."""
    floats = [part for part in map(part_type, kinds) if isinstance(element_of(part), types.Float)]
    return min(floats, key=lambda part: getattr(part, "bitwidth", 0))


def _same_type(*kinds: Any) -> Any:
    return number_type(_common_part(kinds), max(map(part_count, kinds)))


def arithmetic_intrinsic(emit: Callable[..., Parts], result_type: Any = _same_type) -> Decorator:
    """`emit(builder, *operands)` gets the parts of each number, all of one type, and booleans as they are."""

    def lower(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        common = _common_part(signature.args)
        operands = [
            arg
            if element_of(kind) == types.boolean
            else [coerce(context, builder, x, part_type(kind), common) for x in split(builder, arg, kind)]
            for arg, kind in zip(args, signature.args)
        ]
        return join(context, builder, emit(builder, *operands), signature.return_type)

    return intrinsic(result_type, lower)


def emit_muladd(builder: Any, x: Parts, y: Parts, z: Parts) -> Parts:
    z = [call_lanewise(builder, "fmuladd", x[0], y_part, z_part) for y_part, z_part in zip(y, z, strict=True)]
    return z if len(x) == 1 else emit_muladd(builder, x[1:], [builder.fneg(y[1]), y[0]], z)


@arithmetic_intrinsic(emit_muladd)
def muladd(x: Value, y: Value, z: Value) -> Value:
    return x * y + z


@arithmetic_intrinsic(lambda builder, x, y: list(map(builder.fadd, x, y)))
def added(x: Value, y: Value) -> Value:
    return x + y


@arithmetic_intrinsic(
    lambda builder, x: [emit_fold(builder, part, builder.fadd) for part in x],
    lambda pack: number_type(part_type(pack).dtype, part_count(pack)),
)
def total(pack: Value) -> Value:
    """The sum of the lanes, a real or complex number."""
    return pack


@arithmetic_intrinsic(lambda builder, x: [builder.fneg(part) for part in x])
def negated(x: Value) -> Value:
    return -x


def emit_conjugated(builder: Any, x: Parts, flag: Any) -> Parts:
    return [x[0], *(builder.select(flag, builder.fneg(part), part) for part in x[1:])]


@arithmetic_intrinsic(emit_conjugated)
def conjugated(x: Value, flag: bool) -> Value:
    return np.conj(x) if flag else x


@arithmetic_intrinsic(lambda builder, x: x[:1], part_type)
def real_part(x: Value) -> Value:
    return x.real


def _emit_magnitude(builder: Any, x: Parts) -> Parts:
    sizes = [call_lanewise(builder, "fabs", part) for part in x]
    return sizes if len(x) == 1 else [builder.fadd(*sizes)]


@arithmetic_intrinsic(_emit_magnitude, part_type)
def magnitude(x: Value) -> Value:
    """|real| + |imaginary|, the size by which LAPACK chooses a pivot."""
    return abs(x.real) + abs(x.imag)


def _emit_quotient(builder: Any, x: Parts, y: Parts) -> Parts:
    if len(y) == 2:
        # With s the larger part and u = y / s, x / y is x · (conj(u) / |u|²) / s: no square overflows.
        sizes = [call_lanewise(builder, "fabs", part) for part in y]
        larger = builder.select(builder.fcmp_ordered(">", *sizes), *sizes)
        re, im = (builder.fdiv(part, larger) for part in y)
        square = builder.fadd(builder.fmul(re, re), builder.fmul(im, im))
        inverse = [builder.fdiv(part, square) for part in (re, builder.fneg(im))]
        x, y = emit_muladd(builder, x, inverse, [re.type(None)] * 2), [larger]
    return [builder.fdiv(part, y[0]) for part in x]


@arithmetic_intrinsic(_emit_quotient)
def quotient(x: Value, y: Value) -> Value:
    return x / y


def _emit_where(builder: Any, mask: Any, x: Parts, y: Parts) -> Parts:
    count = max(len(x), len(y))
    return [builder.select(mask, *pair) for pair in zip(_widened(x, count), _widened(y, count))]


@arithmetic_intrinsic(_emit_where)
def where(mask: Value, x: Value, y: Value) -> Value:
    return x if mask else y
