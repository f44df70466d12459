"""Ragged values and parameters: a method runs on their flat values."""

import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import ELEMENTWISE, Array, as_array, takes
from nbops._core.dispatch import Function
from nbops.ragged import Ragged
from nbops.ragged._broadcast import map_flat


def on_flat_values(distribution: Any, function: Callable[..., Array], *values: ArrayLike) -> Array:
    """`function(distribution, *values)` on the flat values and parameters, as a `Ragged` again."""
    has_classes, arguments = distribution._PARAMETER_AXES, distribution._arguments()

    def on_flat(*flats: Array) -> Array:
        dense = type(distribution)(**arguments | dict(zip(distribution._parameters, flats[len(values) :])))
        return function(dense, *(x[..., 0] if has_classes else x for x in flats[: len(values)]))

    lined_up = (np.expand_dims(as_array(x, "value"), -1) if has_classes else x for x in values)
    return map_flat(on_flat, *lined_up, *distribution._parameters.values())


def takes_ragged(method: Function) -> Function:
    """For a method whose first argument, if it has one, broadcasts against the batch."""
    names = method.__code__.co_varnames[1 : method.__code__.co_argcount][:1]

    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **options: Any) -> Array:
        if not (self._is_ragged or Ragged in map(type, (*args, *options.values()))):
            return method(self, *args, **options)
        values = args[:1] or [options.pop(name) for name in names if name in options]
        return on_flat_values(self, lambda dense, *flat: method(dense, *flat, *args[1:], **options), *values)

    return takes(ELEMENTWISE)(cast(Function, wrapper))
