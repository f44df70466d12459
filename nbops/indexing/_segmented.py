"""The segmented family: dtypes, scratch memory and threads around the loops that reduce by id.

Each function takes the data as a matrix in any layout, and `Ids`, one for each row. The loops pass over
an id that is too large, which then raises an `IndexError` for the caller to put into words.
"""

from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from nbops._backend import get_num_threads, run_chunks, stop_if_abandoned
from nbops._core import is_readable, kernel_input
from nbops.indexing._cpu import segment as loops

_FLOAT64 = np.dtype(np.float64)
_NO_TALLY = np.zeros(0, np.int64)
# Rows are shared out only if each part has this much work, and this many rows for each segment.
_PART_NS = 130_000
_PART_ROWS_PER_SEGMENT = 8
_MOST_PARTS = 16
# Scratch memory for all threads, beside a tenth of the result; and a state that stays in the L2 cache.
_SCRATCH_BYTES = 12_000_000
_CACHED_BYTES = 500_000
# The time to read an id and pass over its row.
_SKIP_NS = 0.25
# np.unique, for each id and to start, where finishing one result takes about 1 ns.
_SORT_NS, _SORT_START_NS = 40, 50_000
# As many terms as NumPy's pairwise summation adds one after another; two float32 terms round only once.
_MOST_UNCORRECTED = {"d": 16, "f": 2}
# With fewer results than this, their float64 state costs less than a pass to count the terms of each.
_FEWEST_UNCORRECTED_RESULTS = 2000
# Rows that must be copied, and ids that must be computed, are taken in pieces that stay in the L2 cache.
_PIECE_ELEMENTS = 2**15


class Ids(Protocol):
    """An array from `index_input`, or something that computes slices of one on demand."""

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


class _Job(NamedTuple):
    """With `in_place`, `out` holds the identity and serves as the state. With `counted`, rows are counted."""

    method: loops.Method
    x: np.ndarray
    ids: Ids
    out: np.ndarray
    in_place: bool = False
    counted: bool = False


def sum_rows(x: np.ndarray, ids: Ids, segments: int, dtype: np.dtype, mean: bool = False) -> np.ndarray:
    """The sum or the mean of each segment, in the native `dtype`."""
    if dtype.char in "FD":
        real = np.finfo(dtype).dtype
        return sum_rows(kernel_input(x, dtype).view(real), ids, segments, real, mean).view(dtype)
    if dtype.char == "e":
        with np.errstate(over="ignore"):
            return sum_rows(x, ids, segments, _FLOAT64, mean).astype(dtype)
    if dtype.kind == "b":
        return extreme_rows(x, ids, segments, largest=True)
    if dtype.kind not in "iu" and dtype.char not in "fd":
        return _sum_by_numpy(x, ids[:], segments, dtype, mean)
    x, shape = np.asarray(x, dtype), (segments, x.shape[1])
    if dtype.kind != "f" or (not mean and _is_sparse(x, ids, segments)):
        return _reduce(_Job(loops.EXACT_SUM, x, ids, np.zeros(shape, dtype), in_place=True))
    if _is_mostly_empty(x, segments):
        out = np.full(shape, np.nan, dtype) if mean else np.zeros(shape, dtype)
        return _only_present(partial(sum_rows, dtype=dtype, mean=mean), x, ids[:], out)
    method = loops.COMPENSATED_MEAN if dtype.char == "d" else loops.WIDE_MEAN
    return _reduce(_Job(method, x, ids, np.empty(shape, dtype), counted=mean))


def extremum_identity(dtype: np.dtype, largest: bool) -> Any:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if largest else np.iinfo(dtype).max
    return not largest if dtype.kind == "b" else -np.inf if largest else np.inf


def extreme_rows(x: np.ndarray, ids: Ids, segments: int, largest: bool) -> np.ndarray:
    dtype = x.dtype.newbyteorder("=")
    work = np.dtype({"?": np.uint8, "e": np.float32}.get(dtype.char, dtype))
    out = np.empty((segments, x.shape[1]), work)
    out.fill(extremum_identity(dtype, largest))
    if dtype.char == "g":
        ids = ids[:]
        _check(ids.max(initial=-1), segments)
        with np.errstate(invalid="ignore"):
            (np.maximum if largest else np.minimum).at(out, ids[ids >= 0], x[ids >= 0])
        return out
    method = loops.MAX if largest else loops.MIN
    return _reduce(_Job(method, np.asarray(x, work), ids, out, in_place=True)).astype(dtype, copy=False)


def logsumexp_rows(x: np.ndarray, ids: np.ndarray, segments: int, dtype: np.dtype) -> np.ndarray:
    if _is_mostly_empty(x, segments):
        out = np.full((segments, x.shape[1]), -np.inf, dtype)
        return _only_present(partial(logsumexp_rows, dtype=dtype), x, ids, out)
    x = np.asarray(x, np.promote_types(dtype, np.float32))
    greatest = extreme_rows(x, ids, segments, largest=True)
    return _reduce(_Job(loops.LOGSUMEXP, x, ids, greatest)).astype(dtype, copy=False)


def _sum_by_numpy(x: np.ndarray, ids: np.ndarray, segments: int, dtype: np.dtype, mean: bool) -> np.ndarray:
    _check(ids.max(initial=-1), segments)
    out, kept = np.zeros((segments, x.shape[1]), dtype), ids >= 0
    with np.errstate(invalid="ignore", divide="ignore"):
        np.add.at(out, ids[kept], x[kept])
        return out / np.bincount(ids[kept], minlength=segments)[:, None] if mean else out


def _check(greatest_id: int, segments: int) -> None:
    if greatest_id >= segments:
        raise IndexError(greatest_id)


def _is_sparse(x: np.ndarray, ids: Ids, segments: int) -> bool:
    """Whether a large result has so few terms in each sum that they can be added where they land."""
    most = _MOST_UNCORRECTED[x.dtype.char]
    if segments * x.shape[1] < _FEWEST_UNCORRECTED_RESULTS or 4 * len(x) > most * segments:
        return False
    seen = np.zeros(segments, np.uint8)
    for begin in range(0, len(x), _PIECE_ELEMENTS):
        if loops.is_crowded(ids[begin : begin + _PIECE_ELEMENTS], seen, most):
            return False
    return True


def _is_mostly_empty(x: np.ndarray, segments: int) -> bool:
    """Whether to sort out the segments that occur costs less than to finish the state of all."""
    return 2 * len(x) < segments and (segments - len(x)) * x.shape[1] > _SORT_NS * len(x) + _SORT_START_NS


def _only_present(reduce: Any, x: np.ndarray, ids: np.ndarray, out: np.ndarray) -> np.ndarray:
    """`reduce(x, ids, segments)` on the segments that occur. `out` holds the result of an empty one."""
    _check(ids.max(initial=-1), len(out))
    present, ranks = np.unique(ids, return_inverse=True)
    dropped = np.searchsorted(present, 0)
    out[present[dropped:]] = reduce(x, ranks - dropped, int(present.size - dropped))
    return out


def _reduce(job: _Job) -> np.ndarray:
    method, x, ids, out, in_place, _ = job
    if out.size == 0:
        _check(ids[:].max(initial=-1), len(out))
        return out
    (rows, inner), segments = x.shape, len(out)
    cost_ns = rows * (0.5 + inner * (1.5 if method is loops.LOGSUMEXP else 0.3))
    finish_ns = 0 if in_place else 0.5 * out.size
    if cost_ns + finish_ns < 2 * _PART_NS:
        _reduce_range(job, 0, out)
        return out
    state_bytes = out.nbytes if in_place else 8 * method.planes * out.size
    parts = min(
        cost_ns // _PART_NS, rows // (_PART_ROWS_PER_SEGMENT * segments), _SCRATCH_BYTES // state_bytes
    )
    if parts >= 2:
        _share_rows(job, int(min(parts, _MOST_PARTS)), cost_ns)
        return out
    cost_ns += finish_ns
    # Each range of segments reads all the ids. Where the ranges are cut changes no bit of the result.
    threads = get_num_threads()
    for_cache = min(state_bytes // _CACHED_BYTES, int(cost_ns / (4 * _SKIP_NS * rows + 1)))
    for_memory = 0 if in_place else state_bytes * threads // (_SCRATCH_BYTES + out.nbytes // 10) + 1
    if inner > 1 and for_memory > threads:
        job = job._replace(x=kernel_input(x))  # once, and not again for each of many ranges
    if not _is_in_memory(job):
        for_cache = 0
    size = -(-segments // (-(-max(1, for_cache, for_memory) // threads) * threads))
    ranges = -(-segments // size)
    run_chunks(_reduce_ranges, ranges, cost_ns / ranges, size, job)
    return out


def _is_in_memory(job: _Job) -> bool:
    """Whether the loops can read the job as it is. If not, each range copies or computes its pieces anew."""
    return type(job.ids) is np.ndarray and is_readable(job.x)


def _accumulate(
    job: _Job, start: int, stop: int, first: int, state: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """Add a range of rows to the state of `out`, which starts at segment `first`. Return the tally."""
    tally = np.zeros(len(out), np.int64) if job.counted else _NO_TALLY
    loop = job.method.add_scalars if out.shape[1] == 1 else job.method.add_rows
    if _is_in_memory(job):
        _check(loop(start, stop, kernel_input(job.x), job.ids, first, state, tally, out), len(job.out))
        return tally
    # One column is cut between its groups, so the pieces change no bit of the result.
    step = max(1, _PIECE_ELEMENTS // out.shape[1])
    for begin in range(start, stop, step):
        stop_if_abandoned()
        rows = slice(begin, min(stop, begin + step))
        x = kernel_input(job.x[rows])
        _check(loop(0, len(x), x, job.ids[rows], first, state, tally, out), len(job.out))
    return tally


def _reduce_range(job: _Job, first: int, out: np.ndarray) -> None:
    state = out[:, None] if job.in_place else np.zeros((len(out), job.method.planes, out.shape[1]))
    tally = _accumulate(job, 0, len(job.x), first, state, out)
    if not job.in_place:
        job.method.finish(state[None], tally, out)


def _reduce_ranges(start: int, stop: int, size: int, job: _Job) -> None:
    for first in range(start * size, stop * size, size):
        _reduce_range(job, first, job.out[first : first + size])


def _share_rows(job: _Job, parts: int, cost_ns: float) -> None:
    """For few segments: each part of the rows has a state of its own, and these are merged in order."""
    rows, out = len(job.x), job.out
    size = -(-rows // (parts * loops.GROUP)) * loops.GROUP
    states = np.empty(
        (parts, len(out), job.method.planes, out.shape[1]), out.dtype if job.in_place else _FLOAT64
    )

    def accumulate(start: int, stop: int) -> Any:
        tally: Any = 0
        for part in range(start, stop):
            # The thread's own allocation: neighbouring small states would share cache lines.
            state = out[:, None].copy() if job.in_place else np.zeros(states.shape[1:])
            tally += _accumulate(job, part * size, min(rows, (part + 1) * size), 0, state, out)
            states[part] = state
        return tally

    job.method.finish(states, sum(run_chunks(accumulate, parts, cost_ns / parts)), out)
