"""The objects that a function can get at: by its closure, its defaults and the global names in its code."""

import gc
import itertools
import operator
import random
import sys
import zlib
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_DATA = frozenset((np.ndarray, np.float64, np.ufunc, float, int, bool, str, type(None)))
# Their functions are handed what they change, and their code is too large to search.
_LIBRARIES = sys.stdlib_module_names | {"nbops", "numba", "numpy", "pandas", "scipy"}
# The search takes the nearest objects first. These bounds keep it short beside any amount of data.
_MOST_OBJECTS, _MOST_ITEMS = 2000, 256


def within_reach(roots: Iterable[object]) -> list[Any]:
    """In an order that stays the same while they do. What has parts of its own is listed once."""
    found, queue, seen = [], list(roots), set()
    for x in itertools.islice(queue, _MOST_OBJECTS):
        for child in _children(x):
            if type(child) in _DATA:
                found.append(child)
            elif id(child) not in seen:
                seen.add(id(child))
                queue.append(child)
    return queue + found


class Surroundings:
    """Its `signature` changes with what a function can get at."""

    def __init__(self, f: object) -> None:
        found = within_reach([f])
        containers = [x.values() if type(x) is dict else x for x in found if type(x) in (dict, list, set)]
        # They are kept, so that no new object takes the identity of one of them.
        self._objects = [*found, *itertools.chain.from_iterable(containers)]
        self.signature = list(map(id, self._objects)), list(map(_inner_state, found))


def _inner_state(x: Any) -> object:
    if type(x) is np.ndarray and x.flags.writeable and not x.dtype.hasobject:
        return zlib.crc32(x.ravel("K").view(np.uint8).data)
    is_iterator = _package(type(x)) in ("builtins", "itertools") and hasattr(type(x), "__next__")
    return is_iterator and (operator.length_hint(x), repr(x))


def _children(x: Any) -> Iterable[object]:
    kind = type(x)
    if kind is FunctionType:
        named = () if _package(x) in _LIBRARIES else _named_in(x.__globals__, set(_names(x.__code__)))
        return (x.__closure__, x.__defaults__, x.__kwdefaults__, *named)
    if issubclass(kind, dict | list | tuple | set):
        return itertools.islice(x.values() if issubclass(kind, dict) else x, _MOST_ITEMS)
    if issubclass(kind, type):
        return () if _package(x) in _LIBRARIES else (*vars(x).values(), *x.__bases__)
    if _package(kind) == "nbops":
        return (getattr(x, "__wrapped__", None),)
    # To read a column of a frame changes its inner lists.
    is_closed = issubclass(kind, ModuleType) or _package(kind) in ("pandas", "xarray")
    return () if is_closed else gc.get_referents(x)[:_MOST_ITEMS]


def _package(x: Any) -> str:
    return str(getattr(x, "__module__", "")).partition(".")[0]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _names(constant)


def _named_in(namespace: dict[str, Any], names: set[str]) -> Iterator[object]:
    """The values of these names, also as attributes of modules: for `np.random.normal`, that method."""
    # The function may import these for itself, or get them from a module's `__getattr__`.
    namespaces = [namespace, vars(np.random), vars(random)] if "random" in names else [namespace]
    for space in namespaces:
        for x in map(space.get, names):
            if type(x) is not ModuleType:
                yield x
            elif x.__name__.partition(".")[0] != "nbops" and all(vars(x) is not y for y in namespaces):
                namespaces.append(vars(x))
