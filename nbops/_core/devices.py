"""What code that is written for any array needs to know of GPUs. None of it imports CUDA for a host array."""

from typing import Any

import numpy as np

from nbops._core.bridge import load_bridge
from nbops._core.dispatch import ARRAY_TYPES, Array, is_device_array
from nbops._core.op import untraced

_HOST = np.empty(0)


def lies_on_gpu(x: object) -> bool:
    """Whether `x` is a device array, or a traced one."""
    return type(x) in ARRAY_TYPES and is_device_array(untraced(x))


def on_device_of(x: Array, *others: object) -> Array:
    """`x`, copied to the GPU if one of the `others` lies there: for indexing it by them, or writing to it."""
    for other in others:
        if lies_on_gpu(other):
            return load_bridge("gpu").on_device_of(x, other)
    return x


def on_host(x: Array) -> Array:
    """`x`, copied to the host if it lies on a GPU. The host waits, so this is for scalars and for errors."""
    return load_bridge("gpu").to_host(x) if lies_on_gpu(x) else x


def device_of(x: Array) -> Array:
    """The device of `x`, in the form of an empty array on it, which keeps none of `x` alive."""
    return np.empty_like(untraced(x), shape=0) if lies_on_gpu(x) else _HOST


def to_device(x: Array, device: Array) -> Array:
    """`x`, on a device that `device_of` gave."""
    if device is _HOST:
        return on_host(x) if type(x) in ARRAY_TYPES else x
    return on_device_of(x, device)


def handed_back(x: Any) -> Any:
    """A device array as an array of the caller's own library; anything else as it is."""
    return load_bridge("gpu").hand_back(x) if is_device_array(x) else x
