"""Copies between the host and a device, as ops: a gradient lives where its value does."""

from typing import Any

import numpy as np

from nbops._core import Array, Gradients, Op, Wanted, untraced
from nbops._gpu.array import DeviceArray, active, upload


def _upload(x: Any, device: int, origin: Any) -> DeviceArray:
    with active(device):
        return DeviceArray(upload(np.asarray(x)), origin)


def _relabel(x: DeviceArray, device: int, origin: Any) -> DeviceArray:
    if x.device != device:
        raise ValueError(
            f"the arrays are on different GPUs, numbers {x.device} and {device}; move them to one"
        )
    return DeviceArray(x.data, x.origin or origin)


def _to_device_adjoint(g: Array, out: Array, wanted: Wanted, x: Array, **place: Any) -> Gradients:
    """The tape itself brings a host input's gradient back."""
    return (g,)


def _to_host_adjoint(g: Array, out: Array, wanted: Wanted, x: Array) -> Gradients:
    return (on_device_of(g, x),)


class _Download(Op):
    """Its result is the one host array that an op on a device gives."""

    def __call__(self, x: Any) -> Any:
        return x.to_host()[()] if type(x) is DeviceArray else super().__call__(x)


_to_device = Op("to_device", _upload, _to_device_adjoint, reads="neither", cuda=_relabel)
to_host = _Download("to_host", lambda x: x, _to_host_adjoint, reads="inputs")


def on_device_of(x: Array, other: Array) -> Array:
    """`x` on the device of `other`, which is a device array or a traced one; or as it is, if that is not."""
    plain = untraced(other)
    return _to_device(x, device=plain.device, origin=plain.origin) if type(plain) is DeviceArray else x
