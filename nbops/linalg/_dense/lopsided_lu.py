"""Dense LU of a band that is heavier below its diagonal.

There, partial pivoting may exchange rows at every step. The rows that it passes over travel to the bottom and
shrink geometrically. One such row underflows, and two become parallel, so the last pivots are wrong although
the backward error is small. With its rows and columns reversed, the matrix is heavier above, and has the same
determinant.
"""

from typing import Any

import numpy as np

from nbops._core import kernel_input, unrepeated
from nbops.linalg._dense import backend as _dense_backend
from nbops.linalg._dense._cpu import lopsided
from nbops.linalg._dense._cpu.lopsided import FADED, SHRUNK

#: Up to this order a row seldom shrinks far, and looking would slow a batch down.
SMALL = 40
_TINY = np.finfo(np.float64).tiny

Factors = tuple[np.ndarray, ...]


def sound_factors(
    a: np.ndarray, factors: Factors, dtype: np.dtype, backend: Any
) -> tuple[Factors, np.ndarray | None]:
    """Factors for the distinct members of `a`, and a mask of those where they are the reversed matrix's.

    `factors` are LU's or (), and mostly come back as they are. They are NaN where neither way will do.
    Matrices on a GPU are not looked at, since the host would have to wait.
    """
    n = a.shape[-1]
    if n <= SMALL or backend is not _dense_backend or not _may_have_faded(a):
        return factors, None
    a = kernel_input(unrepeated(a, a.ndim - 2), dtype)
    batch, triangular = a.shape[:-2], np.empty(a.shape[:-2], bool)
    if not lopsided.count_lopsided(a.reshape(-1, n, n), triangular.ravel()):
        return factors, None
    # Reversed, a lower triangular matrix is its own U.
    triangles = np.count_nonzero(triangular)
    if triangles == triangular.size:
        no_exchanges = np.arange(n, dtype=np.int32) + np.zeros((*batch, 1), np.int32)
        return (a[..., ::-1, ::-1].copy(), no_exchanges), triangular
    lu, pivots = (x[tuple(map(slice, batch))] for x in factors) if factors else _factor(a)
    scales, count = _pivot_scales(lu)
    if not (count or triangles):
        return (lu, pivots), None

    # If every row that shrank has cancelled exactly, the matrix is singular.
    shrunk = scales < SHRUNK
    cancelled = shrunk & (scales > _TINY) & (lu.diagonal(0, -2, -1) == 0)
    suspect = np.asarray((shrunk.sum(axis=-1) > cancelled.sum(axis=-1)) | triangular)
    other = _factor(a[suspect][:, ::-1, ::-1])
    least, other_least = scales[suspect].min(axis=-1), _pivot_scales(other[0])[0].min(axis=-1)
    better = (SHRUNK * other_least > least) | triangular[suspect]
    lu, pivots, is_reversed, underflows = lu.copy("K"), pivots.copy(), suspect.copy(), suspect.copy()
    is_reversed[suspect], underflows[suspect] = better, np.where(better, other_least, least) < _TINY
    lu[is_reversed], pivots[is_reversed] = other[0][better], other[1][better]
    underflows &= ~triangular
    kept = lu[underflows]
    kept[((kept != 0) & (abs(kept) < _TINY)).any(axis=(1, 2))] = np.nan
    lu[underflows] = kept
    return (lu, pivots), is_reversed


def determinant(a: np.ndarray, factors: Factors, dtype: np.dtype, logarithm: bool, backend: Any) -> Any:
    """The backend's, from sound factors."""
    sound, _ = sound_factors(a, factors, dtype, backend)
    if sound is not factors and sound[0].shape != a.shape:
        sound = tuple(np.broadcast_to(x, a.shape[: x.ndim]) for x in sound)
    return backend.determinant(*(sound or (a, None)), dtype, logarithm)


def _may_have_faded(a: np.ndarray) -> bool:
    """A look at the top right corners, which spares most matrices a copy for the kernel."""
    if a.ndim == 2:
        return abs(a.item(0, -1)) <= FADED * (abs(a.item(0, 0)) + abs(a.item(1, 0)))
    return bool(np.count_nonzero(abs(a[..., 0, -1]) <= FADED * abs(a[..., 0, 0]) + FADED * abs(a[..., 1, 0])))


def _factor(a: np.ndarray) -> Factors:
    return _dense_backend.factor(a, a.dtype, 0)[:2]


def _pivot_scales(lu: np.ndarray) -> tuple[np.ndarray, int]:
    n, scales = lu.shape[-1], np.empty(lu.shape[:-1])
    in_order = kernel_input(lu if lu.flags.c_contiguous else lu.mT)
    return scales, lopsided.pivot_scales(in_order.reshape(-1, n, n), scales.reshape(-1, n))
