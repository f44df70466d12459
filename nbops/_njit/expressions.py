"""Expressions: `Call`s of kernels and intrinsics, on arguments, constants and tuples.

An op's `njit` gives one, and it is written straight into the user's function. The body of an
`@overload` would be compiled again for each rank and layout and in each process, along with every loop
that it calls; the kernels here know only dtypes, and come from the disk cache.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.core.dispatcher import Dispatcher

from nbops._backend.compile import Function, kernel
from nbops._backend.internals import enable_allocation

#: An `Argument`, a `Call`, a constant, or a tuple of expressions.
Expression = Any


@dataclass(frozen=True, eq=False)
class Argument:
    """What the user passed for a parameter, known by its Numba type."""

    name: str
    kind: Any


class Call:
    """Arguments are evaluated in order, and each `Call` once however often it is used."""

    def __init__(self, function: Callable[..., Any], *args: Expression) -> None:
        self.function, self.args = function, args
        self.signature: Any = None


def entry(function: Function) -> Function:
    """A kernel for a `Call`. It only borrows its arrays, so a result that the user gets must be a new one."""
    compiled: Any = kernel(function)
    if isinstance(compiled, Dispatcher):
        # Options that are not set are inherited from the caller, and handed on to the loops.
        compiled.targetoptions.update(fastmath=False, forceinline=False, no_cpython_wrapper=True)
        enable_allocation(compiled)
    return compiled


def type_of(context: Any, x: Expression) -> Any:
    if isinstance(x, Argument):
        return x.kind
    if isinstance(x, Call):
        x.signature = x.signature or _resolved(context, x)  # an expression uses its parts again and again
        return x.signature.return_type
    if isinstance(x, tuple):
        return types.Tuple([type_of(context, item) for item in x])
    return types.maybe_literal(x) or numba.typeof(x)


def _resolved(context: Any, call: Call) -> Any:
    kinds = tuple(type_of(context, x) for x in call.args)
    if not isinstance(call.function, Dispatcher):
        return context.resolve_function_type(context.resolve_value_type(call.function), kinds, {})
    kinds = tuple(map(_general, kinds))
    call.function.compile(kinds)
    return call.function.overloads[kinds].signature


def _general(kind: Any) -> Any:
    """The type without its constants, each of which would be a compilation of its own."""
    if isinstance(kind, types.Tuple | types.UniTuple):
        return types.Tuple([_general(item) for item in kind])
    return types.unliteral(kind)


class Writer:
    """The IR of one expression. What its calls return is kept alive to the end, and then released."""

    def __init__(self, context: Any, builder: Any, values: dict[Any, Any]) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.owned: list[tuple[Any, Any]] = []
        self.end = builder.append_basic_block("nbops.end")

    def result(self, expression: Expression) -> Any:
        kind = type_of(self.context.typing_context, expression)
        slot = cgutils.alloca_once(self.builder, self.context.get_value_type(kind), zfill=True)
        value = self._value(expression)
        self.builder.store(value, slot)
        if self.context.enable_nrt:
            self.context.nrt.incref(self.builder, kind, value)
        self._release()
        self.builder.branch(self.end)
        self.builder.position_at_end(self.end)
        return self.builder.load(slot)

    def _release(self) -> None:
        for kind, value in self.owned if self.context.enable_nrt else ():
            self.context.nrt.decref(self.builder, kind, value)

    def _value(self, x: Expression) -> Any:
        kind = type_of(self.context.typing_context, x)
        if isinstance(x, tuple):
            return self.context.make_tuple(self.builder, kind, [self._value(item) for item in x])
        if not isinstance(x, Argument | Call):
            return self.context.get_constant_generic(self.builder, types.unliteral(kind), x)
        if x not in self.values:
            assert isinstance(x, Call)
            self.values[x] = self._call(x)
            self.owned.append((kind, self.values[x]))
        return self.values[x]

    def _call(self, call: Call) -> Any:
        context, builder, typer = self.context, self.builder, self.context.typing_context
        signature = call.signature
        args = [
            context.cast(builder, self._value(x), type_of(typer, x), kind)
            for x, kind in zip(call.args, signature.args)
        ]
        if not isinstance(call.function, Dispatcher):
            return context.get_function(typer.resolve_value_type(call.function), signature)(builder, args)
        compiled = call.function.overloads[signature.args]
        context.add_linking_libs([compiled.library])
        args = [without_owners(builder, *x) for x in zip(signature.args, args)]
        status, value = context.call_internal_no_propagate(builder, compiled.fndesc, signature, args)
        with cgutils.if_unlikely(builder, status.is_error):
            self._release()
            # Inside a user's `try` this does not return, and the calls that follow must not run.
            context.call_conv.return_status_propagate(builder, status)
            builder.branch(self.end)
        return value


def without_owners(builder: Any, kind: Any, value: Any) -> Any:
    """With no owner to count references on: threads would contend for it, and an exception leak it."""
    if isinstance(kind, types.Array):  # the owner is the first field
        return builder.insert_value(value, value.type.elements[0](None), 0)
    for i, part in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
        value = builder.insert_value(value, without_owners(builder, part, builder.extract_value(value, i)), i)
    return value
