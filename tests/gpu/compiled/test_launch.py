"""A launch goes through numba-cuda's compiler and linker, as far as a mock of the driver.

That holds `_gpu.toolkit` to the private names that it uses. No kernel runs.
"""

import ctypes
import re
import struct
from types import SimpleNamespace
from unittest.mock import Mock

import cupy
import numpy as np
import pytest
from numba import cuda
from numba.cuda import dispatcher
from numba.cuda.cudadrv import devices

from nbops._gpu import DeviceArray, Kernel, threads


@pytest.fixture
def driver(monkeypatch, tmp_path):
    device = SimpleNamespace(compute_capability=(9, 0), id=0)
    module, launches = Mock(), []

    def launch(function, *numbers):
        *configuration, _, extra = numbers
        buffer_tag, buffer, size_tag, size, end = (ctypes.c_size_t * 5).from_address(extra)
        assert (buffer_tag, size_tag, end) == (1, 2, 0)
        launches.append((configuration, ctypes.string_at(buffer, ctypes.c_size_t.from_address(size).value)))

    monkeypatch.setenv("NBOPS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(devices, "get_context", lambda: Mock(device=device))
    monkeypatch.setattr(cupy.cuda, "Module", lambda: module)
    monkeypatch.setattr(cupy.cuda, "runtime", Mock(getDevice=lambda: 0))
    monkeypatch.setattr(cupy.cuda.driver, "launchKernel", launch)
    for owner in dispatcher, cuda:
        monkeypatch.setattr(owner, "get_current_device", lambda: device)
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda: SimpleNamespace(ptr=77))
    return SimpleNamespace(device=device, load=module.load, launches=launches)


def array_at(address, shape, dtype):
    memory = cupy.cuda.UnownedMemory(address, 2**20, None, device_id=0)
    return DeviceArray(cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0)))


def scale(x, factor, steps, is_wanted, out):
    for i in range(threads.first_item(), out.size, threads.item_step()):
        out[i] = factor * x[threads.locate(steps, i), 0] if is_wanted else 0


def start(kernel, dtype=np.float32):
    x, out = array_at(4096, (5, 3), dtype), array_at(8192, (5,), dtype)
    kernel.over(5, x, dtype(0.5), (0, 0, 1, 0, 2**40), True, out)


def test_the_driver_gets_the_parameters_that_the_kernel_declares(driver):
    kernel = Kernel(scale, 64, 1)
    start(kernel)
    ((configuration, parameters),) = driver.launches
    assert configuration == [1, 1, 1, 64, 1, 1, 0, 77]
    (ptx,) = kernel.compiled.dispatcher.inspect_asm().values()
    letters = {"8": "B", "32": "I", "64": "Q"}
    layout = "".join(letters[bits] for bits in re.findall(r"\.param \.[a-z](\d+) .*_param_\d+", ptx))
    # An array is two unused pointers, its size, item size and address, then its shape and strides.
    x, out = [0, 0, 15, 4, 4096, 5, 3, 12, 4], [0, 0, 5, 4, 8192, 5, 4]
    half = np.float32(0.5).view(np.uint32)
    assert struct.unpack(layout, parameters) == (*x, half, 0, 0, 1, 0, 2**40, True, *out)


def test_a_kernel_is_loaded_once_for_each_set_of_types(driver):
    kernel = Kernel(scale, 64, 1)
    for dtype in np.float32, np.complex64, np.float32, np.complex64:
        start(kernel, dtype)
    assert driver.load.call_count == 2
    assert np.complex64(0.5).tobytes() == driver.launches[-1][1][72:80]


def test_machine_code_is_cached_for_each_dtype_and_device(driver):
    def compilations(dtype):
        kernel = Kernel(scale, 64, 1)
        start(kernel, dtype)
        return kernel.compiled.dispatcher.stats.cache_misses.total()

    assert [compilations(dtype) for dtype in (np.float32, np.float32, np.float64)] == [1, 0, 1]
    compiled, loaded, other = (call.args[0] for call in driver.load.call_args_list)
    assert compiled.startswith(b"\x7fELF")
    assert compiled == loaded != other
    driver.device.compute_capability = 8, 0
    assert compilations(np.float32) == 1
