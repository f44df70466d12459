"""The public functions inside a user's `@njit` function, and the elementwise ones inside `@cuda.jit`.

Importing this only tells Numba the names. The module that translates a function is imported when Numba
first meets a call of it.
"""

from nbops import indexing, linalg, numpy, special
from nbops._njit.expressions import declare, lend_numpys_names

_ALONG_AN_AXIS = {"logsumexp", "softmax", "log_softmax"}
_NAN_REDUCTIONS = ("nansum", "nanprod", "nanmean", "nanvar", "nanstd", "nanmin", "nanmax")

for _name in set(special.__all__) - _ALONG_AN_AXIS:
    declare(getattr(special, _name), "nbops._families.elementwise.njit:translate", _name)
for _name in _NAN_REDUCTIONS:
    declare(getattr(numpy, _name), "nbops._families.reduction.njit:translate", _name)
for _module, _functions in {
    "dense": (linalg.lu_factor, linalg.lu_solve, linalg.solve, linalg.det),
    "structured": (linalg.toeplitz, linalg.solve_tridiagonal),
    "repeat": (numpy.repeat, numpy.tile),
    "indexing": (indexing.sequence_mask, indexing.segment_sum),
}.items():
    for _function in _functions:
        declare(_function, f"{__name__}.{_module}:{_function.__name__}")
for _front in (numpy, numpy.linalg, numpy.fft):
    lend_numpys_names(_front)
