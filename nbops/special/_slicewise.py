"""Axes, layouts, dtypes and threads around a `slicewise` loop."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbops._core import Axes, Shape, fold_axes, kernel_input, reduced_shape, unrepeated
from nbops._jit import run_chunks
from nbops.special._cpu.panels import WIDTH, Strides
from nbops.special._cpu.slicewise import FINISH, SUMMARISE, WHOLE

# Elements in a panel: the most for which a slice stays whole, in the L2 cache; and those of a block.
_LARGEST_PANEL = 1 << 16
_BLOCK_PANEL = 1 << 13
# From this length on, folding the lanes of one slice costs less than transposing several.
_ALONG_FROM = 3 * WIDTH
_NO_SUMMARIES = np.empty(0)


class Slicewise(NamedTuple):
    """A loop, the function that merges the summaries of its blocks, and its time for an element.

    `results` is the number of arrays that it reduces to, or 0 if it gives one of its operands' shape.
    """

    loop: Callable[..., None]
    merge: Callable[..., Any]
    cost_ns: float
    results: int = 0

    def __call__(self, operands: Sequence[Any], shape: Shape, dtype: np.dtype, axes: Axes) -> np.ndarray:
        """The result for operands that broadcast to `shape`. Reduced ones are stacked on a new first axis."""
        if dtype.itemsize == 2:
            with np.errstate(over="ignore", under="ignore"):
                return self(operands, shape, np.dtype(np.float64), axes).astype(dtype)
        operands = [x if getattr(x, "shape", None) == shape else np.broadcast_to(x, shape) for x in operands]
        order = _memory_order(operands, axes)
        if order is None:
            folded = [fold_axes(np.asarray(x), axes) for x in operands]
            out = np.empty((self.results, *reduced_shape(shape, axes)) if self.results else shape, dtype)
            if out.size:
                self._run(folded, out.ravel())
            return out
        moved = [x.transpose(order) for x in operands]
        out = self(moved, moved[0].shape, dtype, tuple(i for i, axis in enumerate(order) if axis in axes))
        if self.results:
            order = [-1, *(axis for axis in order if axis not in axes)]
        return out.transpose(np.argsort(order))

    def _run(self, folded: list[np.ndarray], out: np.ndarray) -> None:
        outer, length, inner = folded[0].shape
        slices = outer * inner
        along = slices == 1 or (length >= _ALONG_FROM and inner < WIDTH // 4)
        lanes = 1 if along else WIDTH
        groups = -(-slices // lanes)
        operands, strides = zip(*[_strided(x, out.dtype) for x in folded])

        def run(phase: int, block: int, blocks: int, summaries: np.ndarray) -> None:
            plan, cost_ns = (outer, length, inner, block, along, phase), self.cost_ns * (block * lanes + 40)
            run_chunks(self.loop, groups * blocks, cost_ns, operands, strides, out, summaries, plan)

        if length * lanes <= _LARGEST_PANEL:
            run(WHOLE, length, 1, _NO_SUMMARIES)
            return
        block = _BLOCK_PANEL // lanes
        blocks = -(-length // block)
        summaries = np.empty((blocks, 3, slices))
        run(SUMMARISE, block, blocks, summaries.ravel())
        with np.errstate(all="ignore"):
            # Blocks go last, since NumPy sums pairwise only along the fastest axis.
            merged = np.concatenate(self.merge(*np.ascontiguousarray(summaries.transpose(1, 2, 0))))
        run(FINISH, 1 if self.results else block, 1 if self.results else blocks, merged)


def _memory_order(operands: list[Any], axes: Axes) -> list[int] | None:
    """An order of the axes in which the reduced ones are neighbours, and if possible a Fortran-ordered
    operand needs no copy; None if the present one will do."""
    ndim = operands[0].ndim
    if axes and axes[-1] - axes[0] >= len(axes):
        return [*(axis for axis in range(ndim) if axis not in axes), *axes]
    if any(x.flags.fnc for x in operands) and not any(x.flags.c_contiguous for x in operands):
        return list(range(ndim))[::-1]
    return None


def _strided(folded: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, Strides]:
    """The distinct elements, flat, and the strides that give the array back."""
    distinct = kernel_input(unrepeated(folded), dtype)
    outer, length, inner = distinct.shape
    return distinct.ravel(), (length * inner * (outer > 1), inner * (length > 1), int(inner > 1))
