"""A launch goes through numba-cuda's own dispatcher, linker and marshalling, as far as a mock of the driver.

That holds `_gpu.toolkit` to the private names that it uses. No kernel runs.
"""

import ctypes
import re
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
    context, launch = Mock(device=device), Mock()
    monkeypatch.setenv("NBOPS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(devices, "get_context", lambda: context)
    monkeypatch.setattr(dispatcher, "launch", launch)
    for module in dispatcher, cuda:
        monkeypatch.setattr(module, "get_current_device", lambda: device)
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda: SimpleNamespace(ptr=0))
    return SimpleNamespace(device=device, load=context.create_module_image, launch=launch)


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
    _, config, _, *parameters = driver.launch.call_args.args
    assert (config.grid, config.block) == ((128, 1, 1), (64, 1, 1))
    # An array is two unused pointers, its size, item size and address, then its shape and strides.
    x, out = [0, 0, 15, 4, 4096, 5, 3, 12, 4], [0, 0, 5, 4, 8192, 5, 4]
    assert [getattr(p, "value", p) for p in parameters] == [*x, 0.5, 0, 0, 1, 0, 2**40, True, *out]
    (ptx,) = kernel.compiled.inspect_asm().values()
    bits = [8 * ({bool: 1, int: 8}.get(type(p)) or ctypes.sizeof(p)) for p in parameters]
    assert list(map(int, re.findall(r"\.param \.[a-z](\d+) .*_param_\d+", ptx))) == bits


def test_machine_code_is_cached_for_each_dtype_and_device(driver):
    def compilations(dtype):
        kernel = Kernel(scale, 64, 1)
        start(kernel, dtype)
        return kernel.compiled.stats.cache_misses.total()

    assert [compilations(dtype) for dtype in (np.float32, np.float32, np.float64)] == [1, 0, 1]
    compiled, loaded, other = (bytes(call.args[0].code) for call in driver.load.call_args_list)
    assert compiled.startswith(b"\x7fELF")
    assert compiled == loaded != other
    driver.device.compute_capability = 8, 0
    assert compilations(np.float32) == 1
