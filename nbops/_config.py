"""What this installation runs on."""

import platform

import llvmlite.binding
import numba
import numpy as np

from nbops._backend import get_num_threads
from nbops._backend.cache import cache_directory
from nbops._backend.simd import REGISTER_BYTES
from nbops._version import __version__


def show_config() -> None:
    """Print the versions, the processor, the SIMD width, the threads and the cache folder in use."""
    import scipy

    settings = {
        "nbops": __version__,
        "Python": platform.python_version(),
        **{package.__name__: package.__version__ for package in (np, scipy, numba, llvmlite)},
        "processor": f"{platform.machine()} {numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name()}",
        "SIMD width": f"{8 * REGISTER_BYTES} bits",
        "threads": get_num_threads(),
        "cache": cache_directory(),
    }
    for name, value in settings.items():
        print(f"{name:<11}{value}")
