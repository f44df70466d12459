"""Dense LU of a band that is heavier below its diagonal.

There, partial pivoting may exchange rows at every step. The rows that it passes over travel to the bottom and
shrink geometrically. One such row underflows, and two become parallel, so the last pivots are wrong although
the backward error is small. With its rows and columns reversed, the matrix is heavier above, and has the same
determinant.
"""

import numpy as np

from nbops._compiler.recording import record
from nbops._core import all_members, is_device_array, is_mapped, is_staged, kernel_input, unrepeated
from nbops.linalg._dense._cpu import lopsided
from nbops.linalg._dense._cpu.lopsided import FADED, SHRUNK, SMALL, TINY
from nbops.linalg._dense.checks import in_double
from nbops.linalg._dense.lu import decompose

Factors = tuple[np.ndarray, ...]


def sound_factors(a: np.ndarray, factors: Factors, dtype: np.dtype) -> tuple[Factors, np.ndarray | None]:
    """Factors for the distinct members of `a`, and a mask of those where they are the reversed matrix's.

    `factors` are LU's or (), and mostly come back as they are. They are NaN where neither way will do.
    Matrices on a GPU are not looked at, since the host would have to wait.
    """
    n = a.shape[-1]
    if is_device_array(a) or not may_need_reversing(a):
        return factors, None
    # `jit` then guards this answer, and not each element, and `vmap` need not read each member.
    is_plain = not (is_staged(a) or is_mapped(a))
    if not (is_plain or record(lambda a: _if_lopsided(a, dtype) is not None, (all_members(a),), {})):
        return factors, None
    if (found := _if_lopsided(a, dtype)) is None:
        return factors, None
    (a, triangular), batch = found, found[1].shape
    # Reversed, a lower triangular matrix is its own U.
    if np.count_nonzero(triangular) == triangular.size:
        no_exchanges = np.arange(n, dtype=np.int32) + np.zeros((*batch, 1), np.int32)
        return (a[..., ::-1, ::-1].copy(), no_exchanges), triangular
    lu, pivots = factors or _factor(a)
    least, suspect = _shrinkages(lu)
    suspect |= triangular
    if not np.count_nonzero(suspect):
        return (lu, pivots), None

    other = _factor(a[suspect][:, ::-1, ::-1])
    least, other_least = least[suspect], _shrinkages(other[0])[0]
    better = (SHRUNK * other_least > least) | triangular[suspect]
    lu, pivots, is_reversed, underflows = lu.copy("K"), pivots.copy(), suspect.copy(), suspect.copy()
    is_reversed[suspect], underflows[suspect] = better, np.where(better, other_least, least) < TINY
    lu[is_reversed], pivots[is_reversed] = other[0][better], other[1][better]
    underflows &= ~triangular
    kept = lu[underflows]
    kept[((kept != 0) & (abs(kept) < TINY)).any(axis=(1, 2))] = np.nan
    lu[underflows] = kept
    return (lu, pivots), is_reversed


def _if_lopsided(a: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray] | None:
    """If some member is lopsided: the distinct members, and the mask of the lower triangular ones."""
    a = kernel_input(unrepeated(a, a.ndim - 2) if a.ndim > 2 else a, dtype)
    triangular = np.empty(a.shape[:-2], bool)
    return (a, triangular) if lopsided.count_lopsided(a.ravel(), a.shape[-1], triangular.ravel()) else None


def is_surely_sound(a: np.ndarray) -> bool:
    """For a plain array, whether `sound_factors` would change nothing."""
    return not may_need_reversing(a) or _if_lopsided(a, in_double(a.dtype)) is None


def may_need_reversing(a: np.ndarray) -> bool:
    """A look at the top right corners, which spares most matrices a copy for the kernel."""
    if a.ndim < 2 or not SMALL < a.shape[-1] == a.shape[-2] or a.dtype.kind not in "biufc":
        return False
    if a.ndim == 2 and type(a) is np.ndarray:
        return abs(a.item(0, -1)) <= FADED * (abs(a.item(0, 0)) + abs(a.item(1, 0)))
    a = all_members(a)
    return bool((abs(a[..., 0, -1]) <= FADED * abs(a[..., 0, 0]) + FADED * abs(a[..., 1, 0])).any())


def _factor(a: np.ndarray) -> Factors:
    return decompose(a, strict=False)


def _shrinkages(lu: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    least, suspect = np.empty(lu.shape[:-2]), np.empty(lu.shape[:-2], bool)
    in_order = kernel_input(lu if lu.flags.c_contiguous else lu.mT)
    lopsided.shrinkages(in_order.ravel(), np.empty(lu.shape[-1]), least.ravel(), suspect.ravel())
    return least, suspect
