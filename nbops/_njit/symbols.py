"""Stand-ins for the arguments of a call in `@njit`. A public function runs on them as on any array type."""

import contextlib
import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numba
import numpy as np
from numba import types
from numba.core.errors import NumbaError
from numba.core.typing import Context
from numba.core.typing.npydecl import parse_dtype
from numba.np.numpy_support import as_dtype

from nbops._core import ARRAY_TYPES, ArrayType, Op, untraced
from nbops._core.dispatch import SYMBOL
from nbops._njit.expressions import Argument, Call, Expression, entry, type_of
from nbops._njit.intrinsics import after, described, item, shaped
from nbops._njit.operands import compact

_SCALARS = (types.Number, types.Boolean, types.NPDatetime, types.NPTimedelta)


@dataclass(frozen=True, eq=False, repr=False)
class Symbol:
    """An array, a number or a flat tuple of the Numba type `kind`, which `source` gives at run time.

    `name` is for errors. A number that `is_weak` does not affect the dtype of a result, like Python's.
    """

    name: str
    source: Expression
    kind: Any
    context: Any = None
    on_gpu: bool = False
    is_weak: bool = False

    @property
    def ndim(self) -> int:
        return 1 if isinstance(self.kind, types.BaseTuple) else getattr(self.kind, "ndim", 0)

    @property
    def dtype(self) -> np.dtype:
        if isinstance(self.kind, types.BaseTuple):
            return np.result_type(*[x.dtype for x in self] or [np.dtype(np.int64)])
        return as_dtype(types.unliteral(getattr(self.kind, "dtype", self.kind)))

    @property
    def shape(self) -> tuple[Self, ...]:
        return tuple(map(self.derived, lengths_of(Call(described, self.source, self.dtype), self.ndim)))

    def operand(self, dtype: np.dtype | None = None, core_ndim: int | None = None) -> Call:
        """As a compact `Operand`. Axes before the last `core_ndim` may be left repeated."""
        dtype = self.dtype if dtype is None else dtype
        x = Call(described, self.source, dtype)
        if not isinstance(self.kind, types.Array):
            return x
        may_share = self.kind.aligned and dtype == self.dtype
        if may_share and self.kind.layout == "C":
            return x
        return Call(compact, x, dtype, may_share, 0 if core_ndim is None else self.ndim - core_ndim)

    def derived(self, source: Expression) -> Self:
        """The symbol for an expression, under this one's name."""
        self.context.refresh()  # the expression may use intrinsics that have just been declared
        return replace(self, source=source, kind=type_of(self.context, source), is_weak=False)

    def astype(self, dtype: np.dtype) -> Self:
        copy = Call(compact, Call(described, self.source, dtype), dtype, False, 0)
        return self.derived(Call(shaped, copy, self.ndim))

    def ravel(self) -> Self:
        """Only to be passed to an op: it does not keep its memory alive."""
        return self.derived(Call(item, self.operand(), 0))

    def after(self, work: Self) -> Self:
        """This value, once the calls that `work` stands for have been made."""
        return self.derived(Call(after, work.source, self.source))

    def item(self) -> Self:
        return replace(self, is_weak=True)

    def constant(self) -> Any:
        if not isinstance(self.kind, types.Literal):
            raise TypeError(
                f"{self.name} must be a constant, not a {self.kind} that is known only at run time"
            )
        return self.kind.literal_value

    def __bool__(self) -> bool:
        return bool(self.constant())

    def __index__(self) -> int:
        return self.constant().__index__()

    def __iter__(self) -> Iterator[Self]:
        if not isinstance(self.kind, types.BaseTuple):
            raise TypeError(f"the length of {self.name} is known only at run time")
        return (replace(self, source=Call(item, self.source, i), kind=x) for i, x in enumerate(self.kind))

    def __repr__(self) -> str:
        return str(types.unliteral(self.kind))

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Python's defaults would let a function take a wrong branch."""
        raise TypeError(f"it is not supported there, or not with {self.name} of type {self!r}")

    __array__ = __eq__ = __ne__ = _refuse
    __hash__ = object.__hash__


def lengths_of(operand: Call, ndim: int) -> tuple[Call, ...]:
    shape = Call(item, operand, 1)
    return tuple(Call(operator.getitem, shape, axis) for axis in range(ndim))


def _apply(op: Op, inputs: Sequence[Any], params: dict[str, Any]) -> Any:
    if op is untraced:
        return inputs[0]
    if op.njit is None:
        raise TypeError("it is not supported there")
    first, results = next(x for x in inputs if type(x) is Symbol), op.njit(*inputs, **params)
    return tuple(map(first.derived, results)) if type(results) is tuple else first.derived(results)


ARRAY_TYPES[Symbol] = ArrayType(_apply, SYMBOL)


@entry
def _from_sequence(x: Any) -> np.ndarray:
    return np.asarray(x)


def symbol(name: str, source: Expression, kind: Any, context: Any, on_gpu: bool) -> Any:
    """What a public function gets for an argument: None, a string or a dtype as itself, or else symbols."""
    if kind == types.none:
        return None
    if isinstance(kind, types.StringLiteral | types.UnicodeType):
        return Symbol(name, source, kind).constant()
    if isinstance(kind, types.Function) and kind.typing_key in (bool, int, float, complex):
        return np.dtype(kind.typing_key)
    if isinstance(kind, types.DTypeSpec):
        return as_dtype(parse_dtype(kind))
    if on_gpu and not isinstance(kind, _SCALARS):
        raise TypeError(f"in a CUDA kernel, {name} must be a scalar, not {kind}")
    is_tuple = isinstance(kind, types.BaseTuple)
    if isinstance(kind, (*_SCALARS, types.Array)) or (
        is_tuple and all(isinstance(x, _SCALARS) for x in kind)
    ):
        return Symbol(name, source, kind, context, on_gpu)
    if isinstance(kind, types.List | types.ListType) or (is_tuple and types.Array not in map(type, kind)):
        with contextlib.suppress(NumbaError):
            converter: Any = _from_sequence
            call = converter.typingctx.resolve_function_type(
                numba.typeof(converter), (types.unliteral(kind),), {}
            )
            return Symbol(name, Call(converter, source), call.return_type, context)
    if is_tuple:
        return tuple(symbol(name, Call(item, source, i), x, context, on_gpu) for i, x in enumerate(kind))
    raise TypeError(f"{name} must be an array, a number or a sequence of numbers, not {kind}")


def trace(function: Callable[..., Any], arguments: Sequence[Argument], context: Any) -> Expression:
    """The expression for a call of a public function."""
    on_gpu = not isinstance(context, Context)
    given: Any = {x.name: symbol(x.name, x, x.kind, context, on_gpu) for x in arguments}
    bound = inspect.BoundArguments(inspect.signature(function), given)
    try:
        return _expression(function(*bound.args, **bound.kwargs))
    except AttributeError as error:
        if type(error.obj) is not Symbol:
            raise
        raise TypeError("it is not supported there, or not with these arguments") from None


def _expression(result: Any) -> Expression:
    if type(result) is Symbol:
        return result.source
    if not isinstance(result, tuple):
        raise TypeError("it is not supported there")
    items = tuple(map(_expression, result))
    return items if type(result) is tuple else Call(type(result), *items)
