"""The dense kernels as `Loops`, and which code takes a batch: one of their two layouts, LAPACK, or a GPU's.

No choice here depends on the number of threads.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._backend import inline
from nbops._backend.simd import larger, smaller
from nbops._backend.simd.packs import PACK_BYTES, is_widened
from nbops._core import IN_ORDER, Signature, on_first_use
from nbops._families.batched.driver import Form
from nbops._families.batched.loops import Loops, Schedule, Sizes
from nbops.linalg._dense import lapack
from nbops.linalg._dense._cpu import plan, unrolled
from nbops.linalg._dense._cpu.across import ACROSS
from nbops.linalg._dense._cpu.along import ALONG
from nbops.linalg._dense._cpu.cholesky import cholesky_kernel
from nbops.linalg._dense._cpu.kernels import factor_kernel, solve_kernel, sweep_kernel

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
# A kernel for one shape takes up to a second to compile, and its code grows as the cube of the order.
_FEWEST_UNROLLED, _MOST_PRODUCTS_UNROLLED = 10_000, 330
_WIDENS_REALS = is_widened(False)
_NO_PIVOTS, _NO_LOGS = np.empty((1, 0), np.int32), np.empty((0, 1))
_NONE_GIVEN = _NO_PIVOTS, IN_ORDER


@functools.cache
def _scheduler(factoring: float, solves: bool) -> Callable[..., Schedule]:
    """`factoring` is the work beside that of LU, and `solves` says whether the result is a solution."""

    @inline
    def schedule(a: Sizes, result: Sizes, itemsize: int, parts: int, may_go_across: bool) -> Schedule:
        (distinct, m, n), count, width = a, result[0], result[2] * solves
        lanes = PACK_BYTES * parts // itemsize
        group = 2 * lanes if _WIDENS_REALS and parts == 1 else lanes
        most = _MOST_ACROSS_IF_NARROW if 0 < width <= _NARROW else _MOST_ACROSS
        most = most if count >= group else _MOST_ACROSS_IN_EMPTY_LANES
        across = may_go_across and m <= most and n <= most and width <= _STRIP // 2
        # Rows that are a power of two apart would crowd a column into a few sets of the cache.
        if across:
            strip, step, strip_step = width, (n + (n % lanes == 0)) * group, width * group
        else:
            group, strip = 1, smaller(width, _STRIP)
            step, strip_step = (-(-n // lanes) | 1) * lanes, (-(-strip // lanes) | 1) * lanes
        # A transposition may run a square past the end, and alignment takes a pack.
        work = m * (step + strip_step) + lanes * (group + 1)

        most = _MOST_ALONG if count > 1 else _MOST_ALONG_ALONE
        # A row takes a pack at least, so a tall, thin matrix would need many times its size in scratch.
        is_large = m * larger(n, lanes) > most * most or (n > _STRIP and n * width > 4 * most * most)
        is_shared = count >= _FEWEST_SHARERS * distinct and n > _MOST_ACROSS and 0 < width < _NARROW
        products = factoring * m * n * smaller(m, n) / 3 + n * n * (
            width if across else width + lanes * solves
        )
        cost_ns = 0.8 * parts * m * (n + width) + 0.5 * parts * parts / lanes * products
        return Schedule(
            cost_ns, across, is_large or is_shared, group, work, m * group, (step, strip, strip_step)
        )

    return schedule


def _loops(takes: str, kernel: Callable[..., Any], elsewhere: str, **fields: Any) -> Loops:
    """`elsewhere` names the function that does the same through LAPACK, and its twin for a GPU."""
    factoring = {sweep_kernel: 0, cholesky_kernel: 0.5}.get(kernel, 1)
    return Loops(
        Signature(takes),
        kernel(ALONG),
        kernel(ACROSS),
        _scheduler(factoring, solves=kernel in (solve_kernel, sweep_kernel)),
        library=getattr(lapack, elsewhere),
        cuda=on_first_use(f"nbops.linalg._dense._cuda.backend:{elsewhere}"),
        **fields,
    )


def _unrolled_solve(dtype: np.dtype, a: Form, b: Form) -> tuple[Callable[..., int], float] | None:
    count, n, k = a.stacked[0], *b.stacked[1:]
    products = n * n * (n / 3 + k)
    is_small = n > 1 and 0 < k <= n and products <= _MOST_PRODUCTS_UNROLLED
    if dtype.kind == "f" and is_small and count >= _FEWEST_UNROLLED and len(a.steps) == len(b.steps) == 1:
        return unrolled.solve_kernel(n, k), 0.2 * products + 0.2 * n * (n + k)
    return None


@inline
def lu_sweeps(trans: int) -> tuple[int, int]:
    """Those that solve with packed factors, for the flags TRANSPOSED and CONJUGATED."""
    lower, upper = plan.LOWER | plan.UNIT | trans, plan.UPPER | trans
    return (upper, lower) if trans & plan.TRANSPOSED else (lower, upper)


def determinant_loops(logarithm: bool) -> list[Loops]:
    """From the factors, if a call has them, or else from the matrix."""
    results, logs = ("out(1,1), logs(1)", "logs") if logarithm else ("out(1,1)", _NO_LOGS)
    loops = functools.partial(_loops, kernel=factor_kernel, elsewhere="determinant", in_double=True)
    return [
        loops(f"lu(n,n), piv(n) -> {results}", arguments=("lu", "piv", "out", _NO_PIVOTS, logs, False)),
        loops(f"a(n,n) -> {results}", arguments=("a", _NONE_GIVEN, "out", _NO_PIVOTS, logs, False)),
    ]


def sweep_loops(matrix: str, poisons: bool = False) -> Loops:
    """A matrix that is named `lu` comes with pivots."""
    takes, pivots = ("lu(n,n), piv(n)", "piv") if matrix == "lu" else (f"{matrix}(n,n)", _NONE_GIVEN)
    params = {"poisons": poisons, "check": False, "sweeps": plan.LU_SWEEPS}
    arguments = matrix, pivots, "b", "x", *params
    return _loops(f"{takes}, b(n,k) -> x(n,k)", sweep_kernel, "sweep", params=params, arguments=arguments)


FACTOR = _loops(
    "a(m,n) -> lu(m,n), piv(m&n)",
    factor_kernel,
    "factor",
    params={"check": False},
    arguments=("a", _NONE_GIVEN, "lu", "piv", _NO_LOGS, "check"),
)
CHOLESKY = _loops("a(n,n) -> (n,n)", cholesky_kernel, "cholesky", params={"upper": False}, in_double=True)
#: From the factors, if a call has them. The solution for a singular matrix is NaN.
SOLVE = [
    sweep_loops("lu", poisons=True),
    _loops("a(n,n), b(n,k) -> (n,k)", solve_kernel, "solve", in_double=True, for_shape=_unrolled_solve),
]
