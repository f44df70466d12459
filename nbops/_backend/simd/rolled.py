"""A loop that LLVM leaves as it is written.

Around code that is already in vectors, unrolling only adds compile time, and a prologue that costs
more than a loop of a few turns. So does the division by which `range` counts its steps.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import lower_builtin, models, register_model

from nbops._backend.internals import struct_value
from nbops._backend.simd.lanes import intrinsic, is_for_gpu


class _Rolled(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("Rolled", types.intp)


@register_model(_Rolled)
class _RolledModel(models.StructModel):
    def __init__(self, manager: Any, kind: _Rolled) -> None:
        fields = [("next", types.EphemeralPointer(types.intp)), ("stop", types.intp), ("step", types.intp)]
        super().__init__(manager, kind, fields)


def _emit_barrier(builder: Any) -> None:
    """LLVM neither unrolls nor vectorises a loop that has inline assembly, even none at all."""
    nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
    builder.call(nothing, [], attrs=("nounwind",))


def _emit_stay_rolled(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    if not is_for_gpu(builder):
        _emit_barrier(builder)
    return context.get_dummy_value()


@intrinsic(lambda: types.none, _emit_stay_rolled)
def stay_rolled() -> None:
    """Keep the loop around this call as it is, on a CPU. It is for a formula, since a GPU has no `rolled`."""


def _emit_rolled(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    start, stop, *step = (context.cast(builder, *pair, types.intp) for pair in zip(args, signature.args))
    state = context.make_helper(builder, signature.return_type)
    state.next, state.stop = cgutils.alloca_once_value(builder, start), stop
    state.step = step[0] if step else stop.type(1)
    return struct_value(state)


@intrinsic(lambda start, stop, step=None: _Rolled(), _emit_rolled)
def rolled(start: int, stop: int, step: int = 1) -> Iterable[int]:
    """`range`, for a `for` loop with a positive step."""
    return range(start, stop, step)


@lower_builtin("getiter", _Rolled)
def _emit_iterator(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    return args[0]


@lower_builtin("iternext", _Rolled)
@iternext_impl(RefType.UNTRACKED)
def _emit_next(context: Any, builder: Any, signature: Any, args: Sequence[Any], result: Any) -> None:
    state = context.make_helper(builder, signature.args[0], args[0])
    index = builder.load(state.next)
    result.set_valid(builder.icmp_signed("<", index, state.stop))
    result.yield_(index)
    builder.store(builder.add(index, state.step, flags=["nsw"]), state.next)
    _emit_barrier(builder)
