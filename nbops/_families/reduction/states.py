"""Intrinsics for a state as a whole. Numba builds a tuple only from pieces whose number it knows."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from nbops._backend.simd import Value
from nbops._backend.simd.lanes import coerce, element_of, intrinsic, shuffle
from nbops._families.reduction.record import State


def _is_tuple(kind: Any) -> bool:
    return isinstance(kind, types.BaseTuple)


def _zipped(args: Sequence[Any], items: Sequence[Any]) -> list[tuple[Any, ...]]:
    """`items` has the items of each argument that is a tuple, and None for one that is repeated."""
    (count,) = {len(listed) for listed in items if listed is not None}
    return list(zip(*([arg] * count if listed is None else listed for arg, listed in zip(args, items))))


def _each_signature(context: Any, function: Any, *kinds: Any) -> list[Any]:
    calls = _zipped(kinds, [tuple(kind) if _is_tuple(kind) else None for kind in kinds])
    return [context.resolve_function_type(function, call, {}) for call in calls]


def each(function: Callable[..., Any], *args: Any) -> Any:
    """The tuple of `function`'s results for each item of the arguments that are tuples.

    So `each(simd.where, mask, a, b)` chooses between two states, and `each(simd.lane, state, 0)` is a lane's.
    """
    calls = _zipped(args, [arg if type(arg) is tuple else None for arg in args])
    return tuple([function(*call) for call in calls])


class _EachTemplate(AbstractTemplate):
    key = each

    def generic(self, kinds: Sequence[Any], keywords: dict[str, Any]) -> Any:
        calls = _each_signature(self.context, *kinds)
        return types.Tuple([call.return_type for call in calls])(*kinds) if all(calls) else None


infer_global(each, types.Function(_EachTemplate))


@lower_builtin(each, types.VarArg(types.Any))
def _emit_each(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    (function, *kinds), results = signature.args, []
    typed = list(zip(args[1:], kinds))
    items = [list(zip(cgutils.unpack_tuple(builder, x), of)) if _is_tuple(of) else None for x, of in typed]
    for call, given in zip(_each_signature(context.typing_context, *signature.args), _zipped(typed, items)):
        values = [context.cast(builder, *pair, kind) for pair, kind in zip(given, call.args)]
        results.append(context.get_function(function, call)(builder, values))
    return context.make_tuple(builder, signature.return_type, results)


def _emit_spaced(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    first, step = (context.cast(builder, *pair, types.intp) for pair in zip(args[:2], signature.args))
    indices = [builder.add(first, builder.mul(step, step.type(i))) for i in range(len(signature.return_type))]
    return context.make_tuple(builder, signature.return_type, indices)


def _spaced_type(first: Any, step: Any, count: Any) -> Any:
    length = len(count) if _is_tuple(count) else getattr(count, "literal_value", None)
    return length and types.UniTuple(types.intp, length)


@intrinsic(_spaced_type, _emit_spaced)
def spaced(first: int, step: int, count: Any) -> tuple[int, ...]:
    """Indices, as many as a constant `count` or as a tuple has items.

    So `each(simd.load, array, spaced(at, step, planes), like)` is a state.
    """
    return tuple(first + i * step for i in range(len(count) if isinstance(count, tuple) else count))


def _emit_as_tuple(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    return (
        args[0] if _is_tuple(signature.args[0]) else context.make_tuple(builder, signature.return_type, args)
    )


@intrinsic(lambda x: x if _is_tuple(x) else types.UniTuple(x, 1), _emit_as_tuple)
def as_tuple(results: Any) -> tuple[Value, ...]:
    return results if isinstance(results, tuple) else (results,)


def _emit_fold_lanes(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    (function, kind), state = signature.args, args[1]
    call = context.typing_context.resolve_function_type(function, (kind, kind), {})
    width = getattr(kind.dtype, "width", 1)
    for distance in (width >> level for level in range(1, width.bit_length())):
        lanes = [lane ^ distance for lane in range(width)]
        partners = [shuffle(builder, x, x, lanes) for x in cgutils.unpack_tuple(builder, state)]
        other = context.make_tuple(builder, kind, partners)
        state = context.get_function(function, call)(builder, (state, other))
    return state


@intrinsic(lambda merge, state: state, _emit_fold_lanes)
def fold_lanes(merge: Callable[[State, State], State], state: State) -> State:
    """In every lane, the state of all the lanes. They are merged pairwise, in a fixed order."""
    return state


def _emit_limits(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    kind, dtype = signature.return_type, element_of(signature.args[0])
    ends = (-math.inf, math.inf) if isinstance(dtype, types.Float) else (dtype.minval, dtype.maxval)
    values = [coerce(context, builder, context.get_constant(dtype, end), dtype, kind.dtype) for end in ends]
    return context.make_tuple(builder, kind, values)


@intrinsic(lambda like: types.UniTuple(types.unliteral(like), 2), _emit_limits)
def limits(like: Value) -> tuple[Value, Value]:
    """The least and the greatest value of the type of `like`, which are infinite for floats."""
    return (-math.inf, math.inf) if isinstance(like, float) else (np.iinfo(like).min, np.iinfo(like).max)
