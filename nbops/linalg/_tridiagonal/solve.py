"""Tridiagonal systems and determinants, with partial pivoting."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nbops._backend import inline
from nbops._backend.simd.packs import PACK_BYTES
from nbops._core import (
    IN_ORDER,
    Array,
    Gradients,
    Op,
    Signature,
    Spec,
    Wanted,
    as_array,
    lies_on_gpu,
    on_first_use,
    portable,
    unrepeated,
)
from nbops._families.batched import Loops, ResultRule, batched
from nbops._families.batched.loops import Schedule, Sizes
from nbops.linalg._dense.checks import promoted, slogdet_dtypes
from nbops.linalg._structured import (
    failure,
    padded,
    row_products,
    shifted,
    slogdet_of_pivots,
    slogdet_op,
    solve_op,
)
from nbops.linalg._tridiagonal._cpu import passes
from nbops.linalg._tridiagonal._cpu.elimination import scratch_rows, solve_in_lanes, solve_one_by_one
from nbops.linalg._tridiagonal.unbounded import SHORT, mend, smallest_accurate

BANDS = "lower(n-1), diag(n), upper(n-1)"
# Longer systems than fit in this much scratch space are eliminated twice, a block at a time.
_SCRATCH_BYTES = 2**22
# Lanes cost the same however few are in use: about as much as this many systems solved one by one.
_FEWEST_IN_LANES = 3
_ROW_NS = 3
_eliminate_on_gpu = on_first_use("nbops.linalg._tridiagonal._cuda:eliminate")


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
    bands = as_array(lower, "lower"), as_array(diag, "diag"), as_array(upper, "upper")
    return tridiagonal_solve(as_array(b, "b"), *bands)


@inline
def _schedule(first: Sizes, x: Sizes, itemsize: int, parts: int, may_use_lanes: bool) -> Schedule:
    count, n, k = x
    in_lanes = may_use_lanes and count * k >= _FEWEST_IN_LANES
    width = PACK_BYTES * parts // itemsize if in_lanes else 1
    block = min(n + (n == 0), _SCRATCH_BYTES // (4 * width * itemsize))
    return Schedule(_ROW_NS * n, in_lanes, False, width, scratch_rows(n, block) * width, 0, (block,))


_LOOPS = Loops(
    Signature("lower(m,1), diag(n,1), upper(m,1), b(n,k) -> x(n,k), marks(k)"),
    solve_one_by_one,
    solve_in_lanes,
    _schedule,
    params={"pivots": False},
    arguments=("lower", "diag", "upper", "b", "x", IN_ORDER, "marks", "pivots"),
    by_columns=True,
)
#: The solution, and for each of its columns whether the matrix is singular.
_elimination = batched(
    "tridiagonal_elimination",
    f"b(n,k?), {BANDS} -> (n,k?), (k?)",
    promoted(0, 1, 2, 3, then=lambda dtype: (dtype, np.dtype(np.int8))),
    [_LOOPS],
    None,
    failure=failure,
)
#: It changes `x`, which must be a new result of the elimination.
_mend = batched("tridiagonal_mend", f"b(n,k?), {BANDS}, x(n,k?) -> ()", lambda *_: np.dtype(bool), mend, None)


def _eliminate(*system: Any, pivots: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """As on a GPU, the last of `system` is the result's `Spec`."""
    x, singular = _elimination(*system[:-1], pivots=pivots, strict=False)
    return x, singular[..., 0]


def _solve_cpu(*system: Any) -> tuple[np.ndarray, np.ndarray]:
    x, singular = _eliminate(*system)
    # A first look, which spares most programs the compilation of `mend`.
    if x.shape[-2] > SHORT and np.count_nonzero(abs(x[..., -1, :]) < smallest_accurate(x)):
        _mend(*system[:-1], x)
    return x, singular


def _solve_njit(*system: Any) -> Any:
    x = _elimination(*system, function="solve_tridiagonal")[0]
    return x.after(_mend(*system, x)).source


def _project(y: Array, x: Array, wanted: Wanted) -> Gradients:
    return (
        row_products(y[..., 1:, :], x[..., :-1, :]) if wanted[0] else None,
        row_products(y, x) if wanted[1] else None,
        row_products(y[..., :-1, :], x[..., 1:, :]) if wanted[2] else None,
    )


#: `tridiagonal_solve(b, lower, diag, upper)`
tridiagonal_solve: Op = solve_op(
    "solve_tridiagonal",
    BANDS,
    _solve_cpu,
    lambda g, lower, diag, upper: tridiagonal_solve(g, upper, diag, lower, lenient=True),
    _project,
    _eliminate_on_gpu,
    njit=_solve_njit,
)
_product = batched(
    "tridiagonal_product",
    f"x(n,k), {BANDS} -> (n,k)",
    promoted(0, 1, 2, 3),
    passes.multiply,
    None,
    cost_ns=0.7,
)


def tridiagonal_product(x: Array, *bands: Array) -> Array:
    """A x. On any but NumPy's arrays it is a composite, which `jit` fuses and the tape differentiates."""
    if all(type(y) is np.ndarray for y in (x, *bands)):
        return _product(x, *bands)
    (lower, diag, upper), edge = (band[..., None] for band in bands), min(1, x.shape[-2])
    below, above = padded(lower * x[..., :-1, :], edge, 0, -2), padded(upper * x[..., 1:, :], 0, edge, -2)
    return below + diag * x + above


_pivots_result = ResultRule("tridiagonal_pivots", f"{BANDS} -> (n)", promoted(0, 1, 2))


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
_pivots = _pivots_result.op(
    partial(_pivots_forward, _eliminate), None, cuda=partial(_pivots_forward, _eliminate_on_gpu)
)


@inline
def _recur_member(b: np.ndarray, near: np.ndarray, far: np.ndarray, out: np.ndarray) -> None:
    x = before = out.dtype.type(0)
    for i in range(len(out)):
        x, before = near[i] * x + (far[i] * before + b[i, 0]), x
        out[i, 0] = x


_recurrence = batched(
    "second_order_recurrence", "b(n,1), near(n), far(n) -> (n,1)", promoted(0, 1, 2), _recur_member, None
)


def _run_recurrence(b: Array, near: Array, far: Array, spec: Spec) -> tuple[Array, Any]:
    return _recurrence(b, near, far), np.False_


def _recur_transposed(g: Array, near: Array, far: Array) -> Array:
    backwards = _recur(g[..., ::-1, :], shifted(near[..., ::-1], 1), shifted(far[..., ::-1], 2), lenient=True)
    return backwards[..., ::-1, :]


#: `_recur(b, near, far)` is x with x[i] = near[i] x[i - 1] + far[i] x[i - 2] + b[i], for one column b.
_recur: Op = solve_op(
    "linear_recurrence",
    "near(n), far(n)",
    _run_recurrence,
    _recur_transposed,
    lambda y, x, wanted: tuple(-row_products(y, shifted(x, places, -2)) for places in (1, 2)),
    _run_recurrence,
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


_determinant = batched(
    "tridiagonal_determinant",
    f"{BANDS} -> (), ()",
    promoted(0, 1, 2, then=slogdet_dtypes),
    passes.determine,
    None,
    cost_ns=7,
)


def _slogdet(*bands: Array) -> tuple[Array, Array]:
    return slogdet_of_pivots(_pivots(*bands)) if any(map(lies_on_gpu, bands)) else _determinant(*bands)


#: `tridiagonal_slogdet(lower, diag, upper)`
tridiagonal_slogdet = slogdet_op(
    "tridiagonal_slogdet",
    BANDS,
    _slogdet,
    _project_inverse,
    on_gpu=True,
    examples=lambda dtype: [((np.ones(1, dtype), np.full(2, 2, dtype), np.ones(1, dtype)), {})],
)
