"""`numpy.linalg`, differentiable. The names imported below have kernels of our own."""

from functools import partial as _partial

import numpy as _numpy

from nbops.linalg import cholesky, det, eigvalsh, inv, lstsq, matrix_power, pinv, qr, slogdet, solve, svdvals
from nbops.numpy._forwarding import forwarded as _forwarded

__all__ = list(_numpy.linalg.__all__)
__getattr__ = _partial(_forwarded, _numpy.linalg, globals())
__dir__ = _partial(dir, _numpy.linalg)
