"""How a call of a public function becomes machine code.

A translator gets the `Argument`s of a call, and returns an expression: `Call`s of kernels and intrinsics, on
arguments, constants and tuples. The expression is written straight into the user's function. The body of
an `@overload` would be compiled again for each rank and layout and in each process, along with every loop
that it calls; the kernels here know only dtypes, and come from the disk cache.
"""

import functools
import inspect
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numba
from numba import types
from numba.core import cgutils, typing
from numba.core.dispatcher import Dispatcher
from numba.core.errors import TypingError
from numba.core.typing.templates import (
    AbstractTemplate,
    AttributeTemplate,
    infer,
    infer_getattr,
    infer_global,
)
from numba.extending import lower_builtin

from nbops._backend.compile import Function, kernel
from nbops._backend.internals import enable_allocation, screen_cached_code, struct_value
from nbops._backend.stamp import holds_our_code, is_current, stamp

#: An `Argument`, a `Call`, a constant, or a tuple of expressions.
Expression = Any


@dataclass(frozen=True, eq=False)
class Argument:
    """What the user passed for a parameter, known by its Numba type."""

    name: str
    kind: Any
    on_gpu: bool = False


class Call:
    """Arguments are evaluated in order, and each `Call` once however often it is used."""

    def __init__(self, function: Callable[..., Any], *args: Expression) -> None:
        self.function, self.args = function, args


def entry(function: Function) -> Function:
    """A kernel for a `Call`. It only borrows its arrays, so a result that the user gets must be a new one."""
    compiled: Any = kernel(function)
    if isinstance(compiled, Dispatcher):
        # Options that are not set are inherited from the caller, and handed on to the loops.
        compiled.targetoptions.update(fastmath=False, forceinline=False, no_cpython_wrapper=True)
        enable_allocation(compiled)
    return compiled


def declare(function: Callable[..., Any], translator: str, *first: Any) -> None:
    """Compile calls of `function` by the translator "module:name", which gets `first` and the arguments."""

    def translate(context: Any, kinds: dict[str, Any]) -> tuple[list[Argument], Expression]:
        _prepare_for_parallel_loops()
        on_gpu = not isinstance(context, typing.Context)
        arguments = [Argument(name, kind, on_gpu) for name, kind in kinds.items()]
        given = {x.name: x for x in arguments if x.kind != types.none}
        translation = functools.partial(pkgutil.resolve_name(translator), *first)
        try:
            inspect.signature(translation).bind(**given)
            expression = translation(**given)
        except TypeError as error:
            raise TypingError(f"{function.__name__} in compiled code: {error}") from None
        context.refresh()  # the translator may have declared intrinsics and functions
        return arguments, expression

    class Template(AbstractTemplate):
        key = function
        prefer_literal = True

        def generic(self, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
            try:
                kinds = inspect.signature(function).bind(*args, **keywords).arguments
            except TypeError as error:
                raise TypingError(f"{function.__name__}: {error}") from None
            result = _type_of(self.context, translate(self.context, kinds)[1])
            names = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in kinds]
            return typing.signature(result, *kinds.values()).replace(pysig=inspect.Signature(names))

    def emit(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        kinds = dict(zip(signature.pysig.parameters, signature.args))
        arguments, expression = translate(context.typing_context, kinds)
        stamp(context, builder.module)
        return _Writer(context, builder, dict(zip(arguments, args))).result(expression)

    infer_global(function, types.Function(Template))
    lower_builtin(function, types.VarArg(types.Any))(emit)


def lend_numpys_names(front: ModuleType) -> None:
    """Where Numba does not know a function of `nbops.numpy`, it compiles NumPy's of that name."""
    library = pkgutil.resolve_name(front.__name__.removeprefix("nbops."))

    @infer_getattr
    class Template(AttributeTemplate):
        key = types.Module(front)

        def generic_resolve(self, module: Any, name: str) -> Any:
            resolve = self.context.resolve_module_constants
            return resolve(module, name) or resolve(types.Module(library), name)


@infer
class _CacheScreen(AbstractTemplate):
    """It types nothing. Each target makes one before it first reads a cache, whenever it was imported."""

    key = "nbops.cache_screen"

    def __init__(self, context: Any) -> None:
        super().__init__(context)
        screen_cached_code(_may_load)


def _may_load(cached: bytes) -> bool:
    if not holds_our_code(cached):
        return True
    _prepare_for_parallel_loops()
    return is_current(cached)


def _prepare_for_parallel_loops() -> None:
    """Only in a program whose compiled code calls nbops."""
    from nbops.interop._numba.parallel import keep_exceptions

    keep_exceptions()


def _type_of(context: Any, x: Expression) -> Any:
    if isinstance(x, Argument):
        return x.kind
    if isinstance(x, Call):
        return _signature(context, x).return_type
    if isinstance(x, tuple):
        return types.Tuple([_type_of(context, item) for item in x])
    return types.maybe_literal(x) or numba.typeof(x)


def _signature(context: Any, call: Call) -> Any:
    kinds = tuple(_type_of(context, x) for x in call.args)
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


class _Writer:
    """The IR of one expression. What its calls return is kept alive to the end, and then released."""

    def __init__(self, context: Any, builder: Any, values: dict[Any, Any]) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.owned: list[tuple[Any, Any]] = []
        self.end = builder.append_basic_block("nbops.end")

    def result(self, expression: Expression) -> Any:
        kind = _type_of(self.context.typing_context, expression)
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
        kind = _type_of(self.context.typing_context, x)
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
        signature = _signature(typer, call)
        args = [
            context.cast(builder, self._value(x), _type_of(typer, x), kind)
            for x, kind in zip(call.args, signature.args)
        ]
        if not isinstance(call.function, Dispatcher):
            return context.get_function(typer.resolve_value_type(call.function), signature)(builder, args)
        compiled = call.function.overloads[signature.args]
        context.add_linking_libs([compiled.library])
        args = list(map(self._borrowed, signature.args, args))
        status, value = context.call_internal_no_propagate(builder, compiled.fndesc, signature, args)
        with cgutils.if_unlikely(builder, status.is_error):
            self._release()
            # Inside a user's `try` this does not return, and the calls that follow must not run.
            context.call_conv.return_status_propagate(builder, status)
            builder.branch(self.end)
        return value

    def _borrowed(self, kind: Any, value: Any) -> Any:
        """With no owner to count references on: threads would contend for it, and an exception leak it."""
        if isinstance(kind, types.Array):
            array = self.context.make_array(kind)(self.context, self.builder, value)
            array.meminfo = array.meminfo.type(None)
            return struct_value(array)
        if isinstance(kind, types.BaseTuple):
            items = map(self._borrowed, kind, cgutils.unpack_tuple(self.builder, value, len(kind)))
            return self.context.make_tuple(self.builder, kind, list(items))
        return value
