"""The kernels as `Loops`, and which code takes a batch: one of their two layouts, or NumPy's or CuPy's.

The layouts give the same bits, and no choice here depends on the number of threads.
"""

import functools
from collections.abc import Callable
from typing import Any

from nbops._backend import inline
from nbops._backend.simd import larger, smaller
from nbops._backend.simd.packs import is_widened
from nbops._core import Signature
from nbops._families.batched.loops import Loops, Schedule, Sizes
from nbops.linalg._dense._cpu.layout import Block, Layout
from nbops.linalg._spectral import library
from nbops.linalg._spectral._cpu import eigh, expm, least_squares, qr, svd
from nbops.linalg._spectral._cpu.workspace import FOR_PRODUCTS, PACK, WIDE, after

# The limits are where the times crossed on two Zen 3 cores. Beyond this, a group is too far from the cache.
_MOST_BYTES_IN_LANES = 1_200_000
# Many right sides, or all the vectors of a tall matrix, would need more than this.
_MOST_BYTES = 1 << 23
# Up to so many elements, a lone matrix takes as long as a group, so one compilation serves both.
_MOST_ELEMENTS_IN_EMPTY_LANES = 16
#: For each value, times the order. Two or three sweeps in all are usual.
_ITERATES = {"most_sweeps": 30}


@functools.cache
def _compiled(kernel: Callable[..., Any], layouts: tuple[Layout, Layout]) -> tuple[Any, Any]:
    return kernel(layouts[0]), kernel(layouts[1])


def _loops(
    takes: str,
    kernel: Callable[..., Any],
    blocks: Callable[..., tuple[Block, ...]],
    elsewhere: Callable[..., tuple[Any, ...]],
    passes: float,
    orders: tuple[int, int],
    mode: int = 0,
    layouts: tuple[Layout, Layout] = WIDE,
    **fields: Any,
) -> Loops:
    """`blocks(m, n, k, mode, g)` is the kernel's scratch space, where k is the columns of its first result.

    `passes` is the work, in products of the matrix's size. `orders` are the largest that the kernel takes,
    for a lone matrix and in a batch: LAPACK has threads inside a matrix, and we only between matrices.
    """
    real_lanes = 2 * PACK if layouts is WIDE or is_widened(False) else PACK

    @inline
    def schedule(a: Sizes, result: Sizes, itemsize: int, parts: int, may_use_lanes: bool) -> Schedule:
        (_, m, n), (count, _, k), g = a, result, real_lanes if parts == 1 else PACK
        fills = 2 * count >= g or m * n <= _MOST_ELEMENTS_IN_EMPTY_LANES
        work = after(blocks(m, n, k, mode, g)[-1], 0, 0, g)[0]
        if not (may_use_lanes and fills and work * itemsize <= _MOST_BYTES_IN_LANES):
            g = 1
            work = after(blocks(m, n, k, mode, g)[-1], 0, 0, g)[0]
        most = orders[1] if count > 1 else orders[0]
        is_large = larger(m, n) * larger(smaller(m, n), PACK) > most * most or work * itemsize > _MOST_BYTES
        cost_ns = parts * (parts * passes * m * n * (0.1 * smaller(m, n) + 0.5) + 0.3 * work / g)
        return Schedule(cost_ns, g > 1, is_large and m * n > 0, g, work + PACK, 0, (mode,))

    loops = _compiled(kernel, layouts)
    return Loops(
        Signature(takes), *loops, schedule, in_double=True, library=elsewhere, cuda=elsewhere, **fields
    )


def eigh_loops(vectors: bool) -> Loops:
    takes, params = "a(n,n) -> (n), (n,k)", {"upper": False} | _ITERATES
    passes, orders = (4, (128, 288)) if vectors else (2, (80, 256))
    return _loops(
        takes, eigh.eigh_kernel, eigh.blocks, library.eigh, passes, orders, int(vectors), params=params
    )


def svd_loops(vectors: int) -> Loops:
    takes, (passes, orders) = "a(m,n) -> (k), (m,p), (q,n)", (8, (160, 340)) if vectors else (3, (80, 256))
    return _loops(takes, svd.svd_kernel, svd.blocks, library.svd, passes, orders, vectors, params=_ITERATES)


def fit_loops(inverts: bool) -> Loops:
    takes = f"a(m,n), {'rcond' if inverts else 'b'}(m,k) -> (n,k), (r), (1), (s)"
    elsewhere, params = library.pinv if inverts else library.lstsq, {"rcond": 0.0} | _ITERATES
    return _loops(
        takes,
        least_squares.fit_kernel,
        least_squares.blocks,
        elsewhere,
        4,
        (96, 256),
        int(inverts),
        params=params,
    )


QR = _loops("a(m,n) -> (m,k), (k,n)", qr.qr_kernel, qr.blocks, library.qr, 1, (256, 512))
EXPM = _loops(
    "A(n,n) -> (n,n)", expm.expm_kernel, expm.blocks, library.expm, 4, (128, 320), layouts=FOR_PRODUCTS
)
