"""The bridge for GPU arrays: into `DeviceArray`s and back, with no copy.

nbops works on CuPy's current stream. The CUDA Array Interface and DLPack order that after the producer's
stream on the way in, and before the consumer's on the way out.
"""

import contextlib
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
    """torch has no negative strides, and Numba cannot copy a strided array to the host."""
    return data if data.flags.c_contiguous or data.flags.f_contiguous else data.copy()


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


def _producers_stream(leaves: list[Any]) -> contextlib.AbstractContextManager[Any]:
    """torch's current stream, for a call on its tensors: both allocators reuse memory in stream order."""
    for x in leaves:
        if library_of(x) == "torch" and x.is_cuda:
            import torch

            if pointer := torch.cuda.current_stream(x.device).cuda_stream:
                return xp.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, pointer)))
            break
    return contextlib.nullcontext()


def run(call: Call) -> Any:
    leaves = call.leaves()
    with _producers_stream(leaves):
        adopted = {id(x): _adopted(x) for x in leaves}
        with active(place_of(adopted.values())[0]):
            return hand_back(call.make(lambda x: adopted.get(id(x), x)))


inspect = run
