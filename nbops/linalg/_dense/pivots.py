"""LAPACK's pivots: the order of rows that they give, and the check of those that a user gives."""

import numpy as np

from nbops._backend import run_chunks
from nbops._core import Array, is_device_array, kernel_input, on_first_use, on_host, unrepeated
from nbops._families.batched import ResultRule
from nbops.linalg._dense._cpu.pivots import look_ahead, permutations

_INT32 = np.dtype(np.int32)


def _row_order(pivots: Array, *, rows: int, inverse: bool = False) -> Array:
    out = np.empty((*pivots.shape[:-1], rows), _INT32)
    if count := rows and out.size // rows:
        listed = kernel_input(pivots, _INT32).reshape(count, pivots.shape[-1])
        run_chunks(permutations, count, 2 * rows, listed, out.reshape(count, rows), inverse)
    return out


#: `row_order(pivots, rows=m)` is the `perm` with `a[perm] = L @ U`, from pivots that are known to be sound.
row_order = ResultRule("lu_row_order", "piv(k) -> (rows)", lambda function, pivots: _INT32).op(
    _row_order,
    None,
    cuda=on_first_use("nbops.linalg._dense._cuda.backend:row_order"),
    njit=on_first_use("nbops.linalg._dense.njit:row_order"),
    examples=lambda dtype: [((np.arange(2),), {"rows": 2})],
)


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
    if type(pivots) is not np.ndarray and is_device_array(pivots):
        return not np.count_nonzero((pivots < np.arange(n)) | (pivots > np.int64(n - 1)))
    return look_ahead(kernel_input(pivots, np.int32 if pivots.dtype.char == "i" else np.int64).ravel(), n)


_rule = ResultRule("check_pivots", "piv(n) -> (n)", _pivot_dtype)
checked_pivots = _rule.op(
    _check,
    None,
    cuda=_check,
    njit=on_first_use("nbops.linalg._dense.njit:checked_pivots"),
    examples=lambda dtype: [((np.arange(2, dtype=kind),), {}) for kind in (np.int32, np.int64)],
)
