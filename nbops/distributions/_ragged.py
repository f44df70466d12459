"""Ragged values and parameters: a method runs on their flat values."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from nbops._core import ELEMENTWISE, Array, as_array, takes
from nbops.ragged import Ragged
from nbops.ragged._broadcast import map_flat

Method = TypeVar("Method", bound=Callable[..., Any])


def on_flat_values(distribution: Any, function: Callable[..., Array], *values: Any) -> Array:
    """`function(distribution, *values)` for a dense twin of the distribution, as a `Ragged` again."""
    has_classes, arguments = distribution._PARAMETER_AXES, distribution._arguments()

    def dense(*flats: Array) -> Array:
        twin = type(distribution)(**arguments | dict(zip(distribution._parameters, flats[len(values) :])))
        return function(twin, *(x[..., 0] if has_classes else x for x in flats[: len(values)]))

    lined_up = (np.expand_dims(as_array(x, "value"), -1) if has_classes else x for x in values)
    return map_flat(dense, *lined_up, *distribution._parameters.values())


def takes_ragged(method: Method) -> Method:
    """For a method whose first argument, if it has one, broadcasts against the batch."""
    names = method.__code__.co_varnames[1 : method.__code__.co_argcount][:1]

    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **options: Any) -> Array:
        if not (self._is_ragged or Ragged in map(type, (*args, *options.values()))):
            return method(self, *args, **options)
        values = args[:1] or [options.pop(name) for name in names if name in options]
        return on_flat_values(self, lambda twin, *flat: method(twin, *flat, *args[1:], **options), *values)

    return takes(ELEMENTWISE)(cast(Method, wrapper))
