"""The bridge for GPU arrays: into `DeviceArray`s and back, with no copy.

nbops works on CuPy's current stream. The CUDA Array Interface and DLPack order that after the producer's
stream on the way in, and before the consumer's on the way out.
"""

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from nbops._core import Call, GradientLostError, is_on_gpu
from nbops._core.foreign import library_of
from nbops._gpu.array import DeviceArray, active, place_of
from nbops._gpu.toolkit import SIMULATED, numba_cuda, xp


def adopt(x: Any) -> DeviceArray:
    """A view of another library's GPU array."""
    if library_of(x) == "torch":
        import torch

        if x.requires_grad and torch.is_grad_enabled():
            raise GradientLostError("this call is outside torch's graph, and would lose a tensor's gradient")
        with active(x.device.index):
            return DeviceArray(xp.from_dlpack(x.detach().resolve_conj().resolve_neg()), _to_torch, x)
    if SIMULATED:
        return DeviceArray(x._ary, _to_numba, x)
    if isinstance(x, xp.ndarray):
        return DeviceArray(x, _to_cupy, x)
    # CuPy would copy it to the current device. An empty array has no address, and so no device.
    address, runtime = x.__cuda_array_interface__["data"][0], xp.cuda.runtime
    with active(runtime.pointerGetAttributes(address).device if address else runtime.getDevice()):
        return DeviceArray(xp.asarray(x), _to_numba if hasattr(x, "__cuda_ndarray__") else _to_cupy, x)


def _to_cupy(data: Any) -> Any:
    return data


def _to_torch(data: Any) -> Any:
    import torch

    return torch.from_dlpack(_forwards(data))


def _to_numba(data: Any) -> Any:
    if SIMULATED:
        return numba_cuda.cudadrv.devicearray.FakeCUDAArray(data)
    return numba_cuda.as_cuda_array(_forwards(data))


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
    return x._handed_back() if hasattr(x, "_handed_back") else x


def _adopted(x: Any) -> Any:
    return adopt(x) if type(x) is not DeviceArray and is_on_gpu(x) else x


@contextlib.contextmanager
def _producers_stream(leaves: list[Any]) -> Iterator[None]:
    """torch's current stream, for a call on its tensors: both allocators reuse memory in stream order."""
    tensor = next((x for x in leaves if library_of(x) == "torch" and x.is_cuda), None)
    if tensor is None:
        yield
        return
    import torch

    stream = SimpleNamespace(
        __cuda_stream__=lambda: (0, torch.cuda.current_stream(tensor.device).cuda_stream)
    )
    # CuPy has a current stream for each device.
    with active(tensor.device.index), xp.cuda.Stream.from_external(stream):
        yield


def run(call: Call) -> Any:
    leaves = call.leaves()
    with _producers_stream(leaves):
        adopted = {id(x): _adopted(x) for x in leaves}
        with active(place_of(adopted.values())[0]):
            return hand_back(call.make(lambda x: adopted.get(id(x), x)))


inspect = run
