"""The base of operators and distributions, which lets them hold the arrays of other libraries."""

import copy
import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, ClassVar, cast

from nbops._core.bridge import Bridge, Call, Deferrable, all_native, bridge_for, is_compiling, register

#: Members whose result holds no array, and those whose result is an object of the same class.
DESCRIBING = ("shape", "batch_shape", "dtype")
_DERIVING = ("T", "H", "broadcast_to")


class Portable(Deferrable):
    """Given foreign arrays, a constructor only keeps its call, and the instance is *deferred*. Each method
    call rebuilds it from NumPy arrays inside the bridge, so a subclass is written for plain arrays alone."""

    _portable_name: ClassVar[str]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        register(cls)
        for name, member in list(vars(cls).items()):
            if name == "__init__":
                setattr(cls, name, _constructor(member, cls))
            elif name in _SPECIAL:
                setattr(cls, name, _SPECIAL[name](member))
            elif not name.startswith("_") and not getattr(member, "__isabstractmethod__", False):
                setattr(cls, name, _bridged_member(name, member))

    def _given(self, name: str) -> Any:
        """Of a deferred instance: the constructor's argument of this name, if it has one."""
        function, args, kwargs = cast(Call, self._recipe)
        defaults = getattr(function, "_defaults", {})
        return (defaults | dict(zip(defaults, args)) | kwargs).get(name) if defaults else None

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """The default copies only positional arguments, and would share the arrays given by keyword."""
        reduced: Any = self.__reduce__()
        function, args = copy.deepcopy(reduced[:2], memo)
        return function(*args)


def member_of(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """The function of a `Call` that reads an attribute, or calls a method, of a `Portable` or its class."""
    member = getattr(owner, name)
    return member(*args, **kwargs) if callable(member) and name not in DESCRIBING else member


def _bridged_member(name: str, member: object) -> object:
    if isinstance(member, property):
        return _attribute(name, member)
    if isinstance(member, classmethod):
        return classmethod(_method(member.__func__, name))
    return _method(member, name) if isinstance(member, FunctionType) else member


def _send(call: Call, bridge: Bridge) -> Any:
    """Hand a call of `member_of` to the bridge, or defer it too if it makes an instance."""
    owner, name = call.args[:2]
    if isinstance(owner, type):
        return keeping_call(object.__new__(owner), call, bridge)
    if name in _DERIVING:
        return keeping_call(object.__new__(type(owner)), call, bridge)
    return bridge.inspect(call) if name in DESCRIBING else bridge.run(call)


def keeping_call(instance: Any, call: Call, bridge: Bridge) -> Any:
    instance._recipe = call
    if not is_compiling():  # errors belong to the line that makes the object
        bridge.inspect(Call(member_of, (instance, "batch_shape"), {}))
    return instance


def _constructor(initialise: Callable[..., None], cls: Any) -> Callable[..., None]:
    @functools.wraps(initialise)
    def entry(self: Any, *args: Any, **kwargs: Any) -> None:
        if not all_native(args, kwargs):
            # The arguments of `super().__init__` do not fit the subclass.
            call = Call(type(self) if type(self).__init__ is entry else cls, args, kwargs)
            if (bridge := bridge_for(call)) is not None:
                keeping_call(self, call, bridge)
                return
        initialise(self, *args, **kwargs)

    # Of a user's class, an attribute need not be the argument of the same name.
    parameters = list(inspect.signature(initialise).parameters.values())[1:]
    cls._defaults = {p.name: p.default for p in parameters} if cls.__module__.startswith("nbops.") else {}
    return entry


def _method(method: Callable[..., Any], name: str | None = None) -> Callable[..., Any]:
    name = name or method.__name__

    @functools.wraps(method)
    def entry(*args: Any, **kwargs: Any) -> Any:
        if not all_native(args, kwargs):
            call = Call(member_of, (args[0], name, *args[1:]), kwargs)
            if (bridge := bridge_for(call)) is not None:
                return _send(call, bridge)
        return method(*args, **kwargs)

    return entry


def _attribute(name: str, member: property) -> property:
    read: Any = member.fget

    def get(self: Any) -> Any:
        if self._recipe is None and not (name in _DERIVING and is_compiling()):
            return read(self)
        if name not in DESCRIBING + _DERIVING and (given := self._given(name)) is not None:
            return given
        call = Call(member_of, (self, name), {})
        return _send(call, cast(Bridge, bridge_for(call)))

    return property(functools.wraps(read)(get), member.fset, member.fdel, member.__doc__)


def _unless_deferred(instead: Callable[[Any], Any]) -> Callable[..., Any]:
    """A decorator for a method that a deferred instance replaces by `instead`."""

    def wrap(method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return functools.wraps(method)(lambda self: (method if self._recipe is None else instead)(self))

    return wrap


def _pickled(instance: Any) -> tuple[Any, ...]:
    """A pickle outlives our private modules, so it names only public classes and their members."""
    function, args, kwargs = instance._recipe
    if function is member_of:
        (owner, name), args = args[:2], args[2:]
        if name in ("T", "H"):
            return getattr, (owner, name)
        function = getattr(owner, name)
    return functools.partial(function, **kwargs), args


def recipe_of(instance: Portable) -> Call:
    """A call that makes this instance, or its equal, also where it holds only plain arrays."""
    if instance._recipe is not None:
        return instance._recipe
    reduced: Any = instance.__reduce__()
    function, args = reduced[:2]
    if isinstance(function, functools.partial):
        return Call(function.func, args, function.keywords)
    if isinstance(function, type):
        return Call(function, args, {})
    return Call(member_of, (type(instance), function.__name__, *args), {})


_SPECIAL: dict[str, Callable[..., Any]] = {
    "__matmul__": _method,
    "__rmatmul__": _method,
    "__reduce__": _unless_deferred(_pickled),
    "__repr__": _unless_deferred(lambda self: f"<{type(self).__name__} of batch shape {self.batch_shape}>"),
}
