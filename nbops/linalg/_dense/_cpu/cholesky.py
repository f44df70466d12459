"""The Cholesky kernel, written once for both layouts."""

import math
from collections.abc import Callable

import numpy as np

from nbops._backend import inline, kernel, simd
from nbops._backend.simd import packs
from nbops._backend.simd.rolled import rolled
from nbops._backend.simd.streams import Stream, prefetch
from nbops._families.batched.protocol import Members, borrowed
from nbops.linalg._dense._cpu import plan
from nbops.linalg._dense._cpu.layout import Layout, Steps
from nbops.linalg._dense._cpu.substitution import substitution


def cholesky_kernel(layout: Layout) -> Callable[..., int]:
    arrange, fetch, read, write, _, _, tiled = layout
    band, reduced, _ = substitution(fetch, tiled)

    @inline
    def decompose(work: np.ndarray, step: int, g: int, n: int, streams: tuple[Stream, ...]) -> simd.Value:
        """The upper triangle becomes U, with UᴴU the matrix, a row at a time. Gives who failed."""
        width, above = packs.pack_width(work), (0, g, step, True)
        failed, top = packs.magnitude(fetch(work, 0)) < 0, 0
        while top < n:
            left = top * g // width * width
            bottom = band(work, above, (left, step, n * g - left), top, n)
            for i in rolled(top, bottom):
                prefetch(streams, i, n)
                left, corner = i * g // width * width, i * (step + g)
                packs.store(work, i * step + left, reduced(work, above, left, step, top, i))
                square = packs.real_part(fetch(work, corner))
                failed |= square <= 0
                root = simd.sqrt(square)
                packs.store(work, i * step + left, packs.quotient(packs.load(work, i * step + left), root))
                for j in rolled(left + width, n * g, width):
                    packs.store(
                        work, i * step + j, packs.quotient(reduced(work, above, j, step, top, i), root)
                    )
                packs.store(work, corner, root)
            top = bottom
        return failed

    @kernel
    def cholesky(
        start: int,
        stop: int,
        space: np.ndarray,
        swap_space: np.ndarray,
        steps: Steps,
        matrices: Members,
        out: np.ndarray,
        upper: bool,
    ) -> int:
        step, (a, a_steps) = steps[0], borrowed(matrices)
        (work, g), n, status = arrange(space), a.shape[1], plan.NO_FAILURE
        block, whole = (0, step, n, n), (0, n, n, n)
        down, right = (step, g) if upper else (g, step)
        for first in rolled(start, stop, g):
            count = simd.smaller(g, stop - first)
            read(work, block, packs.flat(a), a_steps, first, count, whole)
            # The lower factor is the transpose of the transposed matrix's upper one.
            for i in rolled(0, 0 if upper else n):
                for j in rolled(0, i):
                    packs.store(work, j * step + i * g, fetch(work, i * step + j * g))
            streams = (packs.flat(a), (first + g) * n * n, g * n), (packs.flat(out), first * n * n, g * n)
            failed = decompose(work, step, g, n, streams)
            for i in rolled(0, n):
                for j in rolled(i, n):
                    value = packs.where(failed, math.nan, fetch(work, i * step + j * g))
                    packs.store(work, j * down + i * right, packs.where(failed, value, 0.0))
                    packs.store(work, i * down + j * right, value)
            if simd.any_lane(failed):
                status = simd.smaller(status, first + simd.first_lane(failed))
            write(work, block, packs.flat(out), first, count, whole)
        return status

    return cholesky
