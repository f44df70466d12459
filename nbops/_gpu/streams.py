"""The order of work on CUDA streams, which are known by their handles. Nothing here makes the host wait."""

import weakref
from typing import Any

from nbops._gpu.toolkit import cuda, xp

#: The default stream, as the CUDA Array Interface numbers it. It is never destroyed.
LEGACY = 1


def current() -> int:
    return xp.cuda.get_current_stream().ptr or LEGACY


def order(first: int, then: int) -> None:
    """Work that goes on `then` from now on waits for the work that `first` has now."""
    if first != then:
        event = xp.cuda.Event(disable_timing=True)
        xp.cuda.runtime.eventRecord(event.ptr, first)
        xp.cuda.runtime.streamWaitEvent(then, event.ptr)


def refuse_capture() -> None:
    """A graph would replay the launches, but neither the checks on the host nor the allocations."""
    if xp.cuda.get_current_stream().is_capturing():
        raise RuntimeError("a call of nbops cannot be captured in a CUDA graph; make it outside the capture")


def producer_of(x: Any) -> int:
    """Numba names no stream for an array on its default one, though work may be pending there."""
    return x.__cuda_array_interface__.get("stream") or LEGACY


class _Export:
    """An array's interface, with another stream in it."""

    def __init__(self, array: Any, stream: int | None) -> None:
        self.array = array
        self.__cuda_array_interface__ = dict(array.__cuda_array_interface__, stream=stream)


def from_interface(x: Any) -> Any:
    """CuPy's view of another library's array. Shown the producer's stream, CuPy would block on it."""
    order(producer_of(x), current())
    return xp.asarray(_Export(x, None))


def to_numba(data: Any) -> Any:
    """Numba's view of a CuPy array, on the default stream, for which Numba's own streams wait.

    The view keeps a stream's handle and not the stream, so it must not get one that can be destroyed.
    """
    export = _Export(data, LEGACY)
    if current() != LEGACY:
        order(current(), LEGACY)
        weakref.finalize(export, _release, data, xp.cuda.get_current_stream()).atexit = False
    return cuda.as_cuda_array(export, sync=False)


def _release(data: Any, stream: Any) -> None:
    """CuPy's pool may reuse the memory on `stream` at once, while Numba's work on it is still pending."""
    with xp.cuda.Device(data.device.id):
        order(LEGACY, stream.ptr)
