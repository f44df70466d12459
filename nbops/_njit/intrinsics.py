"""Intrinsics between Numba's arrays, whose rank and layout are part of their type, and `Operand`s."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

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
    """Field by field, since Numba's `populate_array` goes through memory and is slow to compile."""
    element, size = context.get_data_type(kind.dtype), cgutils.intp_t(1)
    itemsize, strides = cgutils.intp_t(context.get_abi_sizeof(element)), list[Any]()
    for extent in reversed(shape):
        strides, size = [builder.mul(size, itemsize), *strides], builder.mul(size, extent)
    model = context.data_model_manager[kind]
    array = model.get_value_type()(None)
    fields = {"nitems": size, "itemsize": itemsize, "data": builder.bitcast(data, element.as_pointer())}
    fields |= {"shape": cgutils.pack_array(builder, shape), "strides": cgutils.pack_array(builder, strides)}
    for name, value in (fields if owner is None else fields | {"meminfo": owner}).items():
        array = model.set(builder, array, value, name)
    if owner is not None:
        context.nrt.incref(builder, kind, array)
    return array


def _fields(context: Any, builder: Any, kind: Any, array: Any, *names: str) -> list[Any]:
    return [context.data_model_manager[kind].get(builder, array, name) for name in names]


def _on_stack(context: Any, builder: Any, kind: Any, items: Sequence[Any]) -> Any:
    data = cgutils.alloca_once(builder, context.get_data_type(kind.dtype), size=max(len(items), 1))
    for i, item in enumerate(items):
        context.pack_value(builder, kind.dtype, item, cgutils.gep(builder, data, i))
    return _c_array(context, builder, kind, data, [cgutils.intp_t(len(items))])


def _cast_items(context: Any, builder: Any, kind: Any, items: Any, to: Any) -> list[Any]:
    return [context.cast(builder, *x, to) for x in zip(cgutils.unpack_tuple(builder, items, len(kind)), kind)]


def _emit_integers(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    items = _cast_items(context, builder, signature.args[0], args[0], types.intp)
    return _on_stack(context, builder, _INTEGERS, items)


@intrinsic(lambda items: _INTEGERS, _emit_integers)
def integers(items: tuple[int, ...]) -> np.ndarray:
    """A tuple as an array on the caller's stack."""
    return np.array(items, np.intp)


def _operand_type(x: Any, dtype: Any) -> Any:
    values = types.Array(x.dtype if isinstance(x, types.Array) else dtype.dtype, 1, "C")
    return types.BaseTuple.from_types((values, _INTEGERS, _INTEGERS), Operand)


def _emit_described(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    source, flat = signature.args[0], signature.return_type[0]
    if isinstance(source, types.Array):
        data, size, *axes = _fields(context, builder, source, args[0], "data", "nitems", "shape", "strides")
        values = _c_array(context, builder, flat, data, [size])
        axes = [cgutils.unpack_tuple(builder, field, source.ndim) for field in axes]
    elif isinstance(source, types.BaseTuple):
        values = _on_stack(context, builder, flat, _cast_items(context, builder, source, args[0], flat.dtype))
        axes = [[x] for x in _fields(context, builder, flat, values, "nitems", "itemsize")]
    else:
        values = _on_stack(context, builder, flat, [context.cast(builder, args[0], source, flat.dtype)])
        axes = [[], []]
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
    data, owner = _fields(context, builder, signature.args[0], args[0], "data", "meminfo")
    shape = _cast_items(context, builder, signature.args[2], args[2], types.intp)
    return _c_array(context, builder, signature.return_type, data, shape, owner)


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
