"""What this installation runs on, and filling its cache ahead of time."""

import platform
import sys
import time
from collections.abc import Callable, Iterable

import llvmlite.binding
import numba
import numpy as np
from numpy.typing import DTypeLike

from nbops._jit import get_num_threads
from nbops._jit.cache import cache_directory
from nbops._jit.simd import REGISTER_BYTES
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


def precompile(
    *subjects: str, dtypes: Iterable[DTypeLike] = (np.float64, np.float32), progress: bool = True
) -> None:
    """Compile kernels and their adjoints into the disk cache now, so that no first call waits for one.

    Call it while building an image, say. It takes a few minutes, and reaches every CPU kernel. A first
    call may still compile for integer data, and for `matmul` of 10,000 or more tiny matrices, unless the
    left ones are square and the right ones square or single columns.

    Parameters
    ----------
    *subjects
        Names of subpackages, such as "special" or "linalg"; by default all.
    dtypes
        Some of float64, float32, complex128 and complex64.
    progress
        Print a line to stderr for each function.

    Raises
    ------
    ValueError
        If a subject is unknown.
    TypeError
        If a dtype is another.
    """
    from nbops._warm_up import CALLS, COMPLEX  # its table is of no use to other programs

    if unknown := set(subjects) - set(CALLS):
        raise ValueError(f"subjects must be among {sorted(CALLS)}, not {sorted(unknown)}")
    chosen = [np.dtype(dtype) for dtype in dtypes]
    if any(dtype.char not in "fdFD" for dtype in chosen):
        raise TypeError(f"dtypes must be float32, float64, complex64 or complex128, not {chosen}")
    jobs: list[tuple[str, np.dtype, Callable[[np.dtype], object]]] = [
        (f"{subject}.{name}", dtype, call)
        for subject in subjects or CALLS
        for name, call in CALLS[subject].items()
        for dtype in chosen
        if dtype.kind == "f" or name in COMPLEX
    ]
    for done, (name, dtype, call) in enumerate(jobs, 1):
        start = time.perf_counter()
        call(dtype)
        if progress:
            print(f"[{done}/{len(jobs)}] {name} {dtype} {time.perf_counter() - start:.1f} s", file=sys.stderr)
