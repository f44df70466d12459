"""Exceptions out of a user's parallel loop: `prange`, and `vectorize` or `guvectorize` for that target.

Numba's launcher hands each thread a worker, which is a ufunc's loop `(args, dimensions, steps, data)`. A
worker whose body fails raises on its own thread, whose state is then thrown away, and leaves its other rows
unwritten. Numba passes null for `data`. For a loop that calls nbops, we pass a `_FAILURE` on the caller's
stack: workers write to it instead of raising, and the caller raises it once they have all ended.
"""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.callconv import errcode_t, excinfo_ptr_t

from nbops._backend.internals import call_status, wrap_parallel_loops
from nbops._backend.stamp import is_stamped

#: A return code, which is 0 until a worker fails; the exception; and where that worker's rows begin.
_FAILURE = ir.LiteralStructType([errcode_t, excinfo_ptr_t, cgutils.voidptr_t])
_WORKERS = ("__ufunc__.", "__gufunc__.")
_LAUNCHER = ".nbops.launcher"


@functools.cache
def keep_exceptions() -> None:
    """Call it before a function that calls nbops can be linked into a loop."""
    wrap_parallel_loops(_raise_or_record, _build_launcher, _call_launcher)


def _may_call_us(library: Any, signature: Any) -> bool:
    """What a first-class function calls is not known until it runs. A container's name has its items'."""
    return is_stamped(library) or "FunctionType[" in str(signature)


def _raise_or_record(
    raise_error: Callable[..., None], call_conv: Any, builder: Any, python: Any, status: Any
) -> None:
    if not builder.function.name.startswith(_WORKERS):
        raise_error(call_conv, builder, python, status)
        return
    args, _, _, data = builder.function.args
    with builder.if_else(cgutils.is_null(builder, data)) as (is_numbas, is_ours):
        with is_numbas:
            raise_error(call_conv, builder, python, status)
        with is_ours:
            # A worker holds the GIL here. The earliest rows win, so the exception is that of a serial loop.
            failure, rows = builder.bitcast(data, _FAILURE.as_pointer()), builder.load(args)
            code, _, earliest = cgutils.unpack_tuple(builder, builder.load(failure), 3)
            is_earlier = builder.icmp_unsigned("<", rows, earliest)
            with builder.if_then(builder.or_(cgutils.is_null(builder, code), is_earlier)):
                fields = status.code, status.excinfoptr, rows
                builder.store(cgutils.make_anonymous_struct(builder, fields), failure)


def _new_failure(builder: Any) -> tuple[Any, Any]:
    """An empty one, and its address as `data`."""
    failure = cgutils.alloca_once(builder, _FAILURE, zfill=True)
    return failure, builder.bitcast(failure, cgutils.voidptr_t)


def _status(context: Any, builder: Any, failure: Any) -> Any:
    code, exception, _ = cgutils.unpack_tuple(builder, builder.load(failure), 3)
    return call_status(context.call_conv, builder, code, exception)


def _build_launcher(
    build: Callable[..., Any], body: Any, context: Any, worker: Any, signature: Any, *others: Any
) -> Any:
    """A launcher around Numba's. NumPy calls it with no `data`, and then it raises the failure itself."""
    numbas = build(body, context, worker, signature, *others)
    if not _may_call_us(body, signature):
        return numbas
    library = context.codegen().create_library(_LAUNCHER)
    module = library.create_ir_module(_LAUNCHER)
    integers = cgutils.intp_t.as_pointer()
    kind = ir.FunctionType(
        ir.VoidType(), [cgutils.voidptr_t.as_pointer(), integers, integers, cgutils.voidptr_t]
    )
    launcher = ir.Function(module, kind, _LAUNCHER + numbas.name)
    builder, (*args, data) = ir.IRBuilder(launcher.append_basic_block()), launcher.args
    failure, own = _new_failure(builder)
    data = builder.select(cgutils.is_null(builder, data), own, data)
    builder.call(ir.Function(module, kind, numbas.name), [*args, data])
    status = _status(context, builder, failure)
    with cgutils.if_unlikely(builder, status.is_error):
        python = context.get_python_api(builder)
        gil = python.gil_ensure()
        context.call_conv.raise_error(builder, python, status)
        python.gil_release(gil)
    builder.ret_void()
    library.add_ir_module(module)
    library.add_linking_library(numbas.library)
    return numbas._replace(library=library, name=launcher.name)


def _call_launcher(call: Callable[..., None], lowerer: Any, body: Any, *others: Any) -> None:
    """A `prange` fails as a call would, so that compiled code can catch the exception."""
    if not _may_call_us(body.library, body.signature):
        call(lowerer, body, *others)
        return
    builder = lowerer.builder
    failure, data = _new_failure(builder)
    call(lowerer, body, *others)
    *_, launch = (
        instruction
        for instruction in builder.block.instructions
        if isinstance(instruction, ir.CallInstr) and instruction.callee.name.startswith(_LAUNCHER)
    )
    launch.replace_usage(launch.args[-1], data)
    status = _status(lowerer.context, builder, failure)
    with cgutils.if_unlikely(builder, status.is_error):
        lowerer.context.call_conv.return_status_propagate(builder, status)
