"""NumPy's functions, extended to the traced arguments that NumPy does not dispatch on."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from nbops._core import ARRAY_TYPES, NUMPY_RULES, GradientLostError
from nbops._core.classes import StandIn
from nbops._core.dispatch import holds_staged
from nbops.autodiff.labelled import imitate

_CONVERTING = np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.full


def forwarded(library: ModuleType, namespace: dict[str, Any], name: str) -> Any:
    """A module's `__getattr__`: NumPy's attribute, kept in `namespace` for the next look-up."""
    if name.startswith("__") and name not in np.__all__:
        raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
    found = getattr(library, name)
    if callable(found) and not isinstance(found, np.ufunc) and found in NUMPY_RULES:
        found = _accepting_traced(found)
        found.__module__, found.__qualname__ = namespace["__name__"], name
    return namespace.setdefault(name, found)


def _would_convert(function: Callable[..., Any], args: tuple[Any, ...]) -> bool:
    """Whether NumPy would make a plain array of a staged or mapped argument, and not dispatch on it."""
    if function is np.take and holds_staged(args[1:]):
        return True
    return function in _CONVERTING or not any(type(x) in ARRAY_TYPES for x in args)


def _accepting_traced(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy does not look inside lists, nor at the arguments of `array` or `full`: it converts them,
    and a traced array refuses. So a call with no gradient in play pays for no search."""
    rule = NUMPY_RULES[function]

    if function in (np.array_equal, np.array_equiv, np.isscalar, np.isfortran):
        # The first two take a refused conversion for a difference, and the others attempt none.
        return functools.wraps(function, updated=())(lambda *args, **kwargs: rule(*args, **kwargs))

    @functools.wraps(function, updated=())
    def forward(*args: Any, **kwargs: Any) -> Any:
        if holds_staged(args) and _would_convert(function, args):
            return rule(*args, **kwargs)  # to convert a staged array would fix its values
        try:
            return function(*args, **kwargs)
        except GradientLostError:
            pass
        except ValueError as error:
            # Where NumPy wanted a scalar, it raises its own error from ours.
            if not isinstance(error.__cause__, GradientLostError):
                raise
        if any(isinstance(x, StandIn) for x in (*args, *kwargs.values())):
            return imitate(forward, args, kwargs, function)
        return rule(*args, **kwargs)

    return forward
