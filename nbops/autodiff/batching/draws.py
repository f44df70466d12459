"""Notices that a mapped function has drawn random numbers for itself, which all its members would share.

NumPy has no hook for a draw. But a draw changes its generator's state, and a function gets at its
generators through its arguments, its closure and the global names in its code.
"""

import gc
import itertools
import random
import sys
import threading
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_SOURCES = (np.random.BitGenerator, np.random.RandomState, random.Random)
_DATA = frozenset((np.ndarray, np.float64, np.ufunc, float, int, bool, str, type(None), random.SystemRandom))
# Their functions are handed what they draw from, and their code is too large to search.
_LIBRARIES = sys.stdlib_module_names | {"nbops", "numba", "numpy", "pandas", "scipy"}
# The search takes the nearest objects first. These bounds keep it short beside any amount of data.
_MOST_OBJECTS, _MOST_ITEMS = 2000, 256


class Draws:
    """The random generators within reach of some objects, and the states that they have now."""

    def __init__(self, *roots: object) -> None:
        self._states = [(source, _state(source)) for source in _sources(roots)]

    def have_happened(self) -> bool:
        return not all(_are_equal(_state(source), state) for source, state in self._states)

    def undo(self) -> None:
        """Not in a worker thread: its fellows may share the generator, and would get their draws twice."""
        if threading.current_thread() is threading.main_thread():
            for source, state in self._states:
                if isinstance(source, np.random.BitGenerator):
                    source.state = state
                else:
                    (source.setstate if isinstance(source, random.Random) else source.set_state)(state)


def _state(source: Any) -> Any:
    if isinstance(source, np.random.BitGenerator):
        return dict(source.state, spawned=getattr(source.seed_seq, "n_children_spawned", 0))
    return source.getstate() if isinstance(source, random.Random) else source.get_state(legacy=False)


def _are_equal(x: Any, y: Any) -> bool:
    if isinstance(x, dict):
        return all(map(_are_equal, x.values(), y.values()))
    return np.array_equal(x, y) if isinstance(x, np.ndarray) else x == y


def _sources(roots: Iterable[object]) -> Iterator[Any]:
    queue: list[object] = [roots]
    seen = set()
    for x in itertools.islice(queue, _MOST_OBJECTS):
        if issubclass(type(x), _SOURCES):
            yield x
            continue
        for child in _children(x):
            if type(child) not in _DATA and id(child) not in seen:
                seen.add(id(child))
                queue.append(child)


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
    return () if issubclass(kind, ModuleType) else gc.get_referents(x)[:_MOST_ITEMS]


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
            elif not any(vars(x) is known for known in namespaces):
                namespaces.append(vars(x))
