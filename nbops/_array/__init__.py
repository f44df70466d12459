"""NumPy's primitives as ops. Importing this package fills the table of NumPy rules."""

from nbops._array._exports_kernels import *  # noqa: F403
