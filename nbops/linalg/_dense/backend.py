"""Which code factors or solves a batch of plain arrays: one of the two layouts of our kernels, or LAPACK.

Shapes and pivots have been checked. A status is as `plan` describes. No choice here depends on the
number of threads. An op's forward function takes this module, or its twin for a GPU, as `backend`.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbops._backend import inline, run_chunks
from nbops._backend.simd.packs import PACK_BYTES, is_widened
from nbops._core import IN_ORDER, Shape, kernel_input, members, on_first_use, unrepeated
from nbops.linalg._dense import lapack
from nbops.linalg._dense._cpu import kernels as dense
from nbops.linalg._dense._cpu import plan
from nbops.linalg._dense._cpu.across import ACROSS
from nbops.linalg._dense._cpu.along import ALONG
from nbops.linalg._dense._cpu.cholesky import cholesky_kernel
from nbops.linalg._dense.checks import in_double

# The largest orders for each method: where their times crossed on two Zen 4 cores, in every dtype.
_MOST_ACROSS = 30
# Along its rows, a narrow right side is mostly padding.
_MOST_ACROSS_IF_NARROW, _NARROW = 36, 4
_MOST_ACROSS_IN_EMPTY_LANES = 8
_MOST_ALONG = 640
# LAPACK has threads inside a matrix and we only between matrices, so it wins sooner for a lone one.
_MOST_ALONG_ALONE = 384
# Right sides that are solved together: enough to hide latency, and few enough to stay in the cache.
_STRIP = 64
# From so many members for each distinct matrix, one call of LAPACK with all their right sides is faster.
_FEWEST_SHARERS = 64

_INT32 = np.dtype(np.int32)
_NO_PIVOTS = np.empty((1, 0), _INT32), IN_ORDER
# Making an identity is a fifth of the time to invert a tiny matrix.
_MOST_ROWS_CACHED = 16
_small_identity = functools.cache(np.eye)
_NO_LOGS: dict[str, np.ndarray] = {char: np.empty(0, char.lower()) for char in "fdFD"}


def on_gpu(forward: Callable[..., Any]) -> Callable[..., Any]:
    """An op's `cuda`, from its `cpu`."""
    return on_first_use("nbops.linalg._dense._cuda.backend:run", forward)


class _Kernels(NamedTuple):
    factor: Callable[..., int]
    solve: Callable[..., int]
    sweeps: Callable[..., int]
    cholesky: Callable[..., int]


_ACROSS, _ALONG = (
    _Kernels(
        dense.factor_kernel(layout),
        dense.solve_kernel(layout),
        dense.sweep_kernel(layout),
        cholesky_kernel(layout),
    )
    for layout in (ACROSS, ALONG)
)


class _Route(NamedTuple):
    """How our kernels take a batch of one shape. Lengths are in elements, and times for one member."""

    kernels: _Kernels
    members: int
    group: int
    step: int
    strips: tuple[int, int]
    scratch: int
    read_ns: float
    factor_ns: float
    sweep_ns: float


@inline
def arrangement(
    count: int, m: int, n: int, width: int, lanes: int, group: int, may_go_across: bool
) -> tuple[bool, int, int, tuple[int, int], int]:
    """Whether to go across, the members in a group, the row step, the strips, and the scratch space."""
    most = _MOST_ACROSS_IF_NARROW if 0 < width <= _NARROW else _MOST_ACROSS
    most = most if count >= group else _MOST_ACROSS_IN_EMPTY_LANES
    across = may_go_across and max(m, n) <= most and width <= _STRIP // 2
    # Rows that are a power of two apart would crowd a column into a few sets of the cache.
    if across:
        strip, step, strip_step = width, (n + (n % lanes == 0)) * group, width * group
    else:
        group, strip = 1, min(width, _STRIP)
        step, strip_step = (-(-n // lanes) | 1) * lanes, (-(-strip // lanes) | 1) * lanes
    # A transposition may run a square past the end, and alignment takes a pack.
    return across, group, step, (strip, strip_step), m * (step + strip_step) + lanes * (group + 1)


@functools.lru_cache(maxsize=256)
def _route(batch: Shape, m: int, n: int, width: int, dtype: np.dtype) -> _Route | None:
    """For `width` right sides; None stands for LAPACK."""
    count, parts = math.prod(batch), 2 if dtype.kind == "c" else 1
    most = _MOST_ALONG if count > 1 else _MOST_ALONG_ALONE
    lanes = PACK_BYTES * parts // dtype.itemsize
    # A row takes a pack at least, so a tall and thin matrix would need many times its size in scratch space.
    if m * max(n, lanes) > most**2 or (n > _STRIP and n * width > 4 * most**2):
        return None
    group = lanes << is_widened(parts == 2)
    across, group, step, strips, scratch = arrangement(count, m, n, width, lanes, group, True)
    kernels, padded = (_ACROSS, width) if across else (_ALONG, width + lanes)
    product_ns = 0.5 * parts**2 / lanes
    times = 0.8 * parts * m * (n + width), product_ns * m * n * min(m, n) / 3, product_ns * n * n * padded / 2
    return _Route(kernels, count, group, step, strips, scratch, *times)


def _pivot_members(pivots: np.ndarray | None, batch: Shape) -> tuple[np.ndarray, np.ndarray]:
    return _NO_PIVOTS if pivots is None else members(pivots, 1, batch, _INT32)


def _run_chunk(start: int, stop: int, kernel: Callable[..., int], route: _Route, args: Any) -> int:
    space, swaps = np.empty(route.scratch, args[0].dtype), np.empty(args[0].shape[1] * route.group, _INT32)
    return kernel(start, stop, space, swaps, route.step, *args)


def _run(kernel: Callable[..., int], route: _Route, cost_ns: float, *args: Any) -> int:
    """`args` start with the matrices."""
    if route.members == 1:
        return _run_chunk(0, 1, kernel, route, args)
    return min(
        run_chunks(_run_chunk, route.members, route.read_ns + cost_ns, kernel, route, args, grain=route.group)
    )


def without_repeats(a: np.ndarray) -> np.ndarray | None:
    """The distinct members of a batch that a broadcast view repeats; None if it repeats none."""
    if 0 not in a.strides:
        return None
    distinct = unrepeated(a, a.ndim - 2)
    return distinct if distinct.size < a.size else None


def repeated(x: np.ndarray, batch: Shape) -> np.ndarray:
    return np.broadcast_to(x, batch + x.shape[len(batch) :]).copy()


def repeated_status(status: int, distinct: np.ndarray, batch: Shape) -> int:
    if status in (plan.NOT_FINITE, plan.NO_FAILURE):
        return status
    return int(np.ravel_multi_index(np.unravel_index(status, distinct.shape[:-2]), batch))


def identity(n: int, dtype: np.dtype) -> np.ndarray:
    """The right side for an inverse in `dtype`. It may be shared, and so is not to be written to."""
    return (_small_identity if n <= _MOST_ROWS_CACHED else np.eye)(n, dtype=in_double(dtype))


def factor(a: np.ndarray, dtype: np.dtype, options: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The packed LU factors, LAPACK's pivots counted from 0, and a status."""
    batch, (m, n) = a.shape[:-2], a.shape[-2:]
    if (distinct := without_repeats(a)) is not None:
        lu, pivots, status = factor(distinct, dtype, options)
        return repeated(lu, batch), repeated(pivots, batch), repeated_status(status, distinct, batch)
    route = _route(batch, m, n, 0, dtype)
    if route is None and a.size:
        return lapack.factor(a, dtype, options)
    lu, pivots = np.empty(a.shape, dtype), np.empty((*batch, min(m, n)), _INT32)
    if route is None or not lu.size:
        return lu, pivots, plan.NO_FAILURE
    operands = *members(a, 2, batch, dtype), pivots.reshape(route.members, -1), IN_ORDER
    outputs = lu.ravel(), _NO_LOGS[dtype.char]
    return (
        lu,
        pivots,
        _run(route.kernels.factor, route, route.factor_ns, *operands, *outputs, options | plan.DECOMPOSE),
    )


def determinant(a: np.ndarray, pivots: np.ndarray | None, dtype: np.dtype, logarithm: bool) -> Any:
    """The determinant, or its sign and logarithm, of `a`; with `pivots`, `a` holds the LU factors."""
    batch, n, logs = a.shape[:-2], a.shape[-1], _NO_LOGS[dtype.char]
    if pivots is None and (distinct := without_repeats(a)) is not None:
        once = determinant(distinct, None, dtype, logarithm)
        return tuple(repeated(x, batch) for x in once) if logarithm else repeated(once, batch)
    route = _route(batch, n, n, 0, dtype)
    if not a.size:
        values, logs = np.ones(batch, dtype), np.zeros(batch, logs.dtype)
    elif route is None:
        values, logs = lapack.determinant(a, pivots, dtype, logarithm)
    else:
        values, options = np.empty(batch, dtype), plan.DETERMINANT | (plan.DECOMPOSE if pivots is None else 0)
        if logarithm:
            logs, options = np.empty(batch, logs.dtype), options | plan.LOGARITHM
        operands = *members(a, 2, batch, dtype), *_pivot_members(pivots, batch)
        _run(route.kernels.factor, route, route.factor_ns, *operands, values.ravel(), logs.ravel(), options)
    return (values[()], logs[()]) if logarithm else values[()]


def solve(
    a: np.ndarray,
    pivots: np.ndarray | None,
    b: np.ndarray,
    batch: Shape,
    dtype: np.dtype,
    options: int,
    sweeps: tuple[int, int],
) -> tuple[np.ndarray, int]:
    """Apply the sweeps to `b`. The status counts along `batch`."""
    n, width = b.shape[-2:]
    if not n or not width or 0 in batch:
        return np.empty((*batch, n, width), dtype), plan.NO_FAILURE
    route = _route(batch, n, n, width, dtype)
    if route is not None and route.members > 1:
        a = unrepeated(a, a.ndim - 2)
        sharers = route.members * n * n // a.size
        if sharers > 1 and options & plan.DECOMPOSE:
            a, pivots, _ = factor(a, dtype, 0)
            options ^= plan.DECOMPOSE
        if sharers >= _FEWEST_SHARERS and n > _MOST_ACROSS and width < 4:
            route = None
    if route is None:
        return lapack.solve(a, pivots, b, batch, dtype, options, sweeps)
    out, cost_ns = np.empty((*batch, n, width), dtype), 2 * route.sweep_ns
    args = *members(a, 2, batch, dtype), *members(b, 2, batch, dtype), out.ravel(), *route.strips
    if options & plan.DECOMPOSE:
        return out, _run(route.kernels.solve, route, route.factor_ns + cost_ns, *args)
    return out, _run(
        route.kernels.sweeps, route, cost_ns, *args, *_pivot_members(pivots, batch), options, *sweeps
    )


def cholesky(a: np.ndarray, dtype: np.dtype, upper: bool) -> tuple[np.ndarray, int]:
    """The factor, which is all NaN for a member that is not positive definite, and a status."""
    batch, n = a.shape[:-2], a.shape[-1]
    if (distinct := without_repeats(a)) is not None:
        out, status = cholesky(distinct, dtype, upper)
        return repeated(out, batch), repeated_status(status, distinct, batch)
    route = _route(batch, n, n, 0, dtype)
    if route is None and a.size:
        return lapack.cholesky(a, dtype, upper)
    out = np.empty(a.shape, dtype)
    if route is None or not out.size:
        return out, plan.NO_FAILURE
    operands = members(a, 2, batch, dtype)
    return out, _run(route.kernels.cholesky, route, route.factor_ns / 2, *operands, out.ravel(), upper)


def permutations(pivots: np.ndarray, m: int, inverse: bool) -> np.ndarray:
    """The order of m rows after LAPACK's exchanges, or the order that undoes them."""
    out = np.empty((*pivots.shape[:-1], m), _INT32)
    if out.size:
        count = out.size // m
        listed = kernel_input(pivots, _INT32).reshape(count, pivots.shape[-1])
        run_chunks(dense.permutations, count, 2 * m, listed, out.reshape(count, m), inverse)
    return out
