"""Intrinsics between Numba's arrays, whose rank and layout are part of their type, and `Operand`s."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from nbops._backend.internals import struct_value
from nbops._backend.simd.lanes import element_of, intrinsic

_INTEGERS = types.Array(types.intp, 1, "C")


class Operand(NamedTuple):
    """An array of any rank. Strides are in bytes.

    It is compact if `values` has its elements in C order, but only once along an axis of stride 0.
    Otherwise `values` tells only the dtype and where the first element is.
    """

    values: np.ndarray
    shape: np.ndarray
    strides: np.ndarray


def _c_array(
    context: Any, builder: Any, kind: Any, data: Any, shape: Sequence[Any], owner: Any = None
) -> Any:
    array = context.make_array(kind)(context, builder)
    itemsize = context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    strides = [itemsize]
    for extent in reversed(shape):
        strides.insert(0, builder.mul(strides[0], extent))
    data = builder.bitcast(data, array.data.type)
    context.populate_array(
        array, data=data, shape=shape, strides=strides[1:], itemsize=itemsize, meminfo=owner
    )
    if owner is not None:
        context.nrt.incref(builder, kind, struct_value(array))
    return struct_value(array)


def _on_stack(context: Any, builder: Any, kind: Any, items: Sequence[Any]) -> Any:
    data = cgutils.alloca_once(builder, context.get_data_type(kind.dtype), size=max(len(items), 1))
    for i, item in enumerate(items):
        context.pack_value(builder, kind.dtype, item, cgutils.gep(builder, data, i))
    return _c_array(context, builder, kind, data, [context.get_constant(types.intp, len(items))])


def _operand_type(x: Any, dtype: Any) -> Any:
    values = types.Array(x.dtype if isinstance(x, types.Array) else dtype.dtype, 1, "C")
    return types.BaseTuple.from_types((values, _INTEGERS, _INTEGERS), Operand)


def _emit_described(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    source, flat = signature.args[0], signature.return_type[0]
    if isinstance(source, types.Array):
        array = context.make_array(source)(context, builder, args[0])
        values = _c_array(context, builder, flat, array.data, [array.nitems])
        axes = [cgutils.unpack_tuple(builder, field, source.ndim) for field in (array.shape, array.strides)]
    else:
        is_tuple = isinstance(source, types.BaseTuple)
        items = zip(cgutils.unpack_tuple(builder, args[0]), source) if is_tuple else [(args[0], source)]
        values = _on_stack(context, builder, flat, [context.cast(builder, *x, flat.dtype) for x in items])
        array = context.make_array(flat)(context, builder, values)
        axes = [[array.nitems], [array.itemsize]] if is_tuple else [[], []]
    fields = [values, *(_on_stack(context, builder, _INTEGERS, numbers) for numbers in axes)]
    return context.make_tuple(builder, signature.return_type, fields)


@intrinsic(_operand_type, _emit_described)
def described(x: Any, dtype: np.dtype) -> Operand:
    """An array as it is, or a number or a tuple of them in `dtype`. Nothing is allocated or owned."""
    x = x if isinstance(x, np.ndarray) else np.array(x, dtype)
    return Operand(x.ravel(), np.array(x.shape), np.array(x.strides))


def _shaped_type(x: Any, ndim: Any) -> Any:
    return x[0].copy(ndim=ndim.literal_value) if ndim.literal_value else x[0].dtype


def _emit_shaped(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    kind, fields = signature.return_type, zip(signature.args[0], cgutils.unpack_tuple(builder, args[0]))
    values, shape, _ = (context.make_array(of)(context, builder, field) for of, field in fields)
    if not isinstance(kind, types.Array):
        return context.unpack_value(builder, kind, values.data)
    extents = [builder.load(cgutils.gep(builder, shape.data, axis)) for axis in range(kind.ndim)]
    return _c_array(context, builder, kind, values.data, extents, values.meminfo)


@intrinsic(_shaped_type, _emit_shaped)
def shaped(x: Operand, ndim: int) -> Any:
    """A new operand as an array, or for no axes a number. Axes after the first `ndim` must have length 1."""
    return x.values.reshape(x.shape[:ndim])[()]


def _emit_view(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    extents = zip(cgutils.unpack_tuple(builder, args[2]), signature.args[2])
    shape = [context.cast(builder, *extent, types.intp) for extent in extents]
    return _c_array(context, builder, signature.return_type, array.data, shape, array.meminfo)


@intrinsic(lambda array, like, shape: types.Array(element_of(like), len(shape), "C"), _emit_view)
def view(array: np.ndarray, like: Any, shape: tuple[int, ...]) -> np.ndarray:
    """The memory of `array` in the dtype of `like` and in C order. Nothing is checked."""
    return np.ndarray(shape, getattr(like, "dtype", like), array)


def _emit_copy_element(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    target, source = (
        cgutils.pointer_add(builder, context.make_array(kind)(context, builder, array).data, offset)
        for kind, array, offset in zip(signature.args[::2], args[::2], args[1::2])
    )
    to, of = signature.args[0].dtype, signature.args[2].dtype
    element = context.cast(builder, context.unpack_value(builder, of, source, align=1), of, to)
    context.pack_value(builder, to, element, target, align=1)
    return context.get_dummy_value()


@intrinsic(lambda *kinds: types.none, _emit_copy_element)
def copy_element(target: np.ndarray, to: int, source: np.ndarray, at: int) -> None:
    """Copy and cast one element. The offsets are in bytes, and need not be aligned."""
    target[to // target.itemsize] = source[at // source.itemsize]


def _counted(context: Any, builder: Any, signature: Any, value: Any) -> Any:
    if context.enable_nrt:
        context.nrt.incref(builder, signature.return_type, value)
    return value


@intrinsic(
    lambda items, index: items[index.literal_value],
    lambda context, builder, signature, args: _counted(
        context, builder, signature, builder.extract_value(args[0], signature.args[1].literal_value)
    ),
)
def item(items: tuple[Any, ...], index: int) -> Any:
    return items[index]


def _emit_each_values(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    values = [builder.extract_value(x, 0) for x in cgutils.unpack_tuple(builder, args[0])]
    return _counted(context, builder, signature, context.make_tuple(builder, signature.return_type, values))


@intrinsic(lambda operands: types.UniTuple(operands[0][0], len(operands)), _emit_each_values)
def each_values(operands: tuple[Operand, ...]) -> tuple[np.ndarray, ...]:
    return tuple(x.values for x in operands)


@intrinsic(
    lambda work, result: result,
    lambda context, builder, signature, args: _counted(context, builder, signature, args[1]),
)
def after(work: Any, result: Any) -> Any:
    """`result`, once the calls that fill it have been made."""
    return result
