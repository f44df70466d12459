"""The base of operators and distributions, which lets them hold the arrays of other libraries."""

import functools
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

from nbops._core.foreign import Call, Deferrable, all_native, bridge_for, portable

#: Members whose result holds no array, and those whose result is an object of the same class.
_DESCRIBING = ("shape", "batch_shape", "dtype")
_DERIVING = ("T", "H", "broadcast_to")


class Holder(Deferrable):
    """Given foreign arrays, a constructor only keeps its call. Each method then crosses the bridge with
    that call, and makes the object on the other side. So a subclass is written for plain arrays alone."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, member in list(vars(cls).items()):
            if name in _SPECIAL:
                setattr(cls, name, _SPECIAL[name](member))
            elif not name.startswith("_") and not getattr(member, "__isabstractmethod__", False):
                setattr(cls, name, _crossing(name, member))


def _crossing(name: str, member: Any) -> Any:
    if isinstance(member, property):
        return _attribute(name, member)
    if isinstance(member, classmethod):
        return classmethod(_maker(member.__func__))
    if isinstance(member, FunctionType):
        return _maker(member) if name in _DERIVING else portable(member)
    return member


def _deferred(holder: Any, call: Call, bridge: Any) -> Any:
    holder._recipe = call
    # Errors belong to the line that makes the object.
    bridge.inspect(Call(operator.attrgetter("batch_shape"), (holder,), {}))
    return holder


def _constructor(initialise: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(initialise)
    def entry(self: Any, *args: Any, **kwargs: Any) -> None:
        if all_native(args, kwargs) or (bridge := bridge_for(call := Call(type(self), args, kwargs))) is None:
            initialise(self, *args, **kwargs)
        else:
            _deferred(self, call, bridge)

    return entry


def _maker(method: Callable[..., Any]) -> Callable[..., Any]:
    """For a method of a class or of an object that gives an object of that class."""

    @functools.wraps(method)
    def entry(owner: Any, *args: Any, **kwargs: Any) -> Any:
        call = Call(getattr(kind := _class_of(owner), method.__name__), args, kwargs)
        call = call if owner is kind else call._replace(args=(owner, *args))
        bridge = bridge_for(call)
        return (
            method(owner, *args, **kwargs)
            if bridge is None
            else _deferred(object.__new__(kind), call, bridge)
        )

    return entry


def _class_of(owner: Any) -> type:
    return owner if isinstance(owner, type) else type(owner)


def _attribute(name: str, member: property) -> property:
    read, by_name = member.fget, operator.attrgetter(name)

    def get(self: Any) -> Any:
        if self._recipe is None:
            return read(self)  # type: ignore[misc]
        bridge = bridge_for(call := Call(by_name, (self,), {}))
        if name in _DERIVING:
            return _deferred(object.__new__(type(self)), call, bridge)
        return bridge.inspect(call) if name in _DESCRIBING else bridge.run(call)

    return property(get, member.fset, member.fdel, member.__doc__)


def _unless_deferred(instead: Callable[[Any], Any]) -> Callable[..., Any]:
    def wrap(method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return functools.wraps(method)(lambda self: (method if self._recipe is None else instead)(self))

    return wrap


def _pickled(holder: Any) -> tuple[Any, ...]:
    function, args, kwargs = holder._recipe
    return functools.partial(function, **kwargs), args


_SPECIAL: dict[str, Callable[..., Any]] = {
    "__init__": _constructor,
    "__matmul__": portable,
    "__rmatmul__": portable,
    "__reduce__": _unless_deferred(_pickled),
    "__repr__": _unless_deferred(lambda self: f"<{type(self).__name__} of batch shape {self.batch_shape}>"),
}
