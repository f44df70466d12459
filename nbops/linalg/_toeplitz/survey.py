"""The first look at the diagonals of Toeplitz matrices: their scale and their structure."""

import numpy as np

from nbops._compiler.recording import record
from nbops._core import Array, all_members, is_staged, kernel_input, unrepeated, untraced
from nbops.linalg._dense.checks import in_double
from nbops.linalg._toeplitz._cpu.survey import any_lopsided, normalise, survey


def normalised(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each vector in double precision, over a power of two that brings it near 1; and that power."""
    source = kernel_input(vectors, in_double(vectors.dtype))
    out, units = np.empty_like(source), np.empty((*source.shape[:-1], 1))
    rows = -1, source.shape[-1]
    normalise(source.reshape(rows).view(float), out.reshape(rows).view(float), units.ravel())
    return out, units


def may_be_lopsided(diagonals: Array) -> bool:
    """Whether the inverse of some member, of any batch shape, may grow exponentially."""
    plain = diagonals if type(diagonals) is np.ndarray else all_members(untraced(diagonals))
    if is_staged(plain):  # `jit` then guards the answer, and not each element
        return record(may_be_lopsided, (plain,), {})
    distinct = plain if plain.ndim == 1 else unrepeated(plain, plain.ndim - 1).ravel()
    return any_lopsided(kernel_input(distinct, in_double(plain.dtype)), (plain.shape[-1] + 1) // 2)


def surveyed(diagonals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bandwidths below and above, and the four flags of `survey`, for (members, 2n - 1) or one member."""
    source = kernel_input(diagonals, in_double(diagonals.dtype)).reshape(-1, diagonals.shape[-1])
    widths, flags = np.empty((2, len(source)), np.intp), np.empty((4, len(source)), bool)
    survey(source, widths, flags)
    return widths, flags
