"""The determinant of a positive definite Toeplitz matrix, to the accuracy that its condition allows."""

import numpy as np

from nbops._jit import stop_if_abandoned
from nbops.linalg._convolution import nonzero_span
from nbops.linalg._cpu.schur import PADDING, schur
from nbops.linalg._levinson import ELEMENTS_PER_CALL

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


def definite_logarithms(columns: np.ndarray, units: np.ndarray) -> np.ndarray:
    """log det for first columns (members, n) that are scaled to about 1 by `units`; NaN unless definite."""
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
        u, v = space[:, stop % 2, 0], space[:, stop % 2, 1]
        rest, pivot = abs(v[:, :, 0, : max(n - stop - 1, 0)]).sum(axis=(1, 2)), u[:, 0, 0, 0]
        if not ((pivot > 0) & (rest > _SETTLED * pivot)).any():
            pivots[..., stop:] = u[:, 0, :, :1]
            break
        doubled &= stop * width < _DOUBLED_ELEMENTS or bool((rest**2 > _DOUBLED_SHARE * norms * pivot).any())
    high, low = pivots[:, 0], pivots[:, 1]
    return np.where(
        (high > 0).all(axis=-1), sum_of_logarithms(high, units) + (low / high).sum(axis=-1), np.nan
    )


def sum_of_logarithms(pivots: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Of each member's pivots times its unit. Adding n log(unit) afterwards could cancel."""
    fractions, exponents = np.frexp(pivots)
    is_low = fractions < 0.5**0.5
    powers = (exponents - is_low).sum(axis=-1) + pivots.shape[-1] * np.log2(units[:, 0])
    return np.log(fractions * (1 + is_low)).sum(axis=-1) + powers * np.log(2)
