"""The tables through which higher layers plug their array types and NumPy's names into the ops."""

from collections.abc import Callable, Hashable, Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias, TypeVar

from numpy.typing import NDArray

#: An ndarray, or what has its interface: a NumPy scalar, or an instance of a type in `ARRAY_TYPES`.
Array: TypeAlias = NDArray[Any]
#: An array, or a Python number, which does not widen a float32 beside it.
Numeric: TypeAlias = Array | float
Shape = tuple[int, ...]
Function = TypeVar("Function", bound=Callable[..., Any])


class GradientLostError(TypeError):
    """A traced array went where its gradient cannot follow."""


class ArrayType(NamedTuple):
    """`apply(op, inputs, params)` runs an op. Of the types in a call, that of greatest `nesting` is asked."""

    apply: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
    nesting: int


#: The nesting of a GPU's arrays, `vmap`'s, a dry run's placeholders, `@njit`'s symbols, Dask's and `jit`'s.
#: Traced and ragged arrays wrap other arrays, and have a greater one. So has a mapped one that is traced.
MAPPED_TRACED, DEVICE, MAPPED, PLACEHOLDER, SYMBOL, LAZY, STAGED = 1, 0, -1, -2, -3, -4, -5
#: The trace that `jit` is recording on this thread.
TRACING: ContextVar[Any] = ContextVar("tracing", default=None)
#: The innermost batch that `vmap` is running on this thread.
MAPPING: ContextVar[Any] = ContextVar("mapping", default=None)


class Container(NamedTuple):
    """`split(x)` gives the children of `x`; `join(x, children)` gives a copy of `x` with other children.

    `check_like(x, other, name)` raises unless the children of `other` mean what those of `x` do.
    `structure(x)` is a key for all but the children, by which `jit` selects a program.
    """

    split: Callable[[Any], Iterable[Any]]
    join: Callable[[Any, list[Any]], Any]
    check_like: Callable[[Any, Any, str], None]
    structure: Callable[[Any], Hashable] | None = None


ARRAY_TYPES: dict[type, ArrayType] = {}
#: What `grad` looks inside for arrays, beside tuples, lists and dicts.
CONTAINERS: dict[type, Container] = {}
#: For a NumPy function or ufunc, its differentiable equal.
NUMPY_RULES: dict[object, Callable[..., Any]] = {}
#: The same for ufuncs of `scipy.special`, by name, since importing it costs 0.2 s.
SCIPY_RULES: dict[str, Callable[..., Any]] = {}


def is_device_array(x: object) -> bool:
    """Whether `x` is a `DeviceArray`: plain data like an ndarray, though ops dispatch on it."""
    return type(x) in ARRAY_TYPES and ARRAY_TYPES[type(x)].nesting == DEVICE


def is_symbol(x: object) -> bool:
    """Whether `x` stands for an argument in `@njit`, whose values and lengths are known only at run time."""
    return type(x) in ARRAY_TYPES and ARRAY_TYPES[type(x)].nesting == SYMBOL


def is_staged(x: object) -> bool:
    """Whether `jit` records what is done to `x`. Its `__class__` is that of its value."""
    return type(x) in ARRAY_TYPES and ARRAY_TYPES[type(x)].nesting == STAGED


def is_mapped(x: object) -> bool:
    """Whether `x` stands for each member of a batch under `vmap`. Its `__class__` is that of one member."""
    return type(x) in ARRAY_TYPES and ARRAY_TYPES[type(x)].nesting in (MAPPED, MAPPED_TRACED)


def holds_staged(x: object) -> bool:
    """Whether `x` is staged or mapped, or nested lists and tuples with such an element."""
    if TRACING.get() is None and MAPPING.get() is None:
        return False
    return any(map(holds_staged, x)) if type(x) is list or type(x) is tuple else is_staged(x) or is_mapped(x)


def is_wrapper(x: object) -> bool:
    """Whether `x` is traced or ragged."""
    return type(x) in ARRAY_TYPES and ARRAY_TYPES[type(x)].nesting > DEVICE


def implements(*numpy_functions: Callable[..., object]) -> Callable[[Function], Function]:
    """Declare what these NumPy functions do when an argument is traced."""

    def register(rule: Function) -> Function:
        NUMPY_RULES.update(dict.fromkeys(numpy_functions, rule))
        return rule

    return register
