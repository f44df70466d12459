"""What `jit(f).compile` returns: a function for fixed shapes, which Python and `@njit` code can both call."""

import copy
import functools
import inspect
from typing import Any

import numpy as np

from nbops._compiler.arguments import is_run_time_value, key_of
from nbops._compiler.function import Dispatcher, native_program
from nbops._compiler.trace import Uncompilable
from nbops._core import as_array, on_first_use
from nbops.autodiff.tree import leaves, matching_leaves, paths, with_leaves

_numba_type = on_first_use("nbops._compiler.njit:numba_type")


class Compiled:
    """`native` is the variant that needs no Python, if there is one; and `result` is that for the example."""

    def __init__(self, jitted: Any, dispatcher: Dispatcher, example: tuple[Any, ...]) -> None:
        self._jitted, self._call, self.__name__ = jitted, dispatcher.call, jitted.__name__
        self.example = with_leaves(example, map(copy.copy, leaves(example)))
        try:
            self._key = key_of(example, {}, [])
        except Uncompilable as error:
            raise TypeError(f"{self.__name__} cannot be compiled for this example: {error}") from None
        self._names = _names(jitted, len(example))
        self.result = self._call(*example)
        natives = Dispatcher(dispatcher.f, native_program)
        self.native, self._failure = natives.trace(self._key, example, {}), natives.last_failure

    def __call__(self, *args: Any) -> Any:
        try:
            if key_of(args, {}, []) == self._key:
                return self._call(*args)
        except Uncompilable:
            pass
        if len(args) != len(self.example):
            raise TypeError(
                f"{self.__name__} was compiled for {len(self.example)} arguments, not {len(args)}"
            )
        return self._call(*map(self._like_example, args, self.example, self._names))

    def _like_example(self, given: Any, example: Any, name: str) -> Any:
        parts = matching_leaves(example, given, name)
        return with_leaves(example, map(self._like_leaf, parts, leaves(example), paths(example, name)))

    def _like_leaf(self, given: Any, example: Any, name: str) -> Any:
        if not is_run_time_value(example):
            return given
        x, like = as_array(given, name), np.asarray(example)
        if x.shape != like.shape:
            raise ValueError(f"{self.__name__} was compiled for {name} of shape {like.shape}, not {x.shape}")
        is_whole = x.dtype.kind in "iu" and like.dtype.kind == "f"
        if not (
            is_whole
            or (type(given) is float and like.dtype.kind == "f")
            or np.can_cast(x.dtype, like.dtype, "equiv")
        ):
            raise TypeError(f"{self.__name__} was compiled for {name} of dtype {like.dtype}, not {x.dtype}")
        x = x.astype(like.dtype, copy=False)
        return x if isinstance(example, np.ndarray) or type(x) is not np.ndarray else type(example)(x)

    def explain(self) -> str:
        """What `jit(f).explain` says for the example, and whether a call from `@njit` needs Python."""
        verdict = "needs no Python" if self.native else f"goes through Python: {self._failure}"
        return f"{self._jitted.explain(*self.example)}\nA call from @njit {verdict}."

    @functools.cached_property
    def _numba_type_(self) -> Any:
        return _numba_type(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._jitted.compile, self.example


def _names(f: Any, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(f).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    return [*names, *(f"argument {i}" for i in range(len(names), count))]
