"""How a reduction cuts up an array that it has to copy, so as to hold only a block of it at a time."""

import math

from nbops._core import Axes, Shape

# A block stays in the L2 cache, and takes several times as long to copy as its Python takes to run.
_BLOCK_ELEMENTS = 2**17
# A tile has at most a few times this many states: one for each of its results in each of its parts.
_TILE_STATES = 2**15


class Cuts:
    """Indices that cover `axes` with at most `most` positions each, and leave the other axes whole.

    Each is made on demand: a broadcast view may have more of them than memory could hold.
    """

    def __init__(self, shape: Shape, axes: Axes, most: int) -> None:
        self.steps = list(shape)
        for axis in sorted(axes, reverse=True):
            self.steps[axis], most = max(1, most), most // shape[axis]
        self.counts = [-(-length // step) for length, step in zip(shape, self.steps)]

    def __len__(self) -> int:
        return math.prod(self.counts)

    def __getitem__(self, number: int) -> tuple[slice, ...]:
        index = []
        for step, count in zip(self.steps, self.counts):
            number, i = divmod(number, count)
            index.append(slice(i * step, (i + 1) * step) if count > 1 else slice(None))
        return tuple(index)


def cut_into_blocks(shape: Shape, axes: Axes, fewest_rows: int) -> tuple[Cuts, Cuts]:
    """Tiles, which cut the kept axes, and parts, which cut the reduced ones: `x[tile][part]` is a block.

    The last axes are cut last. Down columns, a block has `fewest_rows` rows at least.
    """
    kept = tuple(axis for axis in range(len(shape)) if axis not in axes)
    terms = math.prod(shape[axis] for axis in axes)
    adjacent = math.prod(shape[max((axis for axis in kept if shape[axis] > 1), default=-1) + 1 :])
    results = min(
        _BLOCK_ELEMENTS // min(terms, max(adjacent, fewest_rows)),
        math.isqrt(_TILE_STATES * _BLOCK_ELEMENTS // terms),
        math.prod(shape) // terms,
    )
    results = max(1, results)
    return Cuts(shape, kept, results), Cuts(shape, axes, _BLOCK_ELEMENTS // results)
