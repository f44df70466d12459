"""`numpy.fft`, differentiable."""

from functools import partial as _partial

import numpy as _numpy

from nbops.numpy._forwarding import forwarded as _forwarded

__all__ = list(_numpy.fft.__all__)
__getattr__ = _partial(_forwarded, _numpy.fft, globals())
__dir__ = _partial(dir, _numpy.fft)
