"""Dense LU of a band that is heavier below its diagonal.

There, partial pivoting may exchange rows at every step. The rows that it passes over are stranded: they
travel to the bottom and shrink geometrically. One such row underflows, and two become parallel, so the last
pivots are wrong although the backward error is small. With its rows and columns reversed, the matrix is
heavier above, and has the same determinant.
"""

from typing import Any

import numpy as np

from nbops._core import unrepeated
from nbops.linalg import _dense_backend

#: Up to this order a row seldom shrinks far, and looking would slow a batch down.
SMALL = 40
# What counts as small beside another element. A random matrix has such a corner once in 30,000 times.
_FAINT = 2.0**-16
# A row that has shrunk by this much may have cost three digits.
_SHRUNK = 2.0**-10
_TINY = np.finfo(np.float64).tiny

Factors = tuple[np.ndarray, ...]


def sound_factors(
    a: np.ndarray, factors: Factors, dtype: np.dtype, backend: Any
) -> tuple[Factors, np.ndarray | None]:
    """Factors for the distinct members of `a`, and a mask of those where they are the reversed matrix's.

    `factors` are LU's or (), and mostly come back as they are. They are NaN where neither way will do.
    Matrices on a GPU are not looked at, since the host would have to wait.
    """
    if a.shape[-1] <= SMALL or backend is not _dense_backend:
        return factors, None
    if not _may_be_lopsided(unrepeated(a, a.ndim - 2)):
        return factors, None
    a = unrepeated(a, a.ndim - 2)
    distinct = tuple(map(slice, a.shape[:-2]))
    lu, pivots = (x[distinct] for x in factors or _dense_backend.factor(a, dtype, 0)[:2])
    sizes = abs(lu.diagonal(0, -2, -1))
    suspect = np.asarray(sizes.min(axis=-1) < _SHRUNK * sizes.max(axis=-1))
    if not suspect.any():
        return (lu, pivots), None
    other = _dense_backend.factor(a[suspect][:, ::-1, ::-1], dtype, 0)[:2]
    with np.errstate(all="ignore"):
        scales, other_scales = _pivot_scales(lu[suspect]), _pivot_scales(other[0])
    stranded = scales < _SHRUNK
    # If the only such row has cancelled exactly, the matrix is singular.
    stranded = stranded.sum(axis=-1) > (stranded & (scales > _TINY) & (sizes[suspect] == 0)).sum(axis=-1)
    better = stranded & (_SHRUNK * other_scales.min(axis=-1) > scales.min(axis=-1))
    lu, pivots, is_reversed = lu.copy(), pivots.copy(), suspect.copy()
    is_reversed[suspect] = better
    lu[is_reversed], pivots[is_reversed] = other[0][better], other[1][better]

    kept = lu[suspect]
    lost = np.where(better[:, None], other_scales, scales).min(axis=-1) < _TINY
    kept[lost & ((kept != 0) & (abs(kept) < _TINY)).any(axis=(1, 2))] = np.nan
    lu[suspect] = kept
    return (lu, pivots), is_reversed


def determinant(a: np.ndarray, factors: Factors, dtype: np.dtype, logarithm: bool, backend: Any) -> Any:
    """The backend's, from sound factors."""
    sound, _ = sound_factors(a, factors, dtype, backend)
    if sound is not factors:
        sound = tuple(np.broadcast_to(x, a.shape[: x.ndim]) for x in sound)
    return backend.determinant(*(sound or (a, None)), dtype, logarithm)


def _may_be_lopsided(a: np.ndarray) -> bool:
    """Whether a member fades toward its top right corner, and a sample is not symmetric or dominant."""
    some = slice(a.shape[-1] // 6, None, a.shape[-1] // 3)
    if a.ndim == 2 and abs(a.item(0, -1)) > _FAINT * (abs(a.item(0, 0)) + abs(a.item(1, 0))):
        return False
    if a.ndim == 2 and not np.count_nonzero(a[some] != a[:, some].T):
        return False
    with np.errstate(all="ignore"):
        fades = abs(a[..., 0, -1]) <= _FAINT * abs(a[..., 0, 0]) + _FAINT * abs(a[..., 1, 0])
        if not fades.any():
            return False
        rows, columns = abs(a[..., some, :]), abs(a[..., some].mT)
        weak = 2.0 * abs(a.diagonal(0, -2, -1)[..., some]) < columns.sum(axis=-1)
    return bool((fades[..., None] & weak & (rows != columns).any(axis=-1)).any())


def _pivot_scales(lu: np.ndarray) -> np.ndarray:
    """The diagonal of |L| |U|, over its largest: a pivot that is small by cancellation is not small here."""
    sizes = abs(lu)
    scales = (np.tril(sizes, -1) * sizes.mT).sum(axis=-1) + sizes.diagonal(0, -2, -1)
    return scales / scales.max(axis=-1, keepdims=True)
