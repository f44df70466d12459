"""The public functions inside a user's `@njit` function, and the elementwise ones inside `@cuda.jit`.

Importing this only tells Numba the names. A family's driver is imported when Numba first meets a call.
"""

from inspect import isfunction

from nbops import numpy
from nbops._core.bridge import LISTENERS, PORTABLE
from nbops.interop._numba.declare import declare, lend_numpys_names

for _function in filter(isfunction, PORTABLE.values()):
    declare(_function)
LISTENERS.append(declare)
for _front in (numpy, numpy.linalg, numpy.fft):
    lend_numpys_names(_front)
