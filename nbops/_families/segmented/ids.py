"""A reduction by segment ids on the CPU: dtypes, scratch memory and threads around the loops.

The loops pass over an id that is too large, which then raises an `IndexError` for the caller to word.
"""

import functools
import math
from typing import NamedTuple, Protocol

import numpy as np

from nbops._backend import Arrays, get_num_threads, run_chunks, stop_if_abandoned
from nbops._core import Shape, is_readable, kernel_input
from nbops._families.reduction.common.sums import MEAN, PLAIN_SUM, SUM, WIDE_SUM
from nbops._families.reduction.record import Reduction, State
from nbops._families.reduction.runs import empty_state
from nbops._families.reduction.task import FLOAT64
from nbops._families.segmented.dtypes import UFUNCS, identity, is_real, rounded
from nbops._families.segmented.id_loops import GROUP, LINE_BYTES, Loops, is_crowded, loops

_NO_TALLY = np.zeros(0, np.int64)
# Rows are shared out only if each part has this much work, and this many rows for each plane of a segment.
_PART_NS = 130_000
_PART_ROWS_PER_PLANE = 4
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
# With fewer results than this, their states cost less than a pass to look at the ids.
_MANY_RESULTS = 2000
# Rows that must be copied, and ids that must be computed, are taken in pieces that stay in the L2 cache.
_PIECE_ELEMENTS = 2**15


class Ids(Protocol):
    """An int32 or int64 for each row: an array, or something that computes slices of one on demand."""

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


class Plan(NamedTuple):
    """How the loops run a reduction on one dtype. With `in_place`, the result serves as the state."""

    reduction: Reduction
    loops: Loops
    dtype: np.dtype
    empty: State
    in_place: bool
    averages: bool


@functools.cache
def plan_for(reduction: Reduction, dtype: np.dtype) -> Plan:
    """The inputs and the results are in the plan's dtype, which stands in for bool and float16."""
    dtype, averages = np.dtype({"?": "B", "e": "d"}.get(dtype.char, dtype.char)), reduction == MEAN
    if reduction == SUM or averages:
        # A tally has one count for all the columns, and only a float64 sum needs a correction.
        reduction = SUM if dtype == FLOAT64 else WIDE_SUM if dtype.kind == "f" else PLAIN_SUM
    reduction = reduction.for_dtype(dtype)
    in_place = reduction.is_its_state and not reduction.wide
    return Plan(reduction, loops(reduction), dtype, empty_state(reduction, dtype), in_place, averages)


class _Job(NamedTuple):
    """Unless the inputs and ids are `in_memory`, each range copies or computes its pieces of them anew."""

    plan: Plan
    inputs: Arrays
    ids: Ids
    in_memory: bool
    parameters: State
    centres: np.ndarray | None
    outs: Arrays


def reduce_by_id(
    reduction: Reduction, inputs: Arrays, ids: Ids, segments: int, dtype: np.dtype, parameters: State = ()
) -> Arrays:
    """The results, of shape (segments, inner), for matrices in any layout. A negative id drops its row."""
    x = inputs[0]
    if not is_real(dtype):
        return (_without_kernel(reduction, x, ids, segments, dtype),)
    plan, shape = plan_for(reduction, dtype), (segments, x.shape[1])
    if segments * shape[1] >= _MANY_RESULTS:
        if reduction == SUM and dtype.char in "fd" and _is_sparse(x, ids, segments, dtype):
            return reduce_by_id(PLAIN_SUM, inputs, ids, segments, dtype)
        if not plan.in_place and _is_mostly_empty(x, segments):
            return _only_present(reduction, inputs, ids[:], segments, dtype, parameters)
    is_ready = len(inputs) == 1 and x.dtype is plan.dtype and x.flags.carray
    if not is_ready:
        inputs = tuple(np.asarray(y, plan.dtype) for y in inputs)
        if is_ready := all(map(is_readable, inputs)):
            inputs = tuple(map(kernel_input, inputs))
    first, centres = plan.reduction.first, None
    if first:
        (centres,) = reduce_by_id(first, inputs, ids, segments, FLOAT64 if first.wide else plan.dtype)
    outs: Arrays
    if plan.in_place:
        outs = (_filled(shape, plan.empty[0], plan.dtype),)
    elif reduction.results > 1:
        outs = tuple(np.empty((reduction.results, *shape), plan.dtype))
    else:  # a segment's centre is read before its result is written
        outs = (
            centres if centres is not None and centres.dtype == plan.dtype else np.empty(shape, plan.dtype),
        )
    _reduce(_Job(plan, inputs, ids, is_ready and type(ids) is np.ndarray, parameters, centres, outs))
    return outs if dtype is plan.dtype else tuple(rounded(out, dtype) for out in outs)


def _filled(shape: Shape, value: float | str, dtype: np.dtype) -> np.ndarray:
    """Pages of zeros cost nothing until they are touched."""
    if not value:
        return np.zeros(shape, dtype)
    out = np.empty(shape, dtype)
    out.fill(value)
    return out


def _without_kernel(
    reduction: Reduction, x: np.ndarray, given: Ids, segments: int, dtype: np.dtype
) -> np.ndarray:
    if dtype.char in "FD":
        real = np.dtype(dtype.char.lower())
        return reduce_by_id(reduction, (kernel_input(x, dtype).view(real),), given, segments, real)[0].view(
            dtype
        )
    ids = given[:]
    _check(ids.max(initial=-1), segments)
    ufunc, kept = UFUNCS[reduction], ids >= 0
    out = _filled((segments, x.shape[1]), identity(ufunc, dtype), dtype)
    with np.errstate(invalid="ignore", divide="ignore"):
        ufunc.at(out, ids[kept], x[kept])
        return out / np.bincount(ids[kept], minlength=segments)[:, None] if reduction == MEAN else out


def _check(greatest_id: int, segments: int) -> None:
    if greatest_id >= segments:
        raise IndexError(greatest_id)


def _is_sparse(x: np.ndarray, ids: Ids, segments: int, dtype: np.dtype) -> bool:
    """Whether a large result has so few terms in each sum that they can be added where they land."""
    most = _MOST_UNCORRECTED[dtype.char]
    if 4 * len(x) > most * segments:
        return False
    seen = np.zeros(segments, np.uint8)
    pieces = (ids[begin : begin + _PIECE_ELEMENTS] for begin in range(0, len(x), _PIECE_ELEMENTS))
    return not any(is_crowded(piece, seen, most) for piece in pieces)


def _is_mostly_empty(x: np.ndarray, segments: int) -> bool:
    """Whether to sort out the segments that occur costs less than to finish the state of all."""
    return (
        2 * len(x) < segments
        and (segments - len(x)) * x.shape[1] > _SORT_NS * len(x) + _SORT_START_NS
        and segments > 1
    )


def _only_present(
    reduction: Reduction, inputs: Arrays, ids: np.ndarray, segments: int, dtype: np.dtype, parameters: State
) -> Arrays:
    """Reduce the segments that occur, and an empty one that stands for all the others."""
    _check(ids.max(initial=-1), segments)
    present, ranks = np.unique(ids, return_inverse=True)
    dropped, outs = int(np.searchsorted(present, 0)), []
    for found in reduce_by_id(
        reduction, inputs, ranks - dropped, present.size - dropped + 1, dtype, parameters
    ):
        outs.append(_filled((segments, found.shape[1]), found[-1, 0], dtype))
        outs[-1][present[dropped:]] = found[:-1]
    return tuple(outs)


def _reduce(job: _Job) -> None:
    plan, (rows, inner), out = job.plan, job.inputs[0].shape, job.outs[0]
    segments = len(out)
    if out.size == 0:
        return _check(job.ids[:].max(initial=-1), segments)
    cost_ns = rows * (0.5 + 1.5 * inner * plan.reduction.cost_ns)
    finish_ns = 0 if plan.in_place else 0.5 * out.size
    if cost_ns + finish_ns < 2 * _PART_NS:
        return _reduce_range(job, 0, job.outs)
    state_bytes = out.nbytes if plan.in_place else 8 * len(plan.empty) * out.size
    part_rows = _PART_ROWS_PER_PLANE * max(len(plan.empty), 2) * segments
    parts = min(cost_ns // _PART_NS, rows // part_rows, _SCRATCH_BYTES // state_bytes)
    if parts >= 2:
        return _share_rows(job, int(min(parts, _MOST_PARTS)), cost_ns)
    cost_ns += finish_ns
    # Each range of segments reads all the ids. Where the ranges are cut changes no bit of the result.
    threads = get_num_threads()
    for_cache = min(state_bytes // _CACHED_BYTES, int(cost_ns / (4 * _SKIP_NS * rows + 1)))
    for_memory = 0 if plan.in_place else state_bytes * threads // (_SCRATCH_BYTES + out.nbytes // 10) + 1
    if inner > 1 and for_memory > threads:
        # One copy, and not another for each of many ranges.
        job = job._replace(inputs=tuple(map(kernel_input, job.inputs)), in_memory=type(job.ids) is np.ndarray)
    if not job.in_memory:
        for_cache = 0
    size = -(-segments // (-(-max(1, for_cache, for_memory) // threads) * threads))
    ranges = -(-segments // size)
    run_chunks(_reduce_ranges, ranges, cost_ns / ranges, size, job)
    return None


def _aligned_zeros(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Where rows are whole vectors, none then straddles two cache lines."""
    if shape[-1] * dtype.itemsize % (LINE_BYTES // 2):
        return np.zeros(shape, dtype)
    raw = np.zeros(math.prod(shape) * dtype.itemsize + LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % LINE_BYTES)


def _new_state(job: _Job, first: int, out: np.ndarray) -> np.ndarray:
    """For the segments of `out`, which starts at segment `first`."""
    plan = job.plan
    shape = len(out), len(plan.empty), out.shape[1]
    state = _aligned_zeros(shape, FLOAT64 if plan.reduction.wide else plan.dtype)
    if any(plan.empty):
        state[:] = np.array(plan.empty)[:, None]
    if job.centres is not None:
        state[:, 0] = job.centres[first : first + len(out)]
    return state


def _accumulate(job: _Job, start: int, stop: int, first: int, state: np.ndarray) -> np.ndarray:
    """Add a range of rows to a state that starts at segment `first`. Return the tally."""
    (plan, inputs, ids, in_memory, _, _, outs), (count, _, inner) = job, state.shape
    tally, segments = np.zeros(count, np.int64) if plan.averages else _NO_TALLY, len(outs[0])
    loop = plan.loops.add_scalars if inner == 1 else plan.loops.add_rows
    if in_memory:
        _check(loop(start, stop, inputs, ids, first, state, tally), segments)
        return tally
    # One column is cut between its groups, so the pieces change no bit of the result.
    step = max(1, _PIECE_ELEMENTS // inner)
    for begin in range(start, stop, step):
        stop_if_abandoned()
        rows = slice(begin, min(stop, begin + step))
        pieces = tuple([kernel_input(x[rows]) for x in job.inputs])
        _check(loop(0, len(pieces[0]), pieces, job.ids[rows], first, state, tally), segments)
    return tally


def _reduce_range(job: _Job, first: int, outs: Arrays) -> None:
    plan = job.plan
    state = outs[0][:, None] if plan.in_place else _new_state(job, first, outs[0])
    tally = _accumulate(job, 0, len(job.inputs[0]), first, state)
    if not plan.in_place:
        plan.loops.finish(state[None], tally, job.parameters, outs)


def _reduce_ranges(start: int, stop: int, size: int, job: _Job) -> None:
    for first in range(start * size, stop * size, size):
        _reduce_range(job, first, tuple(out[first : first + size] for out in job.outs))


def _share_rows(job: _Job, parts: int, cost_ns: float) -> None:
    """For few segments: each part of the rows has a state of its own, and these are merged in order."""
    rows, empty = len(job.inputs[0]), _new_state(job, 0, job.outs[0])
    size, states = -(-rows // (parts * GROUP)) * GROUP, np.empty((parts, *empty.shape), empty.dtype)

    def accumulate(start: int, stop: int) -> np.ndarray | int:
        tally: np.ndarray | int = 0
        for part in range(start, stop):
            # The thread's own: neighbouring small states would share cache lines.
            (state := _aligned_zeros(empty.shape, empty.dtype))[:] = empty
            tally += _accumulate(job, part * size, min(rows, (part + 1) * size), 0, state)
            states[part] = state
        return tally

    tally = sum(run_chunks(accumulate, parts, cost_ns / parts))
    job.plan.loops.finish(states, tally, job.parameters, job.outs)
