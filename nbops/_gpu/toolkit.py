"""The only module that imports numba-cuda and CuPy, or knows their private names.

`setup.cfg` caps numba-cuda's version, and `tests/gpu/compiled/test_launch.py` notices when a name changes.
`xp` is the GPU's NumPy.
"""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from nbops._backend.cache import KernelCache
from nbops._backend.compile import cache_for
from nbops._backend.internals import set_cache

if _missing := [name for name in ("numba_cuda", "cupy") if not importlib.util.find_spec(name)]:
    raise ImportError(
        f"nbops needs {' and '.join(_missing)} for a GPU array. Install nbops with the extra for your "
        "driver's CUDA version, nbops[cuda12] or nbops[cuda13]; or copy the array to the host"
    )

if not hasattr(np, "row_stack"):
    raise ImportError(
        f"a GPU array needs NumPy below 2.5, not {np.__version__}: numba-cuda uses row_stack, which NumPy "
        "has removed. Install nbops[cuda12] or nbops[cuda13], which take an older NumPy"
    )

cuda: Any = importlib.import_module("numba.cuda")
xp: Any = importlib.import_module("cupy")


def jit(function: Callable[..., Any], threads: int, resident: int) -> Any:
    """`cuda.jit`, with our disk cache. Without link-time optimisation, the PTX is the code that runs."""
    cache = cache_for(function, _CubinCache)
    compiled = cuda.jit(function, lto=False, launch_bounds=(threads, resident))
    set_cache(compiled, cache)
    return compiled


class _CubinCache(KernelCache):
    def _target(self, context: Any) -> Any:
        import numba_cuda

        # A driver for CUDA 12 cannot load what CUDA 13 has built.
        toolkit = xp.cuda.driver.get_build_version()
        return numba_cuda.__version__, toolkit, cuda.get_current_device().compute_capability

    def _reduce(self, kernel: Any) -> Any:
        return kernel._reduce_states()

    def _rebuild(self, context: Any, state: Any) -> Any:
        from numba.cuda.dispatcher import _Kernel

        return _Kernel._rebuild(**state)


@functools.cache
def array_type(dtype: np.dtype, ndim: int) -> Any:
    return numba.types.Array(numba.from_dtype(dtype), ndim, "C")


def load(dispatcher: Any, args: tuple[Any, ...]) -> Any:
    """The kernel for arguments like these, as CuPy's function on the current device."""
    compiled, module = dispatcher.compile(tuple(map(dispatcher.typeof_pyval, args))), xp.cuda.Module()
    module.load(bytes(compiled.library.get_cubin().code))
    return module.get_function(compiled.entry_name)
