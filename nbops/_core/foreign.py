"""The border at which a call on another library's arrays goes to that library's bridge.

A bridge takes a whole public call, not an op at a time. Checks and choices that depend on values then run
where the values are, also under `jit`, `torch.compile` and Dask's scheduler. A bridge is a module with

`run(call)`
    which gives the call's result in that library's arrays, and
`inspect(call)`
    which gives a result that holds no array, such as a shape, or raises for shapes that do not fit.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from nbops._core.dispatch import ARRAY_TYPES

Function = TypeVar("Function", bound=Callable[..., Any])

_NATIVE = frozenset((np.ndarray, np.float64, float, int, bool, str, type(None)))
# A longer sequence is data, whose elements are not worth a look each: its ends stand for it.
_LONGEST_SEARCHED = 8


class Call(NamedTuple):
    """A call that has not been made. With its foreign arrays replaced, `function` does the work itself."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def make(self, convert: Callable[[Any], Any]) -> Any:
        """Make the call with `convert(x)` for each argument x, also in sequences and in recipes."""

        def converted(x: Any) -> Any:
            if type(x) in (tuple, list) and any(map(library_of, _inside(x))):
                return type(x)(map(converted, x))
            return x._recipe.make(convert) if is_deferred(x) else convert(x)

        return self.function(*map(converted, self.args), **{k: converted(x) for k, x in self.kwargs.items()})

    def leaves(self) -> list[Any]:
        """The arguments, with short sequences and recipes opened."""
        return list(_inside((*self.args, *self.kwargs.values()), whole=True))


class Deferrable:
    """An object that, if it is made from foreign arrays, keeps the call that makes it as its `_recipe`."""

    __slots__ = ()
    _recipe: Call | None = None


def is_deferred(x: Any) -> bool:
    return isinstance(x, Deferrable) and x._recipe is not None


def _inside(items: Any, whole: bool = False) -> Iterator[Any]:
    for x in items if whole or len(items) <= _LONGEST_SEARCHED else (items[0], items[-1]):
        if type(x) in (tuple, list):
            yield from _inside(x)
        elif is_deferred(x):
            yield from x._recipe.leaves()
        else:
            yield x


def is_on_gpu(x: Any) -> bool:
    """Whether `x` is some library's CUDA array. Those of Numba's simulator have only the second mark."""
    return hasattr(x, "__cuda_ndarray__") or hasattr(x, "__cuda_array_interface__")


def library_of(x: Any) -> str | None:
    """The name of the bridge that `x` needs."""
    if type(x) in _NATIVE or type(x) in ARRAY_TYPES:
        return None
    return _library_of_type(type(x)) or ("gpu" if is_on_gpu(x) else None)


@functools.cache
def _library_of_type(kind: type) -> str | None:
    for base in kind.__mro__:
        package = base.__module__.partition(".")[0]
        if (package, base.__name__) in (("torch", "Tensor"), ("dask", "Array")):
            return package
        if package in ("jax", "jaxlib") and base.__name__ in ("ArrayImpl", "Tracer"):
            return "jax"
    return None


def load_bridge(library: str) -> Any:
    """The one place where a lower layer imports higher ones."""
    from nbops import _gpu

    return _gpu


def bridge_for(call: Call) -> Any:
    """The bridge that takes this call, or None if it has no foreign array."""
    libraries = {library_of(x) for x in call.leaves()} - {None}
    if not libraries:
        return None
    return load_bridge("gpu") if any(map(is_on_gpu, call.leaves())) else None


def all_native(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """A quick test that most calls pass."""
    for x in (*args, *kwargs.values()) if kwargs else args:
        if type(x) not in _NATIVE and getattr(x, "_recipe", x) is not None:
            return False
    return True


def portable(function: Function) -> Function:
    """Let a public function take torch, JAX, Dask and GPU arrays."""

    @functools.wraps(function)
    def entry(*args: Any, **kwargs: Any) -> Any:
        if all_native(args, kwargs) or (bridge := bridge_for(call := Call(entry, args, kwargs))) is None:
            return function(*args, **kwargs)
        return bridge.run(call)

    return cast(Function, entry)
