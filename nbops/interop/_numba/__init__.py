"""The public functions inside a user's `@njit` function, and the elementwise ones inside `@cuda.jit`.

Importing this only tells Numba the names. A family's driver is imported when Numba first meets a call.
"""

from inspect import isfunction

from nbops import numpy
from nbops._core.bridge import LISTENERS, PORTABLE
from nbops.interop._numba.declare import declare, lend_numpys_names

# Delete a line once its function runs on symbols.
_TRANSLATED = {
    **{
        getattr(numpy, _name): ("nbops._families.reduction.njit:translate", _name)
        for _name in ("nansum", "nanprod", "nanmean", "nanvar", "nanstd", "nanmin", "nanmax")
    },
}

for _function in filter(isfunction, PORTABLE.values()):
    declare(_function, *_TRANSLATED.get(_function, ()))
LISTENERS.append(declare)
for _front in (numpy, numpy.linalg, numpy.fft):
    lend_numpys_names(_front)
