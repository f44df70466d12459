"""The loop around an elementwise function that is written in the SIMD vocabulary."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from nbops._backend import simd
from nbops._backend.compile import kernel
from nbops._backend.simd.lanes import coerce, intrinsic, width_of
from nbops._backend.simd.memory import emit_load, emit_store

Arrays = tuple[np.ndarray, ...]
#: `loop(start, stop, inputs, outputs)`: flat arrays of one dtype. An input of length 1 is a constant.
Loop = Callable[[int, int, Arrays, Arrays], None]
#: An `@inline` function from a vector of each input to one of the result, or to a tuple of them.
VectorFunction = Callable[..., simd.Value]


class Formula(NamedTuple):
    """Elementwise mathematics: the CPU's loop, and for other callers the `@inline` functions in it.

    `double` takes float64 vectors. For float32 data there may be a `single`, which takes float32 vectors,
    or a `rough`, which takes float64 ones and stops sooner. With `only_double`, no loop sees float32.
    """

    loop: Loop
    double: VectorFunction
    single: VectorFunction | None = None
    rough: VectorFunction | None = None
    single_loop: Loop | None = None
    only_double: bool = False

    def for_dtype(self, dtype: np.dtype) -> tuple[Callable[..., Any], np.dtype]:
        """The function for results of this dtype, and the dtype of the vectors that it takes."""
        if dtype.itemsize == 4 and self.single:
            return self.single, dtype
        return self.rough if dtype.itemsize == 4 and self.rough else self.double, np.dtype(np.float64)

    def loop_for(self, dtype: np.dtype) -> Loop:
        return self.single_loop if self.single_loop and dtype.itemsize == 4 else self.loop


def lanewise(function: VectorFunction, registers: int = 2, double: bool = False) -> Formula:
    """The formula whose loop maps `function` over vectors.

    The vectors fill `registers` registers. With `double`, float32 data is widened to float64 in them.
    """

    @kernel
    def loop(start: int, stop: int, inputs: Arrays, outputs: Arrays) -> None:
        like = simd.registers(np.float64 if double else outputs[0], registers)
        for i in range(start, stop, simd.width(like)):
            store_results(outputs, i, function(*load_operands(inputs, i, like, stop - i)), stop - i)

    return Formula(loop, function, None if double else function)


def _is_whole(builder: Any, count: Any, kind: Any) -> Any:
    return builder.icmp_signed(">=", count, count.type(width_of(kind)))


def _emit_load_operands(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    (arrays, index, like, count), kind = args, signature.return_type.dtype
    operands = []
    for array, array_kind in zip(cgutils.unpack_tuple(builder, arrays), signature.args[0]):

        def load(as_kind: Any, at: Any, *count: Any, array: Any = array, array_kind: Any = array_kind) -> Any:
            kinds = as_kind(array_kind, types.intp, as_kind, *[types.intp] * len(count))
            return emit_load(context, builder, kinds, (array, at, like, *count))

        def repeated(at: Any, load: Any = load) -> Any:
            scalar = getattr(kind, "dtype", kind)
            return coerce(context, builder, load(scalar, at), scalar, kind)

        slot = cgutils.alloca_once(builder, like.type)
        size = context.make_array(array_kind)(context, builder, array).nitems
        with builder.if_else(builder.icmp_signed("==", size, size.type(1))) as (constant, varying):
            with constant:
                builder.store(repeated(index.type(0)), slot)
            with varying, builder.if_else(_is_whole(builder, count, kind), likely=True) as (whole, partial):
                with whole:
                    builder.store(load(kind, index), slot)
                with partial:
                    lanes = coerce(context, builder, count, types.intp, kind)
                    numbers = like.type([float(i) for i in range(kind.width)])
                    present = builder.fcmp_ordered("<", numbers, lanes)
                    builder.store(builder.select(present, load(kind, index, count), repeated(index)), slot)
        operands.append(builder.load(slot))
    return context.make_tuple(builder, signature.return_type, operands)


@intrinsic(lambda arrays, index, like, count: types.UniTuple(like, len(arrays)), _emit_load_operands)
def load_operands(arrays: Arrays, index: int, like: simd.Value, count: int) -> tuple[simd.Value, ...]:
    """A vector of floats from each input of a `Loop`.

    Lanes from `count` on repeat the first, so that a tail takes no branch that its data would not.
    """
    return tuple(array[0 if array.size == 1 else index] for array in arrays)


def _emit_store_results(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    (arrays, index, results, count), kinds = args, signature.args[2]
    if isinstance(kinds, types.BaseTuple):
        results = cgutils.unpack_tuple(builder, results)
    else:
        results, kinds = [results], [kinds]
    stores = list(zip(cgutils.unpack_tuple(builder, arrays), signature.args[0], results, kinds, strict=True))
    with builder.if_else(_is_whole(builder, count, kinds[0]), likely=True) as branches:
        for branch, counts in zip(branches, ([], [count])):
            with branch:
                for array, array_kind, result, kind in stores:
                    called = types.none(array_kind, types.intp, kind, *[types.intp] * len(counts))
                    emit_store(context, builder, called, (array, index, result, *counts))
    return context.get_dummy_value()


@intrinsic(lambda arrays, index, results, count: types.none, _emit_store_results)
def store_results(arrays: Arrays, index: int, results: Any, count: int) -> None:
    """Write at most `count` lanes of a vector, or of each in a tuple, to the outputs of a `Loop`."""
    for array, result in zip(arrays, results if isinstance(results, tuple) else (results,)):
        array[index] = result
