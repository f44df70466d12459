"""NumPy, differentiable: `import nbops.numpy as np`.

The names imported below have kernels of our own. Every other name is NumPy's, the ufuncs included.
"""

from functools import partial as _partial

import numpy as _numpy

from nbops._array._exports_kernels import *  # noqa: F403
from nbops._array.matmul import matmul  # noqa: F401
from nbops.numpy import fft, linalg  # noqa: F401
from nbops.numpy._forwarding import forwarded as _forwarded

__all__ = list(_numpy.__all__)
__getattr__ = _partial(_forwarded, _numpy, globals())
__dir__ = _partial(dir, _numpy)
