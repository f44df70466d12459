"""Tridiagonal systems and determinants, with partial pivoting."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nbops._backend import run_chunks
from nbops._backend.simd.packs import PACK_BYTES
from nbops._core import (
    IN_ORDER,
    Array,
    Gradients,
    Op,
    Shape,
    Spec,
    Wanted,
    as_array,
    batch_shape,
    members,
    on_first_use,
    portable,
    unrepeated,
)
from nbops.linalg._dense.checks import in_double, working_dtype
from nbops.linalg._exp2 import peak_bits, times_exp2
from nbops.linalg._structured import (
    as_columns,
    padded,
    row_products,
    shifted,
    slogdet_of_pivots,
    slogdet_op,
    solve_op,
)
from nbops.linalg._tridiagonal._cpu import elimination as loops
from nbops.linalg._tridiagonal._cpu.recurrence import recur

# Longer systems than fit in this much scratch space are eliminated twice, a block at a time.
_SCRATCH_BYTES = 2**22
# Lanes cost the same however few are in use: about as much as this many systems solved one by one.
_FEWEST_IN_LANES = 3
_ROW_NS = 3
# A system of up to this order is too short for its solution to decay out of range.
_SHORT = 40
_SAFE_FROM_UNDERFLOW = 1e-280
_eliminate_on_gpu = on_first_use("nbops.linalg._tridiagonal._cuda.elimination:eliminate")


@portable("diag(n), lower(n-1), upper(n-1), b(n,k?) -> (n,k?)")
def solve_tridiagonal(lower: Any, diag: Any, upper: Any, b: Any) -> Array:
    """Solve A x = b for a tridiagonal A, by elimination with partial pivoting.

    Batch axes broadcast. Systems, and the columns of a right side, are solved several at once in SIMD lanes.

    Parameters
    ----------
    lower, upper : array_like, shape (..., n - 1)
        The diagonals below and above the main one.
    diag : array_like, shape (..., n)
    b : array_like, shape (n,) or (..., n, k)
        For a batch of vectors, pass `b[..., None]`.

    Returns
    -------
    x : (..., n) or (..., n, k) ndarray
        With the batch axes broadcast.

    Raises
    ------
    LinAlgError
        If a pivot is exactly zero.

    Examples
    --------
    >>> solve_tridiagonal([1, 1], [0, 0, 2], [2, 1], [4, 4, 8])
    array([1., 2., 3.])
    """
    *bands, shape = as_bands("solve_tridiagonal", lower, diag, upper)
    b, is_vector = as_columns("solve_tridiagonal", b, "b", shape)
    x = tridiagonal_solve(b, *bands)
    return x[..., 0] if is_vector else x


def as_bands(function: str, lower: Any, diag: Any, upper: Any) -> tuple[Array, Array, Array, Shape]:
    """The three diagonals, checked, and the shape of the matrices."""
    lower, diag, upper = as_array(lower, "lower"), as_array(diag, "diag"), as_array(upper, "upper")
    shapes = lower.shape, diag.shape, upper.shape
    if () in shapes or not lower.shape[-1] == upper.shape[-1] == max(diag.shape[-1] - 1, 0):
        raise ValueError(
            f"{function} needs lower, diag and upper of shapes (..., n - 1), (..., n) and (..., n - 1), "
            f"not {lower.shape}, {diag.shape} and {upper.shape}"
        )
    return lower, diag, upper, batch_shape(function, shapes, (1, 1, 1)) + diag.shape[-1:] * 2


def _eliminate(
    b: np.ndarray, lower: np.ndarray, diag: np.ndarray, upper: np.ndarray, spec: Spec, pivots: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    batch, (n, k), dtype = spec.shape[:-2], spec.shape[-2:], spec.dtype
    count = math.prod(batch)
    out, singular = np.empty((count, n, k), dtype), np.zeros(count, bool)
    operands = [members(x, 2, batch, dtype) for x in (lower[..., None], diag[..., None], upper[..., None], b)]
    arrays, steps = zip(*operands, (out, IN_ORDER))
    in_lanes = count * k >= _FEWEST_IN_LANES
    loop = loops.solve_in_lanes if in_lanes else loops.solve_one_by_one
    width = PACK_BYTES // out.real.itemsize if in_lanes else 1
    block = min(n, _SCRATCH_BYTES // (4 * width * out.itemsize))

    def solve(start: int, stop: int) -> None:
        space = np.empty(loops.scratch_rows(n, block) * width, dtype)
        loop(start, stop, arrays, steps, space, block, pivots, singular)

    run_chunks(solve, count * k, _ROW_NS * n, grain=width)
    return out.reshape(spec.shape), singular.reshape(batch)


def _solve_cpu(
    b: np.ndarray, lower: np.ndarray, diag: np.ndarray, upper: np.ndarray, spec: Spec
) -> tuple[np.ndarray, np.ndarray]:
    """Where the upper diagonal is the heavier, what underflows on the way down would grow back on the way up.

    Such a solution is found again with a diagonal similarity that makes the two diagonals alike.
    """
    (x, singular), limits = _eliminate(b, lower, diag, upper, spec), np.finfo(spec.dtype)
    if spec.shape[-2] <= _SHORT or not np.count_nonzero(abs(x[..., -1, :]) < limits.tiny / limits.eps):
        return x, singular
    with np.errstate(all="ignore"):
        steps = np.nan_to_num((np.log2(abs(lower * 1.0)) - np.log2(abs(upper * 1.0))) / 2, posinf=0, neginf=0)
        bits = np.rint(padded(steps, 1, 0).cumsum(axis=-1, dtype=float))
        if (np.maximum.accumulate(bits, axis=-1) - bits).max() < limits.maxexp / 2:
            return x, singular
        steps, bits = np.diff(bits), bits[..., None, :] + peak_bits(b.mT, -bits[..., None, :])
        system = times_exp2(b.mT, -bits).mT, times_exp2(lower, -steps), diag, times_exp2(upper, steps)
        scaled = _eliminate(*system, Spec(spec.shape, in_double(spec.dtype)))[0]
        np.copyto(x, times_exp2(scaled, bits.mT), where=abs(scaled) > _SAFE_FROM_UNDERFLOW)
    return x, singular


def _project(y: Array, x: Array, wanted: Wanted) -> Gradients:
    return (
        row_products(y[..., 1:, :], x[..., :-1, :]) if wanted[0] else None,
        row_products(y, x) if wanted[1] else None,
        row_products(y[..., :-1, :], x[..., 1:, :]) if wanted[2] else None,
    )


#: `tridiagonal_solve(b, lower, diag, upper)`
tridiagonal_solve: Op = solve_op(
    "solve_tridiagonal",
    3,
    _solve_cpu,
    lambda g, lower, diag, upper: tridiagonal_solve(g, upper, diag, lower, lenient=True),
    _project,
    _eliminate_on_gpu,
)


def _pivots_result(*bands: Array) -> Spec:
    batch = batch_shape("slogdet", [x.shape for x in bands], (1, 1, 1))
    return Spec(batch + bands[1].shape[-1:], working_dtype("slogdet", *(x.dtype for x in bands)))


def _pivots_forward(eliminate: Callable[..., Any], *bands: Array) -> Array:
    lower, diag, upper = (unrepeated(x, x.ndim - 1) for x in bands)
    shape, dtype = _pivots_result(lower, diag, upper)
    # Minors depend on lower * upper alone. With the smaller of the two below, the multipliers stay small.
    heavy = abs(lower) > abs(upper)
    if np.count_nonzero(heavy):
        lower, upper = np.where(heavy, upper, lower), np.where(heavy, lower, upper)
    pivots, _ = eliminate(diag[..., None], lower, diag, upper, Spec((*shape, 1), dtype), pivots=True)
    whole = _pivots_result(*bands).shape
    return pivots[..., 0] if whole == shape else np.broadcast_to(pivots[..., 0], whole)


#: Pivots whose product is the determinant, as constants.
_pivots = Op(
    "tridiagonal_pivots",
    partial(_pivots_forward, _eliminate),
    None,
    _pivots_result,
    "batched",
    cuda=partial(_pivots_forward, _eliminate_on_gpu),
)


def _recur_cpu(b: np.ndarray, near: np.ndarray, far: np.ndarray, spec: Spec) -> tuple[np.ndarray, Array]:
    batch, n = spec.shape[:-2], spec.shape[-2]
    arrays, steps = zip(*[members(x, 1, batch, spec.dtype) for x in (b[..., 0], near, far)])
    out = np.empty((math.prod(batch), n), spec.dtype)
    run_chunks(recur, len(out), _ROW_NS * n, arrays, steps, out)
    return out.reshape(spec.shape), np.False_


def _recur_transposed(g: Array, near: Array, far: Array) -> Array:
    backwards = _recur(g[..., ::-1, :], shifted(near[..., ::-1], 1), shifted(far[..., ::-1], 2), lenient=True)
    return backwards[..., ::-1, :]


#: `_recur(b, near, far)` is x with x[i] = near[i] x[i - 1] + far[i] x[i - 2] + b[i], for one column b.
_recur: Op = solve_op(
    "linear_recurrence",
    2,
    _recur_cpu,
    _recur_transposed,
    lambda y, x, wanted: tuple(-row_products(y, shifted(x, places, -2)) for places in (1, 2)),
    on_first_use("nbops.linalg._tridiagonal._cuda.elimination:recur"),
)


def _project_inverse(lower: Array, diag: Array, upper: Array) -> Gradients:
    """The three middle diagonals of A⁻ᵀ, in O(n) and with no division by a minor, which may be zero.

    Leading minors obey θ[i + 1] = diag[i] θ[i] - lower[i - 1] upper[i - 1] θ[i - 1], and trailing ones the
    transposed recurrence. A cofactor is a product of one of each. Dividing step i by any constant changes
    no ratio, and dividing it by its pivot keeps θ within 1.
    """
    pivots = _pivots(lower, diag, upper)
    below, above = lower / pivots[..., :-1], upper / pivots[..., 1:]
    near, far = padded(diag / pivots, 1, 0), padded(-below * above, 2, 0)
    first = np.eye(near.shape[-1], 1, dtype=pivots.dtype)
    leading = _recur(first, near, far)[..., 0]
    trailing = _recur_transposed(first[::-1], near, far)[..., 0] / leading[..., -1:]
    across = -leading[..., :-2] * trailing[..., 2:]
    return (
        across * above / pivots[..., :-1],
        leading[..., :-1] * trailing[..., 1:] / pivots,
        across * below / pivots[..., 1:],
    )


#: `tridiagonal_slogdet(lower, diag, upper)`
tridiagonal_slogdet = slogdet_op(
    "tridiagonal_slogdet", 3, lambda *bands: slogdet_of_pivots(_pivots(*bands)), _project_inverse, on_gpu=True
)
