"""Copies of runs of items, with padding between them. Slicing, joining and padding are all this."""

import math
from typing import Any, NamedTuple

import numpy as np

from nbops._backend import run_chunks
from nbops._core import (
    Array,
    Gradients,
    Op,
    Signature,
    Spec,
    Wanted,
    is_device_array,
    kernel_input,
    on_first_use,
)
from nbops.autodiff.batching import batches, by_rows
from nbops.indexing import segment_sum
from nbops.ragged._cpu.moves import BLOCK_BYTES, copy_runs
from nbops.ragged._rows import Rows

_BYTE_NS, _RUN_NS = 0.05, 3.0
_ZERO = np.zeros(1, np.int64)


class RunCopies(NamedTuple):
    """Items `starts[i]` to `stops[i]` go to `bounds[i]`; padding follows, up to `bounds[i + 1]`.

    Every run fits its span, and the last bound is `size`. `ordered` says that the runs lie in order in the
    source, and do not overlap.
    """

    starts: Array
    stops: Array
    bounds: Array
    size: int
    ordered: bool

    @classmethod
    def filling(cls, rows: Rows, starts: np.ndarray, ordered: bool) -> "RunCopies":
        """Runs that make up `rows`, with no padding."""
        return cls(starts, starts + rows.lengths, rows.splits, rows.total, ordered)

    @classmethod
    def placed(cls, starts: np.ndarray, stops: np.ndarray, targets: np.ndarray, size: int) -> "RunCopies":
        """Ordered runs that go to `targets`, in a result of `size` items."""
        end = np.array([size])
        if not is_device_array(targets) and len(targets) and targets[0] == 0:
            return cls(starts, stops, np.concatenate([targets, end]), size, True)
        starts, stops, bounds = (np.concatenate([_ZERO, *x]) for x in ([starts], [stops], [targets, end]))
        return cls(starts, stops, bounds, size, True)


def as_bytes(x: np.ndarray) -> np.ndarray:
    """The bytes of an array whose dtype is kept, byte order and all."""
    return kernel_input(np.ascontiguousarray(x).reshape(-1).view(np.uint8))


def one_item(fill: np.ndarray, like: Any) -> np.ndarray:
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


def _copy_result(source: Array, runs: RunCopies) -> Spec:
    return Spec((runs.size, *source.shape[1:]), source.dtype)


def copy_padded(source: np.ndarray, runs: RunCopies, fill: np.ndarray | None = None) -> np.ndarray:
    """`fill`, zero by default, broadcasts to an item."""
    out, fill = np.empty(*_copy_result(source, runs)), np.zeros((), source.dtype) if fill is None else fill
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


def _copy_adjoint(g: Array, out: Any, wanted: Wanted, source: Any, runs: RunCopies) -> Gradients:
    if runs.ordered:
        targets = runs.bounds[:-1]
        ends = targets + (runs.stops - runs.starts)
        return (take_runs(g, runs=RunCopies.placed(targets, ends, runs.starts, source.shape[0])),)
    # Only gathers read out of order, and they have no padding.
    return (segment_sum(g, Rows(runs.bounds, total=runs.size).positions(runs.starts), source.shape[0]),)


#: `take_runs(source, runs=)` of a dense array's first axis, with zeros between them.
take_runs = Op(
    "ragged_copy_runs",
    copy_padded,
    _copy_adjoint,
    _copy_result,
    Signature("source(...) -> (...)"),
    "neither",
    on_first_use("nbops.ragged._cuda.moves:copy_padded"),
    # Padding runs the same kernel.
    examples=lambda dtype: [
        ((np.ones(1, dtype),), {"runs": RunCopies.filling(Rows(np.arange(2)), _ZERO, True)})
    ],
)
batches(take_runs)(by_rows)
