"""softmax and log_softmax along dense rows of float32, in float32 lanes and within 2 ulp.

x - max x would be rounded, so a term is exp(x) times a power of two, which brings the peak's to about 2**60.
Only a large peak is subtracted first, which is then exact for every term that counts. Sums end in float64.

The work goes in short passes over a block in the first cache, whose iterations the processor can overlap.
"""

import functools
from collections.abc import Callable

import numpy as np

from nbops._backend import Arrays, inline, kernel, run_chunks, simd, store_results
from nbops._backend.simd import Value, fma, load, muladd, store, where
from nbops._backend.simd.elementary import LN2, LOG2_E
from nbops._backend.simd.packs import aligned, flat
from nbops._backend.simd.rolled import rolled
from nbops._families.reduction.common.exponentials import LOG_SOFTMAX, SOFTMAX
from nbops._families.reduction.loops import concluding
from nbops._families.reduction.states import each, spaced
from nbops.special._cpu.coefficients import EXPM1_SINGLE
from nbops.special._cpu.rational import in_two_chains

#: Three float32 numbers that belong to a row.
Row = tuple[float, float, float]
#: An array, an index in it, and how many elements may be written from there on.
Place = tuple[np.ndarray, int, int]

# A cache line. Before AVX-512 it fills several registers, which share the cost of loading each constant.
_WIDTH = 16
_LIFT, _LARGE_PEAK = 60, 256.0
_ABOVE_ANY_TERM = 2.0 ** (_LIFT + 1)
_LOWEST = float(np.finfo(np.float32).min)
_LN2_HIGH = float(np.float32(LN2))
# Adding this rounds to an integer k, and leaves the exponent field of 2**(k + _LIFT) in the low bits.
_ROUNDER = 1.5 * 2.0**23 + 127 + _LIFT
# Elements in a block. So many can also be summed in float32, with a correction, to a tenth of an ulp.
_BLOCK = 1024
# A longer row would not stay in the L2 cache, and is cut into parts.
_LONGEST_ROW, _PART = 2**15, 2**11
_ELEMENT_NS, _ROW_NS, _MAPPING_NS = 0.6, 10, 0.3


@inline
def _splat(x: float) -> Value:
    return simd.splat(x, simd.zeros(np.float32, _WIDTH))


@inline
def _read_last(x: np.ndarray, at: int, count: int) -> Value:
    """Lanes from `count` on are masked elements."""
    return where(simd.iota(_splat(0.0)) < count, load(x, at, _splat(0.0), count), -np.inf)


@inline
def _peak(x: np.ndarray, at: int, count: int) -> float:
    """It is never -inf or NaN. Those spoil a row through its sum."""
    last, peaks = at + count - _WIDTH, _splat(_LOWEST)
    peaks = simd.larger(load(x, last, peaks) if last >= at else _read_last(x, at, count), peaks)
    for i in rolled(at, last, _WIDTH):
        peaks = simd.larger(load(x, i, peaks), peaks)
    return simd.max_lanes(peaks)


@inline
def _shifts(peak: Value) -> tuple[Value, Value]:
    """What is subtracted from a row with this peak, and the peak's nearest multiple of log 2 after that."""
    is_large = abs(peak) > _LARGE_PEAK
    return where(is_large, peak, 0.0), simd.rint(where(is_large, 0.0, peak) * LOG2_E)


@inline
def _term_of_peak(peak: Value) -> Value:
    """In float64."""
    twos = simd.convert(_shifts(simd.convert(peak, np.float32))[1], peak)
    return simd.exp(muladd(twos, -LN2, where(abs(peak) > _LARGE_PEAK, 0.0, peak))) * 2.0**_LIFT


@inline
def _split(x: Value, row: Row, space: Arrays, to: int, log: bool) -> int:
    """Store the power of two s and the small r in each term s · exp(r). `row` is the peak and its shifts.

    For a log, elements that tie with the peak are counted instead, so that a tiny rest survives beside them.
    """
    peak, centre, twos = each(_splat, row)
    # At the lowest y the exponent field of s is 0, and so is s.
    lowest, rounder, is_tie = (twos - (127 + _LIFT)) * LN2, _ROUNDER - twos, (x == peak) & log
    y = where(is_tie, lowest, simd.larger(lowest, x - centre))
    shifted = muladd(y, LOG2_E, rounder)
    k = shifted - rounder
    store(space[0], to, simd.from_bits(simd.to_bits(shifted) << 23))
    store(space[1], to, muladd(k, _LN2_HIGH - LN2, fma(k, -_LN2_HIGH, y)))
    return simd.count_lanes(is_tie)


@inline
def _split_row(x: np.ndarray, at: int, count: int, row: Row, space: Arrays, to: int, log: bool) -> int:
    """The last vector is filled up with terms of 0."""
    ties, whole = 0, count & -_WIDTH
    for i in rolled(0, whole, _WIDTH):
        simd.prefetch(x, at + i + _PART)
        ties += _split(load(x, at + i, _splat(0.0)), row, space, to + i, log)
    if whole < count:
        ties += _split(_read_last(x, at + whole, count - whole), row, space, to + whole, log)
    return ties


@inline
def _power_and_growth(space: Arrays, at: int) -> tuple[Value, Value]:
    """s and q in the term s (1 + q)."""
    s, r = each(load, space, at, _splat(0.0))
    return s, muladd(r * r, in_two_chains(r, EXPM1_SINGLE), r)


@inline
def _sum_terms(space: Arrays, at: int, count: int, terms: Place, upcoming: tuple[np.ndarray, int]) -> float:
    """The sum of the terms before their rounding. They are also stored, and `upcoming` memory is fetched."""
    (memory, to, room), total = terms, 0.0
    for first in rolled(0, count, _BLOCK):
        # A sum that starts above any term gives up its rounding error in two steps.
        run, lost = _splat(_ABOVE_ANY_TERM), _splat(0.0)
        for i in rolled(first, simd.smaller(first + _BLOCK, count), _WIDTH):
            simd.prefetch(upcoming[0], upcoming[1] + i)
            s, q = _power_and_growth(space, at + i)
            term = muladd(s, q, s)
            store_results((memory,), to + i, term, room - i)
            run, lost = run + term, lost + muladd(s, q, s - ((run + term) - run))
        total += simd.sum_lanes(simd.convert(run - _ABOVE_ANY_TERM, np.float64)) + simd.sum_lanes(lost)
    return total


@inline
def _sum_rest(space: Arrays, at: int, count: int, terms: Place, upcoming: tuple[np.ndarray, int]) -> float:
    """The sum of the terms, however small."""
    total = simd.zeros(np.float64, _WIDTH)
    for i in rolled(0, count, _WIDTH):
        simd.prefetch(upcoming[0], upcoming[1] + i)
        s, q = _power_and_growth(space, at + i)
        total += simd.convert(muladd(s, q, s), total)
    return simd.sum_lanes(total)


@inline
def _in_two(x: Value) -> tuple[Value, Value]:
    """A float64 as a sum of two float32."""
    high = simd.convert(simd.convert(x, np.float32), x)
    return high, where(abs(x) < np.inf, x - high, 0.0)


@inline
def _result(x: Value, row: Row, log: bool) -> Value:
    """`row` is the peak and the log of the sum, or a power of two and the factor that goes with it."""
    first, high, low = row
    return x - first - low - high if log else muladd(x, high, x * low) * first


@inline
def _write(source: np.ndarray, at: int, count: int, row: Row, place: Place, log: bool) -> None:
    """The results from the terms, or for a log from x. The last vector is whole if there is room for it."""
    out, to, room = place
    whole, like = simd.smaller(count, room & -_WIDTH), _splat(0.0)
    for i in rolled(0, whole, _WIDTH):
        store(out, to + i, _result(load(source, at + i, like), row, log))
    if whole < count:
        store(
            out, to + whole, _result(load(source, at + whole, like, count - whole), row, log), count - whole
        )


@functools.cache
def _whole_rows(log: bool) -> Callable[..., None]:
    add_up = _sum_rest if log else _sum_terms

    @inline
    def in_blocks(
        start: int, stop: int, x: np.ndarray, length: int, out: np.ndarray, scratch: np.ndarray,
        singles: np.ndarray, doubles: np.ndarray,
    ) -> None:  # fmt: skip
        """For each row of a block, `singles` has a `Row`, and `doubles` the ties and the sum."""
        space, like = (aligned(scratch[0]), aligned(scratch[1])), simd.registers(np.float64, 2)
        rows = each(flat, (singles[0], singles[1], singles[2]))
        ties, totals = flat(doubles[0]), flat(doubles[1])
        pitch, block = (length + _WIDTH - 1) & -_WIDTH, len(ties) - _WIDTH
        for first in rolled(start, stop, block):
            count, origin = simd.smaller(block, stop - first), first * length
            for r in rolled(0, count):
                store(rows[0], r, _peak(x, origin + r * length, length))
            for r in rolled(0, count, _WIDTH):
                each(store, rows[1:], r, _shifts(load(rows[0], r, _splat(0.0))))
            for r in rolled(0, count):
                row = each(load, rows, r, np.float32(0))
                store(ties, r, _split_row(x, origin + r * length, length, row, space, r * pitch, log))
            for r in rolled(0, count):
                terms, upcoming = (space[0], r * pitch, pitch), (out, origin + r * length)
                store(totals, r, add_up(space, r * pitch, length, terms, upcoming))
            for r in rolled(0, count, simd.width(like)):
                peak, tied, total = each(load, (rows[0], ties, totals), r, like)
                result = simd.log1p(tied - 1.0 + total / _term_of_peak(peak)) if log else 1.0 / total
                each(store, rows[1:], r, _in_two(result))
            for r in rolled(0, count):
                # A row may run over into the next, which is written later.
                at, row = origin + r * length, each(load, rows, r, np.float32(0))
                source, index = (x, at) if log else (space[0], r * pitch)
                row = (row[0] if log else np.float32(1),) + row[1:]
                _write(source, index, length, row, (out, at, stop * length - at), log)

    @kernel
    def loop(start: int, stop: int, x: np.ndarray, length: int, out: np.ndarray) -> None:
        block = max(_BLOCK // length, 1)
        scratch = np.empty((2, block * (length + _WIDTH) + _WIDTH), np.float32)
        singles, doubles = np.zeros((3, block + _WIDTH), np.float32), np.zeros((2, block + _WIDTH))
        in_blocks(start, stop, flat(x), length, flat(out), scratch, singles, doubles)

    return loop


@inline
def _extent(item: int, length: int, parts: int) -> tuple[int, int]:
    """Where a part starts, and its length."""
    row, part = divmod(item, parts)
    return row * length + part * _PART, simd.smaller(_PART, length - part * _PART)


@functools.cache
def _in_parts(log: bool) -> tuple[Callable[..., None], Callable[..., None]]:
    add_up = _sum_rest if log else _sum_terms

    @kernel
    def reduce(
        start: int,
        stop: int,
        x: np.ndarray,
        length: int,
        out: np.ndarray,
        scratch: np.ndarray,
        states: np.ndarray,
    ) -> None:
        """The states are those of the reduction family's softmax. Its terms are left in `out`."""
        x, out, space = flat(x), flat(out), (aligned(scratch[0]), aligned(scratch[1]))
        (_, rows, parts, _), one = states.shape, simd.zeros(np.float64, 1)
        for item in rolled(start, stop):
            at, count = _extent(item, length, parts)
            peak = _splat(_peak(x, at, count))
            row = each(simd.lane, (peak,) + _shifts(peak), 0)
            ties = _split_row(x, at, count, row, space, 0, log)
            total = add_up(space, 0, count, (out, at, count), (x if log else out, at + _PART))
            state = one + row[0], one + ties, total / _term_of_peak(one + row[0])
            each(store, flat(states), spaced(item, rows * parts, state), state)

    @kernel
    def write(
        start: int,
        stop: int,
        x: np.ndarray,
        length: int,
        out: np.ndarray,
        peaks: np.ndarray,
        results: np.ndarray,
    ) -> None:
        x, out, parts, one = flat(x), flat(out), peaks.shape[1], simd.zeros(np.float64, 1)
        for item in rolled(start, stop):
            (at, count), own = _extent(item, length, parts), load(peaks, item, one)
            first, result = one + results[0, item // parts], one + results[1, item // parts]
            if not log:
                # The factor of a part that lies far below the peak would be subnormal.
                result *= simd.exp(own - first) / _term_of_peak(own)
                first = where(result > 2.0**-90, 1.0, one + 2.0**-100)
                result /= first
            row = each(simd.lane, each(simd.convert, (first,) + _in_two(result), np.float32), 0)
            _write(x if log else out, at, count, row, (out, at, count), log)

    return reduce, write


def normalise_rows(x: np.ndarray, length: int, log: bool) -> np.ndarray:
    """For a flat array of rows of this length."""
    out, rows = np.empty_like(x), x.size // length
    if length <= _LONGEST_ROW:
        run_chunks(_whole_rows(log), rows, _ELEMENT_NS * length + _ROW_NS, x, length, out)
        return out
    (reduce, write), parts = _in_parts(log), -(-length // _PART)
    states, results = np.zeros((SOFTMAX.planes, rows, parts, 1)), np.empty((2, rows))

    def run_parts(start: int, stop: int) -> None:
        reduce(start, stop, x, length, out, np.empty((2, _PART + _WIDTH), np.float32), states)

    run_chunks(run_parts, rows * parts, _ELEMENT_NS * _PART)
    peaks = states[0].copy()
    concluding(LOG_SOFTMAX if log else SOFTMAX)(states, 1, (), tuple(results), 0)
    run_chunks(write, rows * parts, _MAPPING_NS * _PART, x, length, out, peaks, results)
    return out
