"""Where the items of a ragged array lie in its padded form, and the op that puts them there."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nbops._core import Array, Gradients, Op, Shape, Signature, Spec, Wanted, on_first_use
from nbops.autodiff.batching import batches, by_rows
from nbops.ragged._indexing.runs import RunCopies, copy_padded, take_runs
from nbops.ragged._rows import Rows, arange_like
from nbops.ragged._rowwise.reductions import row_sum


class Layout(NamedTuple):
    """Rows in a dense array whose leading axes have this shape, and are flattened into one."""

    partitions: Sequence[Rows]
    shape: Shape
    left: bool = False

    def padding(self) -> RunCopies:
        return RunCopies.placed(*self._ranges(), math.prod(self.shape))

    def unpadding(self) -> RunCopies:
        starts, stops, places = self._ranges()
        lengths = [self.partitions[0].count, *(rows.longest for rows in self.partitions)]
        if any(map(operator.gt, lengths, self.shape)):  # what was cut off comes back as zeros
            return RunCopies.placed(places, places + (stops - starts), starts, self.partitions[-1].total)
        return RunCopies.filling(self.partitions[-1], places, ordered=True)

    def _ranges(self) -> tuple[Array, Array, Array]:
        """For each innermost row that is kept: the range of its kept items, and their place when padded."""
        count = min(self.partitions[0].count, self.shape[0])
        kept: Any = slice(count)
        places = arange_like(count, self.partitions[0].splits)
        for depth, (rows, width) in enumerate(zip(self.partitions, self.shape[1:]), 1):
            starts, stops = rows.starts[kept], rows.splits[1:][kept]
            if rows.longest > width:
                stops = np.minimum(stops, starts + width)
            places *= width
            if self.left and rows.uniform is None:
                places += width - (stops - starts)
            if depth < len(self.partitions):
                items = Rows.from_lengths(stops - starts)
                kept, places = items.positions(starts), items.positions(places)
        return starts, stops, places


def _pad_adjoint(g: Array, out: Any, wanted: Wanted, flat: Any, fill: Any, layout: Layout) -> Gradients:
    of_fill = None
    if wanted[1]:
        runs = layout.padding()
        ends = runs.bounds[:-1] + (runs.stops - runs.starts)
        gaps = Rows.from_lengths(runs.bounds[1:] - ends)
        padding = take_runs(g, runs=RunCopies.filling(gaps, ends, ordered=True))
        of_fill = row_sum(padding, rows=Rows(np.array([0, gaps.total])))[0]
    return take_runs(g, runs=layout.unpadding()) if wanted[0] else None, of_fill


#: `pad(flat, fill, layout=)`, where `fill` broadcasts to an item.
pad = Op(
    "ragged_pad",
    lambda flat, fill, layout: copy_padded(flat, layout.padding(), fill),
    _pad_adjoint,
    lambda flat, fill, layout: Spec((math.prod(layout.shape), *flat.shape[1:]), flat.dtype),
    Signature("flat(...), fill(...) -> (...)"),
    "neither",
    on_first_use("nbops.ragged._cuda.padding:pad"),
)
batches(pad)(by_rows)
