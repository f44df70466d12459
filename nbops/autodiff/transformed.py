"""What `grad` and the other transformations return: a function that pickles if the user's does."""

import functools
import inspect
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any


class Transformed:
    """The function `call`, which is `transformation(f, *options)`, under the name and docstring of `f`."""

    # Python calls what a slot of this name holds, so no frame of ours comes between.
    __slots__ = ("__call__", "__dict__", "__weakref__", "_options", "_transformation")
    __call__: Callable[..., Any]
    __wrapped__: Callable[..., Any]

    def __init__(
        self,
        call: Callable[..., Any],
        transformation: Callable[..., Any],
        f: Callable[..., Any],
        *options: Any,
    ) -> None:
        self.__call__, self._transformation, self._options = call, transformation, options
        self.__name__ = self.__qualname__ = transformation.__name__  # for an `f` that has no name
        functools.update_wrapper(self, f, updated=())

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.__wrapped__)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __set_name__(self, owner: type, name: str) -> None:
        """A bound method pickles as its `__name__`, which after `slope = grad(loss)` would mean `loss`."""
        if name != self.__name__:
            renamed = Transformed(self.__call__, self._transformation, self.__wrapped__, *self._options)
            renamed.__name__ = name
            setattr(owner, name, renamed)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return global_name(self) or (self._transformation, (self.__wrapped__, *self._options))

    def __copy__(self) -> "Transformed":
        return self

    def __deepcopy__(self, memo: object) -> "Transformed":
        return self

    def __repr__(self) -> str:
        return f"{self._transformation.__name__}({self.__wrapped__!r})"


def global_name(wrapper: Any) -> str | None:
    """The name to pickle a wrapper by, if as a decorator it has taken the name of the function that it wraps.

    A script's functions get none, since cloudpickle must send them by value to workers that never ran the
    script. Such a function is renamed to where it now is, so that `pickle` finds it too.
    """
    name = getattr(wrapper, "__qualname__", "")
    found: Any = sys.modules.get(wrapper.__module__)
    for part in name.split("."):
        found = getattr(found, part, None)
    if found is not wrapper:
        return None
    if wrapper.__module__ != "__main__":
        return name
    wrapper.__wrapped__.__qualname__ = f"{name}.__wrapped__"
    return None
