"""The determinant of a positive definite Toeplitz matrix, to the accuracy that its condition allows."""

import numpy as np

from nbops._backend import stop_if_abandoned
from nbops.linalg._toeplitz._cpu.schur import PADDING, log_of_product, schur
from nbops.linalg._toeplitz.convolution import nonzero_span
from nbops.linalg._toeplitz.levinson import ELEMENTS_PER_CALL

# Beside a diagonal of about 1, this is lost even in double-double.
_NEGLIGIBLE = 1e-40
# Steps are in double-double until so many elements have been updated, which takes a few milliseconds.
_DOUBLED_ELEMENTS = 2**21
# And while what v subtracts, about ‖v‖₁² / pivot, is this share of the matrix's norm. Beyond, doubles kept
# within 5 eps (cond + |value|) on ten kernels, with noise down to 1e-10 and orders up to 16,000.
_DOUBLED_SHARE = 0.05
# Once all of v is this far under the pivot, the pivots stay as they are.
_SETTLED = 2.0**-60
# How often to look at that, before v reaches the slow subnormal numbers.
_STEPS_PER_CALL = 256
# The reflection coefficients serve alone while their error is under about so many eps of the result.
_MOST_CANCELLED = 3
# Otherwise they serve after so many steps at least, and for this share of the result at most.
_FEWEST_STEPS, _TAIL_SHARE = 128, 0.125


def logarithms_from_reflections(
    columns: np.ndarray, units: np.ndarray, squares: np.ndarray, norms: np.ndarray
) -> np.ndarray:
    """As `definite_logarithms`, given the squared reflection coefficients of a well-conditioned matrix.

    Each pivot is the last one times 1 - |κ|², so log det = n log t₀ + Σ (n - k) log(1 - |κₖ|²). Where these
    cancel, Schur's algorithm takes the first steps again, until the rest of the sum is small. `norms` are
    the 1-norms of Levinson's vectors.
    """
    n, logs = columns.shape[-1], np.log1p(-squares)
    terms = logs * np.arange(n, 0, -1)
    out = n * np.log(columns[:, 0].real * units[:, 0]) + terms.sum(axis=-1)
    # The first pivot over the last is at most the condition number, and the errors grow with it.
    excess, allowed = np.expm1(-logs.sum(axis=-1)), 1 + abs(out)
    cancels = n * excess * norms > _MOST_CANCELLED * (allowed + excess)
    if np.count_nonzero(cancels):
        tails = -terms[cancels, ::-1].cumsum(axis=-1)
        steps = max(_FEWEST_STEPS, (tails > _TAIL_SHARE * allowed[cancels, None]).sum(axis=-1).max())
        head = definite_logarithms(columns[cancels, :steps], units[cancels], n)
        out[cancels] = head + terms[cancels, steps:].sum(axis=-1)
    return out


def definite_logarithms(columns: np.ndarray, units: np.ndarray, order: int) -> np.ndarray:
    """log det for first columns (members, n) that are scaled to about 1 by `units`; NaN unless definite.

    If `order` is more than n, the last pivot is repeated.
    """
    members, n = columns.shape
    columns = np.where(abs(columns) < _NEGLIGIBLE, 0, columns)
    width = max(1, int(nonzero_span(columns.any(axis=0))[1]))
    parts = np.stack((columns.real, columns.imag), 1) if columns.dtype.kind == "c" else columns[:, None]
    space, pivots = np.zeros((members, 2, 2, parts.shape[1], 2, width + PADDING)), np.empty((members, 2, n))
    space[:, 0, 0, :, 0, :width], space[:, 0, 1, :, 0, : width - 1] = parts[..., :width], parts[..., 1:width]

    steps = max(1, min(_STEPS_PER_CALL, ELEMENTS_PER_CALL // (members * width)))
    doubled, norms = True, abs(columns).sum(axis=-1)
    for first in range(0, n, steps):
        stop_if_abandoned()
        stop = min(n, first + steps)
        schur(space, first, stop, doubled, pivots)
        if stop == n:
            break
        u, v = space[:, stop % 2, 0], space[:, stop % 2, 1]
        rest, pivot = abs(v[:, :, 0, : n - stop - 1]).sum(axis=(1, 2)), u[:, 0, 0, 0]
        if not ((pivot > 0) & (rest > _SETTLED * pivot)).any():
            pivots[..., stop:] = u[:, 0, :, :1]
            break
        doubled &= stop * width < _DOUBLED_ELEMENTS or bool((rest**2 > _DOUBLED_SHARE * norms * pivot).any())
    out = np.empty(members)
    log_of_product(pivots, units.ravel(), order, out)
    return out
