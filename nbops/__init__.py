"""Fast, accurate and differentiable numerical ops on NumPy arrays."""

from nbops._jit import get_num_threads, set_num_threads
from nbops._version import __version__

__all__ = ["__version__", "get_num_threads", "set_num_threads"]
