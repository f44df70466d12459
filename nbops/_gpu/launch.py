"""Launches of a `@cuda.jit` function, straight through the driver.

numba-cuda's own launch types and converts every argument each time, which takes longer than many a kernel.
Here one pass over the arguments finds the machine code and its parameters.
"""

import ctypes
import struct
from types import SimpleNamespace
from typing import Any

import numpy as np

from nbops._gpu import toolkit
from nbops._gpu.array import DeviceArray
from nbops._gpu.toolkit import xp

# CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE and CU_LAUNCH_PARAM_END.
_BUFFER_TAG, _SIZE_TAG, _END_TAG = 1, 2, 0


class _Extra(ctypes.Structure):
    """`cuLaunchKernel`'s `extra`: all the parameters in one buffer."""

    _fields_ = (
        ("buffer_tag", ctypes.c_size_t),
        ("buffer", ctypes.c_char_p),
        ("size_tag", ctypes.c_size_t),
        ("size", ctypes.POINTER(ctypes.c_size_t)),
        ("end_tag", ctypes.c_size_t),
    )


class Launcher:
    """Compiles for each device and each set of argument types as they come, and starts on CuPy's stream."""

    def __init__(self, dispatcher: Any) -> None:
        self.dispatcher = dispatcher
        self._loaded: dict[Any, tuple[Any, struct.Struct, Any]] = {}

    def __call__(self, blocks: int, threads: int, args: tuple[Any, ...]) -> None:
        values: list[Any] = []
        device = xp.cuda.runtime.getDevice()
        # A new thread has no context yet, and the driver would not make one current.
        xp.cuda.runtime.setDevice(device)
        key = device, _flatten(args, values)
        function, layout, size = self._loaded.get(key) or self._load(key, args, values)
        extra = _Extra(_BUFFER_TAG, layout.pack(*values), _SIZE_TAG, size, _END_TAG)
        stream = xp.cuda.get_current_stream().ptr
        xp.cuda.driver.launchKernel(
            function.ptr, blocks, 1, 1, threads, 1, 1, 0, stream, 0, ctypes.addressof(extra)
        )

    def _load(self, key: Any, args: tuple[Any, ...], values: list[Any]) -> tuple[Any, struct.Struct, Any]:
        function = toolkit.load(self.dispatcher, _typed(args))
        # NumPy and `struct` have the same letters for C's types, and the driver aligns them as C does.
        layout = struct.Struct("".join(np.dtype(type(x)).char for x in values))
        # Another thread may be launching what it has loaded, which must then stay loaded.
        return self._loaded.setdefault(key, (function, layout, ctypes.pointer(ctypes.c_size_t(layout.size))))


def _flatten(args: tuple[Any, ...], values: list[Any]) -> tuple[Any, ...]:
    """Add the parameters of `args` to `values`, in Numba's order. Gives a key that tells their types."""
    key: list[Any] = [type(args)]
    for x in args:
        kind: Any = type(x)
        if kind is int or kind is float:
            values.append(x)
        elif kind is DeviceArray:
            data = x.data
            if not data.flags.c_contiguous:
                raise ValueError("a kernel takes arrays in C order")
            values += 0, 0, data.size, data.itemsize, data.data.ptr, *data.shape, *data.strides
            kind = data.dtype.char, data.ndim
        elif isinstance(x, tuple):
            kind = _flatten(x, values)
        else:
            values += (x.real, x.imag) if isinstance(x, complex | np.complexfloating) else (x,)
        key.append(kind)
    return tuple(key)


def _typed(x: Any) -> Any:
    """`x`, with a stand-in for each array that Numba can type."""
    if type(x) is DeviceArray:
        return SimpleNamespace(_numba_type_=toolkit.array_type(x.dtype, x.ndim))
    return tuple(map(_typed, x)) if type(x) is tuple else x
