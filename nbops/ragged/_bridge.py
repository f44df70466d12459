"""How a call on a user's `Ragged` of GPU arrays reaches the bridge, at little cost to any other."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from nbops._core import Call
from nbops._core.bridge import all_native, bridge_for

Function = TypeVar("Function", bound=Callable[..., Any])


def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`bridge_for` knows a ragged call by its function's module."""
    return function(*args, **kwargs)


def bridged(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """`function(*args, **kwargs)`, through the bridge if an argument needs one."""
    if all_native(args, kwargs) or not (bridge := bridge_for(call := Call(_call, (function, *args), kwargs))):
        return function(*args, **kwargs)
    return bridge.run(call)


def bridged_method(function: Function) -> Function:
    """As `portable`, but no compiled graph can name it: torch and JAX never take over a ragged call."""

    @functools.wraps(function)
    def entry(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self._recipe is None and not (args or kwargs):
            return function(self)
        return bridged(function, (self, *args), kwargs)

    return cast(Function, entry)


def bridged_property(get: Callable[[Any], Any]) -> Any:
    return property(
        lambda self: get(self) if self._recipe is None else bridged(get, (self,), {}), doc=get.__doc__
    )
