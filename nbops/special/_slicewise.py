"""Axes, layouts, dtypes and threads around a `slicewise` loop."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbops._backend import run_chunks
from nbops._core import Axes, Shape, fold_axes, kernel_input, reduced_shape, unrepeated
from nbops.special._cpu.panels import WIDTH, Strides
from nbops.special._cpu.rescale import rescale
from nbops.special._cpu.slicewise import FINISH, SUMMARISE, WHOLE, Plan

Strided = tuple[np.ndarray, Strides]

# Elements in a panel: the most for which a slice stays whole, in the L2 cache; and those of a block.
_LARGEST_PANEL = 1 << 16
_BLOCK_PANEL = 1 << 13
# From about this length on, folding the lanes of one slice was timed to cost less than transposing several.
_ALONG_FROM = 12 * WIDTH
# Room to pad a panel to whole vectors, and to align it.
_SLACK = WIDTH + 8
# What a panel costs beside its elements, counted in elements.
_PANEL_OVERHEAD = 40
# Elements of a strided operand that are copied at a time: two such and their result take 12 MB.
_SLAB = 1 << 19
_RESCALE_NS = 0.2
_NO_SUMMARIES = np.empty(0)


class Slicewise(NamedTuple):
    """A loop, the function that merges the summaries of its blocks, and its time for an element.

    `results` is the number of arrays that it reduces to, or 0 if it gives one of its operands' shape.
    If it `parks`, `merge` gives a factor for each block in place of a summary.
    """

    loop: Callable[..., None]
    merge: Callable[..., Any]
    cost_ns: float
    results: int = 0
    parks: bool = False

    def __call__(self, operands: Sequence[Any], shape: Shape, dtype: np.dtype, axes: Axes) -> np.ndarray:
        """The result for operands that broadcast to `shape`. Reduced ones are stacked on a new first axis."""
        if dtype.itemsize == 2:
            with np.errstate(over="ignore", under="ignore"):
                return self(operands, shape, np.dtype(np.float64), axes).astype(dtype)
        order = _better_order(operands, len(shape), axes)
        if order is None:
            folded, reduced = _shapes(shape, axes)
            out = np.empty((self.results, *reduced) if self.results else shape, dtype)
            copied = math.prod(shape) > _SLAB and _is_copied(operands, shape, folded)
            if copied and (slabs := _slabs(shape, axes)):
                for slab in slabs:
                    parts = [np.broadcast_to(x, shape)[slab] for x in operands]
                    kept: Any = (..., *(piece for i, piece in enumerate(slab) if i not in axes))
                    out[kept if self.results else slab] = self(parts, parts[0].shape, dtype, axes)
            elif out.size:
                self._run([_strided(x, shape, folded, dtype) for x in operands], folded, out.ravel())
            return out
        moved = [np.broadcast_to(x, shape).transpose(order) for x in operands]
        out = self(moved, moved[0].shape, dtype, tuple(i for i, axis in enumerate(order) if axis in axes))
        if self.results:
            order = [-1, *(axis for axis in order if axis not in axes)]
        return out.transpose(np.argsort(order))

    def _run(self, operands: list[Strided], folded: Shape, out: np.ndarray) -> None:
        outer, length, inner = folded
        along = length >= _ALONG_FROM and inner < WIDTH // 4
        if length * (1 if along else WIDTH) <= _LARGEST_PANEL:
            self._pass(operands, out, _NO_SUMMARIES, (outer, length, inner, length, along, WHOLE), 1)
            return
        block = _BLOCK_PANEL if along else _BLOCK_PANEL // WIDTH
        blocks, plan = -(-length // block), (outer, length, inner, block, along)
        summaries = np.empty((blocks, 3, outer * inner))
        self._pass(operands, out, summaries.ravel(), (*plan, SUMMARISE), blocks)
        with np.errstate(all="ignore"):
            # Blocks go last, since NumPy sums pairwise only along the fastest axis.
            by_slice = summaries.transpose(1, 2, 0)
            merged = self.merge(*by_slice.copy())
        if self.parks:
            factors = np.ascontiguousarray(merged.reshape(outer, inner, blocks).mT)
            run_chunks(rescale, outer * blocks, _RESCALE_NS * block * inner, out, factors, length, block)
            return
        by_slice[0], by_slice[1], by_slice[2] = merged
        self._pass(operands, out, summaries.ravel(), (*plan, FINISH), 1 if self.results else blocks)

    def _pass(
        self, operands: list[Strided], out: np.ndarray, summaries: np.ndarray, plan: Plan, blocks: int
    ) -> None:
        outer, _, inner, block, along, _ = plan
        lanes = 1 if along else WIDTH
        arrays, strides = zip(*operands)

        def chunk(start: int, stop: int) -> None:
            scratch = tuple([np.empty(block * lanes + _SLACK) for _ in arrays])
            self.loop(start, stop, scratch, arrays, strides, out, summaries, plan)

        run_chunks(
            chunk, blocks * -(-outer * inner // lanes), self.cost_ns * (block * lanes + _PANEL_OVERHEAD)
        )


def _better_order(operands: Sequence[Any], ndim: int, axes: Axes) -> list[int] | None:
    """An order of the axes that makes the reduced ones neighbours, or that saves copying Fortran arrays."""
    if axes and axes[-1] - axes[0] >= len(axes):
        return [*(axis for axis in range(ndim) if axis not in axes), *axes]
    if ndim > 1:
        full = [x.flags for x in operands if getattr(x, "ndim", 0) == ndim]
        if any(flags.fnc for flags in full) and not any(flags.c_contiguous for flags in full):
            return list(range(ndim))[::-1]
    return None


def _is_copied(operands: Sequence[Any], shape: Shape, folded: Shape) -> bool:
    """Whether `_strided` would copy more than a slab, for the sake of the layout."""
    try:
        views = [unrepeated(np.broadcast_to(x, shape).reshape(folded, copy=False)) for x in operands]
    except ValueError:
        return True
    return any(view.size > _SLAB and not view.flags.c_contiguous for view in views)


def _slabs(shape: Shape, axes: Axes) -> list[tuple[slice, ...]]:
    """Indices that cut the first kept axis which can be cut, if there is one. They leave each slice whole."""
    for axis, length in enumerate(shape):
        # A few columns of a long array would use a part of each cache line, and of each vector.
        least = WIDTH if axes and axis > axes[0] else 1
        step = max(least, _SLAB * length // math.prod(shape))
        if axis not in axes and step < length:
            before, after = (slice(None),) * axis, (slice(None),) * (len(shape) - axis - 1)
            return [(*before, slice(start, start + step), *after) for start in range(0, length, step)]
    return []


@functools.lru_cache(maxsize=256)
def _shapes(shape: Shape, axes: Axes) -> tuple[Shape, Shape]:
    """(outer, length, inner), and the shape that is left by reducing."""
    return fold_axes(np.broadcast_to(False, shape), axes).shape, reduced_shape(shape, axes)


def _strided(x: Any, shape: Shape, folded: Shape, dtype: np.dtype) -> Strided:
    """The distinct elements of an operand, flat, and the strides at which they fill `folded`."""
    if type(x) is not np.ndarray or x.shape != shape or 0 in x.strides:
        x = unrepeated(np.broadcast_to(x, shape).reshape(folded))
        folded = x.shape
    outer, length, inner = folded
    return kernel_input(x, dtype).ravel(), (
        length * inner * (outer > 1),
        inner * (length > 1),
        int(inner > 1),
    )
