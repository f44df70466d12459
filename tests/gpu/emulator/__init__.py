"""A GPU for machines that have none. It says nothing of speed or of streams.

`compiler` turns the IR that numba-cuda makes for a kernel into code for the CPU, `threads.c` gives that code
CUDA's threads, and `kernels` launches it. NumPy and SciPy stand in for CuPy, in `arrays` and `vendor`.
"""

import sys


def install():
    """Put the stand-ins where `nbops._gpu.toolkit` has CuPy and numba-cuda."""
    from tests.gpu.emulator import arrays, compiler, kernels

    assert "nbops._gpu" not in sys.modules
    sys.modules["cupy"] = arrays.cupy
    compiler.install()
    from nbops._gpu import toolkit

    toolkit.jit, toolkit.load = kernels.Dispatcher, kernels.Dispatcher.load
