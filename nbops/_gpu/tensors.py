"""CUDA tensors as CuPy's arrays and back. It is imported when the first one shows up.

A tensor that we hand over lies in a storage of torch's own. `record_stream` does nothing for any other
memory, so CuPy's pool could reuse a result while a side stream of torch's is still reading it.
"""

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch

from nbops._gpu import streams
from nbops._gpu.toolkit import xp


class _Storage(xp.cuda.UnownedMemory):
    """A storage of torch's, as CuPy's memory."""

    def __init__(self, storage: Any, device: int) -> None:
        super().__init__(storage.data_ptr(), storage.nbytes(), storage, device)
        self.storage = storage


def _stream(device: Any) -> int:
    return torch.cuda.current_stream(device).cuda_stream


@contextlib.contextmanager
def working_as_torch(device: Any) -> Iterator[None]:
    """CuPy works on torch's current stream, and takes its memory from torch's allocator."""

    def allocate(size: int) -> Any:
        try:
            storage = torch.UntypedStorage(size, device=device)
        except torch.OutOfMemoryError as error:
            raise MemoryError(str(error)) from None
        return xp.cuda.MemoryPointer(_Storage(storage, device.index), 0)

    stream = SimpleNamespace(__cuda_stream__=lambda: (0, _stream(device)))
    with xp.cuda.Stream.from_external(stream), xp.cuda.using_allocator(allocate):
        yield


def from_tensor(x: Any) -> Any:
    """DLPack makes CuPy's stream wait for torch's. The storage lets a view go back as a view."""
    x = x.detach().resolve_conj().resolve_neg()
    view = xp.from_dlpack(x)
    if not view.size:
        return view
    memory = _Storage(x.untyped_storage(), x.device.index)
    start = xp.cuda.MemoryPointer(memory, view.data.ptr - memory.ptr)
    return xp.ndarray(view.shape, view.dtype, start, view.strides)


def to_tensor(data: Any) -> Any:
    """DLPack makes torch's stream wait for CuPy's."""
    view, memory = torch.from_dlpack(data), data.data.mem
    offset, misalignment = divmod(data.data.ptr - memory.ptr, data.itemsize)
    if isinstance(memory, _Storage) and not misalignment:
        return view.new_empty(0).set_(memory.storage, offset, view.shape, view.stride())
    copy = view.clone()
    # CuPy's pool gets the memory back now, and must not reuse it before the copy is done.
    streams.order(_stream(view.device) or streams.LEGACY, streams.current())
    return copy
