"""Which code factors or solves a batch of plain arrays: one of the two layouts of our kernels, or LAPACK.

Shapes and pivots have been checked. Each function's last result is a status, as `plan` describes.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbops._core import Shape, kernel_input, members, unrepeated
from nbops._jit import run_chunks
from nbops._jit.simd.packs import PACK_BYTES
from nbops.linalg import _lapack
from nbops.linalg._cpu import dense, plan

# The limits below are on the bytes of one matrix's row, or column if that is longer. They are where the
# curves of asv_bench/linalg_curves.py cross, on two Zen 4 cores.
_MOST_ACROSS = 24
_MOST_ALONG = 384
_MOST_ALONG_ALONE = 128
_STRIP = 64
_MOST_RIGHT_SIDE_ACROSS = 1024

_NO_PIVOTS = np.empty((1, 0), np.int32), np.zeros((1, 2), np.int64)


class _Route(NamedTuple):
    """How our kernels take matrices of one shape."""

    kernels: dense.Kernels
    group: int
    step: int
    strip: int
    strip_step: int
    scratch: int
    read_ns: float
    factor_ns: float
    sweep_ns: float


@functools.lru_cache(maxsize=256)
def _route(m: int, n: int, width: int, dtype: np.dtype) -> _Route:
    """`width` is the number of right sides."""
    parts = 2 if dtype.kind == "c" else 1
    lanes = PACK_BYTES * parts // dtype.itemsize
    if max(m, n) <= _MOST_ACROSS and n * width <= _MOST_RIGHT_SIDE_ACROSS:
        kernels, group, strip, padded = dense.ACROSS_KERNELS, lanes, width, width
        step, strip_step = n * lanes, width * lanes
    else:
        kernels, group, strip, padded = dense.ALONG_KERNELS, 1, min(width, _STRIP), width + lanes
        # An odd number of packs, so that the rows of a column fall into all the sets of a cache.
        step, strip_step = ((-(-columns // lanes) | 1) * lanes for columns in (n, strip))
    # A transposition may run a square past the end, and alignment takes a pack.
    scratch = m * (step + strip_step) + lanes * (lanes + 1)
    product_ns = 0.5 * parts**2 / lanes
    costs = 0.6 * parts * m * (n + width), product_ns * m * n * min(m, n) / 3, product_ns * n * n * padded / 2
    return _Route(kernels, group, step, strip, strip_step, scratch, *costs)


def _run(kernel: Callable[..., int], route: _Route, count: int, cost_ns: float, *args: Any) -> int:
    """`args` start with the matrices."""
    dtype, swaps = args[0].dtype, args[0].shape[1] * route.group

    def loop(start: int, stop: int) -> int:
        return kernel(
            start, stop, np.empty(route.scratch, dtype), np.empty(swaps, np.int32), route.step, *args
        )

    return min(run_chunks(loop, count, route.read_ns + cost_ns, grain=route.group))


def _is_large(m: int, n: int, count: int) -> bool:
    """LAPACK has threads inside one matrix, and we between matrices; so it wins sooner for a lone one."""
    return m * n > (_MOST_ALONG if count > 1 else _MOST_ALONG_ALONE) ** 2


def factor(a: np.ndarray, dtype: np.dtype, options: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The packed LU factors, and LAPACK's pivots from 0."""
    batch, (m, n) = a.shape[:-2], a.shape[-2:]
    count = math.prod(batch)
    if count and _is_large(m, n, count):
        return _lapack.factor(a, dtype, options)
    lu, pivots = np.empty(a.shape, dtype), np.empty((*batch, min(m, n)), np.int32)
    if not lu.size:
        return lu, pivots, plan.NO_FAILURE
    route, flat = _route(m, n, 0, dtype), lu.ravel()
    outputs = pivots.reshape(count, -1), _NO_PIVOTS[1], flat, flat, _no_logs(dtype)
    options |= plan.DECOMPOSE | plan.KEEP_FACTORS
    operands = members(a, 2, batch, dtype)
    return lu, pivots, _run(route.kernels.factor, route, count, route.factor_ns, *operands, *outputs, options)


@functools.cache
def _no_logs(dtype: np.dtype) -> np.ndarray:
    return np.empty(0, np.finfo(dtype).dtype)


def determinant(a: np.ndarray, pivots: np.ndarray | None, dtype: np.dtype, logarithm: bool) -> Any:
    """The determinant, or its sign and logarithm, of `a`; with `pivots`, `a` holds the LU factors."""
    batch, n = a.shape[:-2], a.shape[-1]
    count = math.prod(batch)
    if not a.size:
        values, logs = np.ones(batch, dtype), np.zeros(batch, _no_logs(dtype).dtype)
    elif _is_large(n, n, count):
        values, logs = _lapack.determinant(a, pivots, dtype, logarithm)
    else:
        values, logs, route = np.empty(batch, dtype), _no_logs(dtype), _route(n, n, 0, dtype)
        options = plan.DETERMINANT | (plan.DECOMPOSE if pivots is None else plan.PIVOTED)
        if logarithm:
            logs, options = np.empty(batch, logs.dtype), options | plan.LOGARITHM
        operands = *members(a, 2, batch, dtype), *_pivot_members(pivots, batch)
        outputs = (values.ravel(),) * 2 + (logs.ravel(),)
        _run(route.kernels.factor, route, count, route.factor_ns, *operands, *outputs, options)
    return (values[()], logs[()]) if logarithm else values[()]


def _pivot_members(pivots: np.ndarray | None, batch: Shape) -> tuple[np.ndarray, np.ndarray]:
    return _NO_PIVOTS if pivots is None else members(pivots, 1, batch, np.int32)


def solve(
    a: np.ndarray,
    pivots: np.ndarray | None,
    b: np.ndarray | None,
    batch: Shape,
    dtype: np.dtype,
    options: int,
    sweeps: tuple[int, int],
) -> tuple[np.ndarray, int]:
    """Apply the sweeps to `b`, or to the identity if it is None. The status counts along `batch`."""
    n, count = a.shape[-1], math.prod(batch)
    width = n if b is None else b.shape[-1]
    if not n * count * width:
        return np.empty((*batch, n, width), dtype), plan.NO_FAILURE
    matrices, steps = members(a, 2, batch, dtype) if n <= _MOST_ALONG_ALONE else (None, None)
    distinct = math.prod(unrepeated(a, a.ndim - 2).shape[:-2]) if matrices is None else len(matrices)
    if distinct < count and options & plan.DECOMPOSE:
        a, pivots, _ = factor(unrepeated(a, a.ndim - 2), dtype, 0)
        return solve(a, pivots, b, batch, dtype, options ^ plan.DECOMPOSE | plan.PIVOTED, sweeps)
    if _is_large(n, max(n, width // 8), count) or (n > _MOST_ACROSS and distinct * 8 < count):
        return _lapack.solve(a, pivots, b, batch, dtype, options, sweeps)
    if matrices is None:
        matrices, steps = members(a, 2, batch, dtype)
    out, route = np.empty((*batch, n, width), dtype), _route(n, n, width, dtype)
    right_side = (matrices, steps) if b is None else members(b, 2, batch, dtype)
    todo = (options | (plan.INVERT if b is None else 0), *sweeps, width, route.strip, route.strip_step)
    cost_ns = 2 * route.sweep_ns + (route.factor_ns if options & plan.DECOMPOSE else 0)
    operands = matrices, steps, *_pivot_members(pivots, batch), *right_side
    return out, _run(route.kernels.solve, route, count, cost_ns, *operands, out.ravel(), todo)


def cholesky(a: np.ndarray, dtype: np.dtype, upper: bool) -> tuple[np.ndarray, int]:
    """The factor; all NaN for a member that is not positive definite."""
    batch, n = a.shape[:-2], a.shape[-1]
    count = math.prod(batch)
    if count and _is_large(n, n, count):
        return _lapack.cholesky(a, dtype, upper)
    out = np.empty(a.shape, dtype)
    if not out.size:
        return out, plan.NO_FAILURE
    route, operands = _route(n, n, 0, dtype), members(a, 2, batch, dtype)
    return out, _run(route.kernels.cholesky, route, count, route.factor_ns / 2, *operands, out.ravel(), upper)


def permutations(pivots: np.ndarray, m: int) -> np.ndarray:
    """The order of m rows after LAPACK's exchanges."""
    out = np.empty((*pivots.shape[:-1], m), np.int32)
    if out.size:
        count = out.size // m
        listed = kernel_input(pivots, np.int32).reshape(count, pivots.shape[-1])
        run_chunks(dense.permutations, count, 2 * m, listed, out.reshape(count, m))
    return out
