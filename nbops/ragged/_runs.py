"""The op that copies runs of items and pads them. Padding, unpadding, slicing and joining are all this."""

import math
from typing import Any, NamedTuple

import numpy as np

from nbops._core import Array, Gradients, Op, Spec, Wanted, kernel_input
from nbops._jit import run_chunks
from nbops.indexing import segment_sum
from nbops.ragged._cpu.moves import BLOCK_BYTES, copy_runs
from nbops.ragged._row_reductions import row_sum
from nbops.ragged._rows import Rows

_BYTE_NS, _RUN_NS = 0.05, 3.0


class Runs(NamedTuple):
    """Items `starts[i]` to `stops[i]` go to `bounds[i]`; padding follows, up to `bounds[i + 1]`.

    Every run fits its span. `ordered` says that the runs lie in order in the source, and do not overlap.
    """

    starts: np.ndarray
    stops: np.ndarray
    bounds: np.ndarray
    ordered: bool

    @classmethod
    def filling(cls, rows: Rows, starts: np.ndarray, ordered: bool) -> "Runs":
        """Runs that make up `rows`, with no padding."""
        return cls(starts, starts + rows.lengths, rows.splits, ordered)

    @classmethod
    def placed(cls, starts: np.ndarray, stops: np.ndarray, targets: np.ndarray, size: int) -> "Runs":
        """Ordered runs that go to `targets`, in a result of `size` items."""
        if len(targets) and targets[0] == 0:
            return cls(starts, stops, np.concatenate([targets, [size]]), True)
        return cls(np.append(0, starts), np.append(0, stops), np.concatenate([[0], targets, [size]]), True)


def as_bytes(x: np.ndarray) -> np.ndarray:
    """The bytes of an array whose dtype is kept, byte order and all."""
    return kernel_input(np.ascontiguousarray(x).reshape(-1).view(np.uint8))


def one_item(fill: np.ndarray, like: np.ndarray) -> np.ndarray:
    """`fill` broadcast to an item of `like`, in its dtype."""
    item = np.empty((1, *like.shape[1:]), like.dtype)
    item[...] = fill
    return item


def _pattern(fill: np.ndarray, like: np.ndarray) -> np.ndarray:
    """The padding as `copy_runs` takes it. That is fastest when the period divides a block."""
    unit = (np.asarray(fill, like.dtype) if fill.size == 1 else one_item(fill, like)).tobytes()
    unit = unit if unit.strip(b"\0") else b"\0"
    period = bytearray(unit * math.ceil(BLOCK_BYTES / len(unit)))
    return np.frombuffer(period + period[:BLOCK_BYTES], np.uint8)


def _copy_result(source: Array, fill: Array, runs: Runs) -> Spec:
    return Spec((int(runs.bounds[-1]), *source.shape[1:]), source.dtype)


def _copy(source: np.ndarray, fill: np.ndarray, runs: Runs) -> np.ndarray:
    out = np.empty(*_copy_result(source, fill, runs))
    if out.nbytes == 0:
        return out
    if source.dtype.hasobject:
        rows = Rows.from_lengths(runs.stops - runs.starts)
        out[...] = fill
        out[rows.positions(runs.bounds[:-1])] = source[rows.positions(runs.starts)]
        return out
    item_bytes = out.nbytes // len(out)
    cost_ns = _BYTE_NS * item_bytes + _RUN_NS * len(runs.starts) / len(out)
    arrays = as_bytes(out), runs.bounds, as_bytes(source), kernel_input(runs.starts), kernel_input(runs.stops)
    run_chunks(copy_runs, len(out), cost_ns, *arrays, item_bytes, _pattern(fill, source))
    return out


def _copy_adjoint(g: Array, out: Any, wanted: Wanted, source: Any, fill: Any, runs: Runs) -> Gradients:
    targets, lengths = runs.bounds[:-1], runs.stops - runs.starts
    of_source = of_fill = None
    if wanted[0] and runs.ordered:
        of_source = take_runs(g, Runs.placed(targets, targets + lengths, runs.starts, source.shape[0]))
    elif wanted[0]:  # only gathers read out of order, and they have no padding
        of_source = segment_sum(g, Rows(runs.bounds).positions(runs.starts), source.shape[0])
    if wanted[1]:
        gaps = Rows.from_lengths(runs.bounds[1:] - targets - lengths)
        padding = take_runs(g, Runs.filling(gaps, targets + lengths, ordered=True))
        of_fill = row_sum(padding, rows=Rows(np.array([0, gaps.total])))[0]
    return of_source, of_fill


_copy_runs = Op("ragged_copy_runs", _copy, _copy_adjoint, _copy_result, "segmented", "neither")


def take_runs(source: Array, runs: Runs, fill: Array | None = None) -> Array:
    """`runs` of a dense array's first axis. `fill`, zero by default, broadcasts to an item."""
    return _copy_runs(source, np.zeros((), source.dtype) if fill is None else fill, runs=runs)
