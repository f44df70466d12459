"""Ragged values and parameters: a method runs on their flat values."""

import functools
import inspect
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
    operands = [(x, distribution._VALUE_AXES) for x in values] + distribution._operands()
    # Broadcasting lines up the last axes. So if some operands have one of their own, the others get one too.
    padded = [axes < max(axes for _, axes in operands) for _, axes in operands]

    def on_flat(*flats: Array) -> Array:
        given = [x[..., 0] if is_padded else x for x, is_padded in zip(flats, padded)]
        return function(distribution._rebuilt(*given[len(values) :]), *given[: len(values)])

    pairs = zip(operands, padded)
    return map_flat(
        on_flat, *(np.expand_dims(as_array(x, "value"), -1) if pad else x for (x, _), pad in pairs)
    )


def takes_ragged(method: Function) -> Function:
    """For a method whose required arguments broadcast against the batch."""
    parameters = list(inspect.signature(method).parameters.values())[1:]
    names = [parameter.name for parameter in parameters if parameter.default is parameter.empty]

    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **options: Any) -> Array:
        if not (self._is_ragged or Ragged in map(type, (*args, *options.values()))):
            return method(self, *args, **options)
        values = *args[: len(names)], *(options.pop(name) for name in names[len(args) :] if name in options)
        others = args[len(names) :]
        return on_flat_values(self, lambda dense, *flat: method(dense, *flat, *others, **options), *values)

    return takes(ELEMENTWISE)(cast(Function, wrapper))
