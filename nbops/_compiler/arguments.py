"""A call's arguments, as the arrays that a program takes and a key that selects the program."""

import enum
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from nbops._compiler.trace import Uncompilable
from nbops._core import CONTAINERS, kernel_input

# Their value cannot change, or they are code. Any other object might have changed since it was traced.
_IMMUTABLE = (
    int,
    str,
    bytes,
    complex,
    range,
    frozenset,
    type(None),
    type(...),
    np.number,
    np.bool_,
    np.datetime64,
    np.dtype,
    enum.Enum,
)
_CODE = (type, FunctionType, BuiltinFunctionType, ModuleType, np.ufunc)


def key_of(args: tuple[Any, ...], kwargs: dict[str, Any], arrays: list[np.ndarray]) -> Any:
    """The key of a call, whose run-time values are added to `arrays`."""
    if len(args) == 1 and not kwargs:
        return flatten(args[0], arrays)
    return None, flatten(args, arrays), flatten(kwargs, arrays) if kwargs else None


def flatten(tree: Any, arrays: list[np.ndarray]) -> Any:
    kind = type(tree)
    if kind is np.ndarray and not (dtype := tree.dtype).hasobject:
        if tree.flags.carray and dtype.isnative:
            arrays.append(tree)
            return tree.shape, dtype
        arrays.append(kernel_input(tree))
        # The layout decides whether a `reshape` is a view, in which a write shows.
        return (tree.shape, dtype) if tree.flags.c_contiguous else (tree.shape, dtype, tree.strides)
    if kind is tuple or kind is list or (isinstance(tree, tuple) and hasattr(kind, "_make")):
        return kind, *[flatten(x, arrays) for x in tree]
    if kind is float or issubclass(kind, np.floating):
        arrays.append(np.array(tree))
        return kind
    if kind is dict:
        return kind, *tree, *map(type, tree), *[flatten(x, arrays) for x in tree.values()]
    if kind is np.memmap:
        return flatten(np.asarray(tree), arrays)
    if kind in CONTAINERS and (structure := CONTAINERS[kind].structure) is not None:
        return kind, structure(tree), *[flatten(x, arrays) for x in CONTAINERS[kind].split(tree)]
    if issubclass(kind, (*_IMMUTABLE, *_CODE)):
        return kind, tree
    raise Uncompilable(f"an argument holds a {kind.__name__}; pass arrays, or let the function capture it")


def map_leaves(change: Any, tree: Any) -> Any:
    """A tree with `change(x)` for all that `flatten` does not look into."""
    kind = type(tree)
    if kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        return getattr(kind, "_make", kind)([map_leaves(change, x) for x in tree])
    if kind is dict:
        return {key: map_leaves(change, x) for key, x in tree.items()}
    if kind in CONTAINERS and CONTAINERS[kind].structure is not None:
        return CONTAINERS[kind].join(tree, [map_leaves(change, x) for x in CONTAINERS[kind].split(tree)])
    return change(tree)


def contents(tree: Any) -> list[Any]:
    """Each object in it, so that a change to a list or a dict shows."""
    parts = (
        [*tree, *tree.values()]
        if type(tree) is dict
        else tree
        if issubclass(type(tree), list | tuple)
        else ()
    )
    return [tree, *(x for part in parts for x in contents(part)), None]


def is_run_time_value(x: Any) -> bool:
    return type(x) in (np.ndarray, np.memmap, float) or issubclass(type(x), np.floating)


def is_immutable(x: Any) -> bool:
    return issubclass(type(x), (float, *_IMMUTABLE))
