"""XLA calls us with the processor set to flush subnormal numbers to zero.

Our kernels rely on them. Worse, a thread of our pool that started in such a call would inherit that mode, and
keep it for every later call on NumPy arrays.
"""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from typing import Any

C_LIBRARY = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)
# C's fenv_t has 32 bytes on x86-64, and fewer on Arm.
_Environment = ctypes.c_uint64 * 16


def _current() -> Any:
    environment = _Environment()
    C_LIBRARY.fegetenv(environment)
    return environment


USUAL = _current()


@contextlib.contextmanager
def usual_arithmetic() -> Iterator[None]:
    """The floating-point environment that the importing thread had."""
    theirs = _current()
    C_LIBRARY.fesetenv(USUAL)
    try:
        yield
    finally:
        C_LIBRARY.fesetenv(theirs)
