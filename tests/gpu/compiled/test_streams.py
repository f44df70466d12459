"""What crosses between libraries, on CuPy's and numba-cuda's own arrays and a mock of the runtime and torch.

No memory is touched. `waits` lists each (first, then) by which one stream was made to wait for another.
"""

import contextlib
import gc
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import cupy
import numpy as np
import pytest
from numba import cuda
from numba.cuda import api
from numba.cuda.cudadrv import devices, driver

import nbops._gpu
from nbops._core import Call
from nbops._gpu import DeviceArray, exchange
from nbops._gpu.streams import LEGACY

CUPYS, NUMBAS, TORCHS = 70, 80, 90


def array_in(memory, shape=(4,), offset=0):
    return cupy.ndarray(shape, np.float64, cupy.cuda.MemoryPointer(memory, offset))


def pooled():
    return array_in(cupy.cuda.UnownedMemory(4096, 512, None, 0))


def interface(x, stream):
    fields = {"shape": x.shape, "typestr": x.dtype.str, "data": (x.data.ptr, False), "version": 3}
    return fields | {"stream": stream}


@pytest.fixture
def gpu(monkeypatch):
    state = SimpleNamespace(waits=[], streams=[Mock(ptr=CUPYS, is_capturing=lambda: False)], imported=[])
    recorded = []

    @contextlib.contextmanager
    def from_external(stream):
        state.streams.append(Mock(ptr=stream.__cuda_stream__()[1], is_capturing=lambda: False))
        yield
        state.streams.pop()

    def asarray(x):
        if isinstance(x, cupy.ndarray):
            return x
        state.imported.append(x.__cuda_array_interface__)
        return pooled()

    runtime = SimpleNamespace(
        eventRecord=lambda event, stream: recorded.append(stream),
        streamWaitEvent=lambda stream, event: state.waits.append((recorded.pop(), stream)),
        pointerGetAttributes=lambda address: SimpleNamespace(device=0),
    )
    context = Mock(create_external_stream=lambda handle: driver.Context.create_external_stream(None, handle))
    for owner, name, value in [
        (cupy, "asarray", asarray),
        (cupy.cuda, "runtime", runtime),
        (cupy.cuda, "Event", Mock()),
        (cupy.cuda, "Device", lambda number: contextlib.nullcontext()),
        (cupy.cuda, "Stream", SimpleNamespace(from_external=from_external)),
        (cupy.cuda, "get_current_stream", lambda: state.streams[-1]),
        (api, "current_context", lambda: context),
        (devices, "_runtime", Mock(ensure_context=contextlib.nullcontext)),
        (driver.Stream, "synchronize", Mock(side_effect=AssertionError("the host waited"))),
    ]:
        monkeypatch.setattr(owner, name, value)
    return state


class Exported(cupy.ndarray):
    """CuPy's own interface asks the driver for the current stream."""

    __cuda_array_interface__ = property(lambda self: interface(self, CUPYS))


def result():
    return Exported((4,), np.float64, pooled().data)


@pytest.mark.parametrize(("named", "producer"), [(NUMBAS, NUMBAS), (None, LEGACY)])
def test_a_call_on_numbas_arrays_is_ordered_by_events_and_keeps_no_stream_that_can_die(gpu, named, producer):
    x = cuda.from_cuda_array_interface(interface(pooled(), named), sync=False)
    y = nbops._gpu.run(Call(lambda x: DeviceArray(result(), x.origin), (x,), {}))
    assert [fields["stream"] for fields in gpu.imported] == [None]
    assert gpu.waits == [(producer, CUPYS), (CUPYS, LEGACY), (CUPYS, producer)]
    assert (type(y), int(y.stream), y.__cuda_array_interface__["data"][0]) == (type(x), LEGACY, 4096)
    del y
    gc.collect()
    assert gpu.waits[3:] == [(LEGACY, CUPYS)]


def test_the_default_stream_costs_no_event(gpu):
    gpu.streams[0].ptr = 0
    x = cuda.from_cuda_array_interface(interface(pooled(), None))
    nbops._gpu.run(Call(lambda x: DeviceArray(result(), x.origin), (x,), {}))
    gc.collect()
    assert not gpu.waits


def test_a_capture_is_refused(gpu):
    gpu.streams[0].is_capturing = lambda: True
    with pytest.raises(RuntimeError, match="cannot be captured in a CUDA graph"):
        nbops.special.erf(result())


class Storage:
    def __init__(self, size, device=None):
        if size > 2**30:
            raise OverflowError("torch is out of memory")
        self.data_ptr, self.nbytes = (lambda: 2**20), (lambda: size)


class Tensor:
    is_cuda, requires_grad, device = True, False, SimpleNamespace(index=0)

    def __init__(self, storage, offset, shape, strides=(1,)):
        self.storage, self.offset, self.shape, self.stride = storage, offset, shape, lambda: strides

    detach = resolve_conj = resolve_neg = new_empty = lambda self, *args: self

    def set_(self, *layout):
        return Tensor(*layout)

    def clone(self):
        return Tensor(Storage(32), 0, self.shape)

    def untyped_storage(self):
        return self.storage


@pytest.fixture
def torch(gpu, monkeypatch):
    """A tensor that comes by DLPack has no storage of torch's."""
    module = SimpleNamespace(
        Tensor=Tensor,
        UntypedStorage=Storage,
        OutOfMemoryError=OverflowError,
        from_dlpack=lambda x: Tensor(None, 0, x.shape),
        cuda=SimpleNamespace(current_stream=lambda device: SimpleNamespace(cuda_stream=TORCHS)),
    )

    def from_dlpack(x):
        return array_in(cupy.cuda.UnownedMemory(x.storage.data_ptr() + 8 * x.offset, 32, x, 0), x.shape)

    monkeypatch.setitem(sys.modules, "torch", module)
    monkeypatch.setattr(cupy, "from_dlpack", from_dlpack)
    yield Tensor(Storage(512), 3, (4,))
    sys.modules.pop("nbops._gpu.tensors")


def test_a_result_for_torch_is_made_in_its_memory_on_its_stream(gpu, torch):
    def function(x):
        assert cupy.cuda.get_current_stream().ptr == TORCHS
        return DeviceArray(cupy.empty(6)[2:], x.origin)

    y = nbops._gpu.run(Call(function, (torch,), {}))
    assert (y.storage.nbytes(), y.offset, y.shape, gpu.waits) == (48, 2, (4,), [])
    assert cupy.cuda.get_allocator() == cupy.get_default_memory_pool().malloc
    with pytest.raises(MemoryError, match="torch is out of memory"):
        nbops._gpu.run(Call(lambda x: cupy.empty(2**30), (torch,), {}))


def test_a_view_of_a_tensor_is_a_view_of_its_storage(torch):
    y = nbops._gpu.run(Call(lambda x: x[1:], (torch,), {}))
    assert (y.storage, y.offset, y.shape) == (torch.storage, 4, (3,))


def test_a_result_in_cupys_pool_is_copied_before_the_pool_reuses_it(gpu, torch):
    y = exchange.hand_back(DeviceArray(pooled(), exchange.adopt(torch).origin))
    assert (type(y.storage), gpu.waits) == (Storage, [(TORCHS, CUPYS)])


def test_a_cupy_array_beside_a_tensor_is_waited_for(gpu, torch):
    nbops._gpu.run(Call(lambda x, y: None, (torch, result()), {}))
    assert gpu.waits == [(CUPYS, TORCHS), (TORCHS, CUPYS)]
