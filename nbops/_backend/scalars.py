"""A formula on plain numbers, for a user's `@njit` function and for a CUDA thread.

It runs on vectors of one lane. Numba's own arithmetic would widen a float32 beside a constant, and a GPU
would fuse products into sums; this way a scalar gets the bits that an array's element gets.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from nbops._backend.compile import inline
from nbops._backend.lanewise import Formula
from nbops._backend.simd.lanes import INT32, Lanes, Value, coerce, element_of, intrinsic


def _emit_vectors(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    kind, numbers = signature.return_type, zip(cgutils.unpack_tuple(builder, args[0]), signature.args[0])
    return context.make_tuple(
        builder, kind, [coerce(context, builder, *pair, kind.dtype) for pair in numbers]
    )


@intrinsic(lambda numbers, like: types.UniTuple(Lanes(element_of(like), 1), len(numbers)), _emit_vectors)
def _vectors(numbers: tuple[float, ...], like: type) -> tuple[Value, ...]:
    return tuple(map(like, numbers))


def _emit_numbers(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    kind, source = signature.return_type, signature.args[0]
    results = (
        zip(cgutils.unpack_tuple(builder, args[0]), source) if _is_tuple(source) else [(args[0], source)]
    )
    numbers = [
        context.cast(builder, builder.extract_element(y, INT32(0)), of.dtype, kind.dtype) for y, of in results
    ]
    return context.make_tuple(builder, kind, numbers)


def _is_tuple(kind: Any) -> bool:
    return isinstance(kind, types.BaseTuple)


@intrinsic(lambda ys, like: types.UniTuple(element_of(like), len(ys) if _is_tuple(ys) else 1), _emit_numbers)
def _numbers(results: Value, like: type) -> tuple[float, ...]:
    return tuple(map(like, results if isinstance(results, tuple) else (results,)))


@functools.cache
def on_scalars(formula: Formula, dtype: type) -> Callable[[tuple[float, ...]], tuple[float, ...]]:
    """An `@inline` function from a tuple of real numbers to the tuple of results, in float32 or float64."""
    work: type = np.float64
    function = formula.double
    if dtype is np.float32:
        function = formula.single or formula.rough or function
        work = np.float32 if formula.single else np.float64

    @inline
    def scalar(numbers: tuple[float, ...]) -> tuple[float, ...]:
        # Through the result's dtype, to which an array call rounds a Python float too.
        return _numbers(function(*_vectors(_numbers(_vectors(numbers, dtype), dtype), work)), dtype)

    return scalar
