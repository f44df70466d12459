"""How Numba learns of a public function. A call of it runs it on symbols, whose ops give an expression."""

import functools
import inspect
import pkgutil
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from numba import types
from numba.core import typing
from numba.core.errors import TypingError
from numba.core.typing.templates import (
    AbstractTemplate,
    AttributeTemplate,
    infer,
    infer_getattr,
    infer_global,
)
from numba.extending import lower_builtin

from nbops._backend.internals import screen_cached_code
from nbops._backend.stamp import holds_our_code, is_current, stamp
from nbops._core import on_first_use
from nbops._njit.expressions import Argument, Expression, Writer, type_of

_trace = on_first_use("nbops._njit.symbols:trace")


@functools.cache
def _translated(
    function: Callable[..., Any], context: Any, *kinds: tuple[str, Any]
) -> tuple[list[Argument], Expression]:
    """Numba types a call several times, and then lowers it."""
    _prepare_for_parallel_loops()
    arguments = [Argument(*x) for x in kinds]
    try:
        expression = _trace(function, arguments, context)
    except (TypeError, ValueError) as error:
        raise TypingError(f"{function.__name__} in compiled code: {error}") from None
    context.refresh()  # an op may have declared intrinsics and functions
    return arguments, expression


def declare(function: Callable[..., Any]) -> None:
    """Let compiled code call `function`."""

    class Template(AbstractTemplate):
        key = function
        prefer_literal = True

        def generic(self, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
            try:
                kinds = inspect.signature(function).bind(*args, **keywords).arguments
            except TypeError as error:
                raise TypingError(f"{function.__name__}: {error}") from None
            result = type_of(self.context, _translated(function, self.context, *kinds.items())[1])
            names = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in kinds]
            return typing.signature(result, *kinds.values()).replace(pysig=inspect.Signature(names))

    def emit(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        kinds = zip(signature.pysig.parameters, signature.args)
        arguments, expression = _translated(function, context.typing_context, *kinds)
        stamp(context, builder.module)
        return Writer(context, builder, dict(zip(arguments, args))).result(expression)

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
