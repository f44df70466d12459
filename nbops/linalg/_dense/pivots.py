"""LAPACK's pivots: the order of rows that they give, and the check of those that a user gives."""

import numpy as np

from nbops._backend import inline, kernel
from nbops._backend.simd.rolled import rolled
from nbops._core import Array, is_device_array, kernel_input, on_first_use, on_host, unrepeated
from nbops._families.batched import ResultRule, batched

_INT32 = np.dtype(np.int32)


@inline
def _exchange_rows(pivots: np.ndarray, order: np.ndarray, inverse: bool = False) -> None:
    for i in rolled(0, len(order)):
        order[np.uint64(i)] = i
    for i in rolled(0, len(pivots)):
        k = np.uint64(len(pivots) - 1 - i if inverse else i)
        partner = np.uint32(pivots[k])
        order[k], order[partner] = order[partner], order[k]


#: `row_order(pivots, rows=m)` is the `perm` with `a[perm] = L @ U`, from pivots that are known to be sound.
row_order = batched(
    "lu_row_order", "piv(k) -> (rows)", lambda *_: _INT32, _exchange_rows, None, cost_ns=1, indices=["piv"]
)


@kernel
def _are_ahead(pivots: np.ndarray, n: int) -> bool:
    sound = True
    for start in rolled(0, len(pivots), n):
        for i in rolled(0, n):
            sound &= i <= pivots[start + i] < n
    return sound


def _pivot_dtype(function: str, pivots: Array) -> np.dtype:
    if pivots.dtype.kind not in "iu" and pivots.size:
        raise TypeError(f"piv must hold integers, not {pivots.dtype}")
    return pivots.dtype


def _check(given: Array) -> Array:
    """Refuse pivots that are out of range, or that are an order of rows, which no factorisation's are."""
    if not given.ndim or given.dtype.kind not in "iu":
        _rule(given, function="lu_solve")
    pivots, n = unrepeated(given, given.ndim - 1), given.shape[-1]
    if not pivots.size or _look_ahead(pivots, n):
        return given
    pivots = on_host(pivots)
    if (outside := (pivots < 0) | (pivots >= n)).any():
        index = tuple(map(int, np.unravel_index(outside.argmax(), pivots.shape)))
        raise ValueError(f"piv must be from 0 to {n - 1}, but has {pivots[index]} at {index}")
    if (np.sort(pivots) == np.arange(n)).all():
        raise ValueError(
            "piv must be the row exchanges that lu_factor gives, but is an order of rows, as lu_packed gives"
        )
    return given


def _look_ahead(pivots: Array, n: int) -> bool:
    """Whether i ≤ piv[i] < n, as in the pivots of every factorisation."""
    if type(pivots) is not np.ndarray and is_device_array(pivots):
        return not np.count_nonzero((pivots < np.arange(n)) | (pivots > np.int64(n - 1)))
    return _are_ahead(kernel_input(pivots, np.int32 if pivots.dtype.char == "i" else np.int64).ravel(), n)


_rule = ResultRule("check_pivots", "piv(n) -> (n)", _pivot_dtype)
checked_pivots = _rule.op(
    _check,
    None,
    cuda=_check,
    njit=on_first_use("nbops.linalg._dense.njit:checked_pivots"),
    examples=lambda dtype: [((np.arange(2, dtype=kind),), {}) for kind in (np.int32, np.int64)],
)
