"""CUDA: the device array, the bridge for it, and what kernels are written with.

It is imported when the first GPU array shows up. A subject's kernels are in its `_cuda/` package.
"""

from nbops._gpu.array import DeviceArray, compute
from nbops._gpu.exchange import adopt, hand_back, inspect, run
from nbops._gpu.kernels import BLOCK, Kernel, kernel, kernel_factory
from nbops._gpu.memory import IN_ORDER, arange, dense, empty, full, members, on_device
from nbops._gpu.transfer import on_device_of, to_host

__all__ = [
    "BLOCK",
    "IN_ORDER",
    "DeviceArray",
    "Kernel",
    "adopt",
    "arange",
    "compute",
    "dense",
    "empty",
    "full",
    "hand_back",
    "inspect",
    "kernel",
    "kernel_factory",
    "members",
    "on_device",
    "on_device_of",
    "run",
    "to_host",
]
