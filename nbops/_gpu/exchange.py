"""The bridge for GPU arrays: into `DeviceArray`s and back, with no copy.

nbops works on CuPy's current stream, or on torch's for a call on tensors. That waits for each producer's
stream on the way in, and the consumer's waits for it on the way out.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from nbops._core import Call, GradientLostError, is_on_gpu
from nbops._core.bridge import library_of
from nbops._gpu import streams
from nbops._gpu.array import DeviceArray, active, place_of
from nbops._gpu.toolkit import xp


def adopt(x: Any) -> DeviceArray:
    """A view of another library's GPU array."""
    with active(_device_of(x)):
        streams.refuse_capture()
        if isinstance(x, xp.ndarray):
            return DeviceArray(x, _to_cupy, x)
        if library_of(x) != "torch":
            origin = _to_numba if hasattr(x, "__cuda_ndarray__") else _to_cupy
            return DeviceArray(streams.from_interface(x), origin, x)
        import torch

        from nbops._gpu.tensors import from_tensor

        if x.requires_grad and torch.is_grad_enabled():
            raise GradientLostError("this call is outside torch's graph, and would lose a tensor's gradient")
        return DeviceArray(from_tensor(x), _to_torch, x)


def _device_of(x: Any) -> int:
    if isinstance(x, xp.ndarray):
        return x.device.id
    if library_of(x) == "torch":
        return x.device.index
    # An empty array has no address, and so no device.
    address, runtime = x.__cuda_array_interface__["data"][0], xp.cuda.runtime
    return runtime.pointerGetAttributes(address).device if address else runtime.getDevice()


def _to_cupy(data: Any) -> Any:
    return data


def _to_torch(data: Any) -> Any:
    from nbops._gpu.tensors import to_tensor

    return to_tensor(_forwards(data))


def _to_numba(data: Any) -> Any:
    return streams.to_numba(_forwards(data))


def _forwards(data: Any) -> Any:
    """torch has no negative strides, and Numba cannot copy a strided array to the host.

    A reversed axis of length 1 counts as contiguous.
    """
    is_contiguous = data.flags.c_contiguous or data.flags.f_contiguous
    return data if is_contiguous and min(data.strides, default=0) >= 0 else data.copy()


def hand_back(x: Any) -> Any:
    """A result in the arrays of the library that the arguments came from.

    An object that holds device arrays says how, by a method `_handed_back()`.
    """
    if type(x) is DeviceArray:
        with active(x.device):
            return x.source if x.source is not None else (x.origin or _to_cupy)(x.data)
    if isinstance(x, tuple | list):
        return getattr(x, "_make", type(x))([hand_back(part) for part in x])
    return x._handed_back() if hasattr(type(x), "_handed_back") else x


def _adopted(x: Any) -> Any:
    return adopt(x) if type(x) is not DeviceArray and is_on_gpu(x) else x


@contextlib.contextmanager
def _on_torchs_stream(leaves: list[Any]) -> Iterator[None]:
    """For a call on tensors. CuPy's arrays beside them belong to the stream that was current."""
    tensor = next((x for x in leaves if library_of(x) == "torch" and x.is_cuda), None)
    if tensor is None:
        yield
        return
    from nbops._gpu.tensors import working_as_torch

    # CuPy has a current stream for each device.
    with active(tensor.device.index):
        cupys = {streams.current() for x in leaves if isinstance(x, xp.ndarray)}
        with working_as_torch(tensor.device), _producers_wait(cupys):
            for stream in cupys:
                streams.order(stream, streams.current())
            yield


@contextlib.contextmanager
def _producers_wait(producers: set[int]) -> Iterator[None]:
    """Once the call has returned, a producer may overwrite an argument, or read an `out`."""
    try:
        yield
    finally:
        for stream in producers:
            streams.order(streams.current(), stream)


def _names_its_stream(x: Any) -> bool:
    return not isinstance(x, xp.ndarray) and library_of(x) == "gpu"


def run(call: Call) -> Any:
    leaves = call.leaves()
    with _on_torchs_stream(leaves):
        adopted = {id(x): _adopted(x) for x in leaves}
        producers = set(map(streams.producer_of, filter(_names_its_stream, leaves)))
        with active(place_of(adopted.values())[0]), _producers_wait(producers):
            return hand_back(call.make(lambda x: adopted.get(id(x), x)))


inspect = run
