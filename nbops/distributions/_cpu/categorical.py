"""Loops over the classes of categorical distributions.

A table has a row for each distribution and a column for each class. Values, results and cotangents have
the same rows, and a column for each value, so that the work on a row's classes is done once. Values are
floats: each is checked or clamped here before it becomes an index. Arithmetic is in float64.
"""

import math

import numpy as np

from nbops._backend import inline, kernel, simd
from nbops._backend.simd import Value, load, store, where
from nbops._backend.simd.decay import LIFT, lifted_exp
from nbops._backend.simd.rolled import rolled
from nbops._backend.simd.summation import add_exactly

_LANES = simd.REGISTER_BYTES // 8
# With more values than this to a row, one scalar pass over its classes beats a vector pass for each value.
_FEW_VALUES = 32
# Logits in a block of rows. It and the next, which is prefetched, fit in the L1 cache.
_BLOCK = 1024
# The processor sees no stream in parts of rows this short, and fetching them whole is up to 3 times as fast.
_SHORT_ROW = 96
# Elements in a cache line, at least.
_LINE = 8
# Vectors that are added plainly before their sum is added with compensation, as in NumPy's pairwise sum.
_RUN = 16


@inline
def _row_max(logits: np.ndarray, row: int) -> float:
    """The row's greatest logit, or NaN if every class is masked."""
    classes, zero = logits.shape[1], simd.zeros(np.float64, _LANES)
    greatest, index, end = zero - math.inf, row * classes, (row + 1) * classes
    while index + _LANES < end:
        greatest = simd.larger(load(logits, index, zero), greatest)
        index += _LANES
    last = where(simd.iota(zero) < end - index, load(logits, index, zero, end - index), -math.inf)
    top = simd.max_lanes(simd.larger(last, greatest))
    return top if top > -math.inf else math.nan


@inline
def _lifted_weights(x: Value, top: float, weights: np.ndarray | None, j: int) -> tuple[Value, int]:
    """LIFT · exp(x - top) with 0 for the logits that tie with the top, and the number of those."""
    weight = lifted_exp(x - top, x)
    if weights is not None:
        store(weights, j, where(x == top, 1.0, weight * (1 / LIFT)))
    return where(x == top, 0.0, weight), simd.count_lanes(x == top)


@inline
def _sum_rest(logits: np.ndarray, row: int, top: float, weights: np.ndarray | None, at: int) -> float:
    """The sum of exp(logit - top) over a row, less the top class's own 1. Infinite logits share all the mass.

    The exponentials are left in `weights` from `at` on, if it is given.
    """
    classes, zero = logits.shape[1], simd.zeros(np.float64, _LANES)
    first, whole = row * classes, (classes - 1) // _LANES * _LANES
    last = where(
        simd.iota(zero) < classes - whole, load(logits, first + whole, zero, classes - whole), -math.inf
    )
    (run, ties), total, lost, j = _lifted_weights(last, top, weights, at + whole), zero, zero, 0
    while j < whole:
        simd.prefetch(logits, first + j + _BLOCK)
        weight, tied = _lifted_weights(load(logits, first + j, zero), top, weights, at + j)
        run, ties, j = run + weight, ties + tied, j + _LANES
        if j % (_RUN * _LANES) == 0:
            (total, lost), run = add_exactly(total, lost, run), zero
    return simd.sum_lanes(total + (lost + run)) * (1 / LIFT) + (ties - 1)


@inline
def _scratch(classes: int) -> np.ndarray:
    """Room for a row in whole vectors."""
    return np.empty(classes + _LANES)


@inline
def _is_class(k: float, classes: int) -> bool:
    return (k >= 0) & (k < classes) & (simd.floor(k) == k)


@kernel
def log_prob(start: int, stop: int, logits: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    classes, repeats, zero = logits.shape[1], values.shape[1], simd.zeros(np.float64, _LANES)
    # Each stage runs over a block of rows, whose chains of dependent steps then overlap.
    rows = max(1, min(_BLOCK // classes, stop - start))
    tops, log_totals = np.empty(rows), np.zeros(rows + _LANES)
    for first in range(start, stop, rows):
        count = min(rows, stop - first)
        for r in range(count):
            store(tops, r, _row_max(logits, first + r))
        for r in range(count):
            store(log_totals, r, _sum_rest(logits, first + r, load(tops, r, 0.0), None, 0))
        for r in range(0, count, _LANES):
            store(log_totals, r, simd.log1p(load(log_totals, r, zero)))
        for r in range(count):
            row, top = first + r, load(tops, r, 0.0)
            for i in range(row * repeats, (row + 1) * repeats):
                k = load(values, i, 0.0)
                shifted = -math.inf if k == k else k
                if _is_class(k, classes):
                    x = load(logits, row * classes + int(k), 0.0)
                    shifted = 0.0 if x == top else x - top
                store(out, i, shifted - load(log_totals, r, 0.0))


@kernel
def log_prob_adjoint(
    start: int, stop: int, g: np.ndarray, logits: np.ndarray, values: np.ndarray, out: np.ndarray
) -> None:
    """Each value adds g · (one_hot(value) - softmax(logits)) to its row."""
    classes, repeats, zero = logits.shape[1], values.shape[1], simd.zeros(np.float64, _LANES)
    rows, width = max(1, min(_BLOCK // classes, stop - start)), classes + _LANES
    tops, rests, weights, hits = np.empty(rows), np.empty(rows), np.empty(rows * width), np.zeros(width)
    r = rows
    for row in range(start, stop):
        if r == rows:  # in stages, as in `log_prob`
            r, count = 0, min(rows, stop - row)
            for i in range(count):
                store(tops, i, _row_max(logits, row + i))
            for i in range(count):
                store(rests, i, _sum_rest(logits, row + i, load(tops, i, 0.0), weights, i * width))
        top, rest, at, r = load(tops, r, 0.0), load(rests, r, 0.0), r * width, r + 1
        # 1 - softmax would cancel for a class with most of the mass, so its cotangents are kept apart.
        dominant, only, on_dominant, on_others = -1, -1.0, 0.0, 0.0
        for i in range(row * repeats, (row + 1) * repeats):
            k, cotangent = load(values, i, 0.0), load(g, i, 0.0)
            if _is_class(k, classes):
                if rest < 1 and load(logits, row * classes + int(k), 0.0) == top:
                    dominant, on_dominant = int(k), on_dominant + cotangent
                elif repeats == 1:  # a vector's load would wait for a scalar's store
                    only, on_others = k, cotangent
                else:
                    store(hits, int(k), load(hits, int(k), 0.0) + cotangent)
                    on_others += cotangent
        g_total = on_dominant + on_others
        factor = g_total / (1 + rest)
        for j in range(0, classes, _LANES):
            pull = where(g_total == 0, zero, load(weights, at + j, zero) * factor)
            hit = where(simd.iota(zero) + j == only, zero + on_others, load(hits, j, zero))
            store(out, row * classes + j, hit - pull, classes - j)
            store(hits, j, zero)
        if dominant >= 0:
            store(out, row * classes + dominant, (on_dominant * rest - on_others) / (1 + rest))


@inline
def _classes_below(edge: float, classes: int) -> int:
    return int(simd.smaller(simd.larger(edge, 0.0), float(classes)))


@inline
def _side_sums(
    table: np.ndarray,
    first: int,
    classes: int,
    edges: np.ndarray,
    row: int,
    upper: bool,
    least: float,
    running: np.ndarray,
    out: np.ndarray,
) -> None:
    """For each edge in a row, the sum of the entries below it, or with `upper` of the others.

    An entry under `least` counts as NaN. Both methods add in one order, so their bits agree.
    """
    repeats, zero = edges.shape[1], simd.zeros(np.float64, _LANES)

    def add_entries(total: Value, lost: Value, done: int, count: int) -> tuple[Value, Value]:
        x = load(table, first + (classes - done - count if upper else done), zero, count)
        return add_exactly(total, lost, where(x < least, math.nan, x))

    if repeats > _FEW_VALUES:
        total, lost = zero, zero
        for done in range(0, classes + 1, _LANES):
            for count in range(min(_LANES, classes + 1 - done)):
                more, more_lost = add_entries(total, lost, done, count)
                store(running, done + count, simd.sum_lanes(more + more_lost))
            if done + _LANES <= classes:
                total, lost = add_entries(total, lost, done, _LANES)
    for i in range(row * repeats, (row + 1) * repeats):
        edge = load(edges, i, 0.0)
        wanted = classes - _classes_below(edge, classes) if upper else _classes_below(edge, classes)
        if repeats > _FEW_VALUES:
            result = load(running, wanted, 0.0)
        else:
            total, lost, whole = zero, zero, wanted & -_LANES
            for done in rolled(0, whole, _LANES):
                total, lost = add_entries(total, lost, done, _LANES)
            total, lost = add_entries(total, lost, whole, wanted - whole)
            result = simd.sum_lanes(total + lost)
        store(out, i, result if edge == edge else edge)


@kernel
def partial_sums(
    start: int, stop: int, table: np.ndarray, edges: np.ndarray, upper: bool, least: float, out: np.ndarray
) -> None:
    classes = table.shape[1]
    running = _scratch(classes if edges.shape[1] > _FEW_VALUES else 0)
    for row in range(start, stop):
        for j in rolled(row * classes, (row + 1) * classes if classes <= _SHORT_ROW else 0, _LINE):
            simd.prefetch(table, j + _BLOCK)
        _side_sums(table, row * classes, classes, edges, row, upper, least, running, out)


@kernel
def split_softmax(
    start: int, stop: int, logits: np.ndarray, edges: np.ndarray, below: np.ndarray, above: np.ndarray
) -> None:
    """The mass on each side of each edge."""
    classes, repeats = logits.shape[1], edges.shape[1]
    weights, running = _scratch(classes), _scratch(classes)
    for row in range(start, stop):
        _sum_rest(logits, row, _row_max(logits, row), weights, 0)
        for upper in (False, True):
            _side_sums(weights, 0, classes, edges, row, upper, 0.0, running, above if upper else below)
        for i in range(row * repeats, (row + 1) * repeats):
            low, high = load(below, i, 0.0), load(above, i, 0.0)
            store(below, i, low / (low + high))
            store(above, i, high / (low + high))


@kernel
def spread(
    start: int,
    stop: int,
    below: np.ndarray,
    above: np.ndarray,
    edges: np.ndarray,
    logits: np.ndarray,
    out: np.ndarray,
) -> None:
    """Each edge adds `below` to the classes below it and `above` to the others.

    Unless `logits` is empty, each row is then multiplied by its softmax.
    """
    classes, repeats, zero = out.shape[1], edges.shape[1], simd.zeros(np.float64, _LANES)
    weights, from_right, from_left = _scratch(classes), _scratch(classes), _scratch(classes)
    for row in range(start, stop):
        reciprocal = (
            1 / (1 + _sum_rest(logits, row, _row_max(logits, row), weights, 0)) if logits.size else 1.0
        )
        if repeats > _FEW_VALUES:
            from_right[:], from_left[:] = 0.0, 0.0
            for r in range(repeats):
                count = _classes_below(edges[row, r], classes)
                from_right[count] += below[row, r]
                from_left[count] += above[row, r]
            for j in range(1, classes):
                from_right[classes - j] += from_right[classes - j + 1]
                from_left[j] += from_left[j - 1]
        for j in range(0, classes, _LANES):
            total = zero
            if repeats > _FEW_VALUES:
                total = load(from_right, j + 1, zero) + load(from_left, j, zero)
            else:
                for i in range(row * repeats, (row + 1) * repeats):
                    is_below = simd.iota(zero) + j < load(edges, i, 0.0)
                    total += where(is_below, load(below, i, 0.0), load(above, i, 0.0))
            if logits.size:
                total = where(total == 0, 0.0, total * (load(weights, j, zero) * reciprocal))
            store(out, row * classes + j, total, classes - j)


@kernel
def first_reaching(start: int, stop: int, cdf: np.ndarray, levels: np.ndarray, out: np.ndarray) -> None:
    """The first class whose cdf is at least each level, or else the last class."""
    for row in range(start, stop):
        for r in range(levels.shape[1]):
            low, count = 0, cdf.shape[1]
            while count > 1:
                half = count >> 1
                low += half * (load(cdf, row * cdf.shape[1] + low + half - 1, 0.0) < levels[row, r])
                count -= half
            out[row, r] = low
