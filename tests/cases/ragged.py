"""Ragged arrays, each given as (values, lengths), beside a loop over the rows."""

import dataclasses

import numpy as np
import scipy.special

import nbops
from nbops import ragged
from tests.cases import INEXACT, Case, Workload

# Enough rows for threads, even at the speed of a plain sum.
THREADED = 60_000


def build(values, lengths):
    """A workload gives its Ragged ready made, so that construction is not timed."""
    return values if lengths is None else ragged.from_row_lengths(values, lengths)


def rows_of(values, lengths):
    return np.split(values, np.cumsum(lengths)[:-1]) if len(lengths) else []


def joined(rows, like):
    return np.concatenate([like[:0], *rows])


def rows(*inner, shortest=0):
    def make(rng, n):
        lengths = rng.integers(shortest, 33 if n > 3 else 5, n)
        lengths[:1] = 4
        lengths[n // 2 :: 30_000] += 600 * (n > 3)  # long rows are reduced in pieces
        return rng.normal(size=(lengths.sum(), *inner)), lengths

    return make


def timed(count, longest, *inner):
    def make(rng):
        lengths = rng.integers(0, longest + 1, count)
        return ragged.from_row_lengths(rng.normal(size=(lengths.sum(), *inner)), lengths), None

    return make


def one_giant_row(rng):
    lengths = np.zeros(1_000_000, int)
    lengths[300_000] = 4_000_000
    return ragged.from_row_lengths(rng.normal(size=lengths.sum()), lengths), None


def sizes(target=None):
    return (
        Workload("1e5 rows of 0 to 32", timed(100_000, 32), target),
        Workload("1e5 rows of 0 to 24", timed(100_000, 24), target),
        Workload("8e4 rows of 0 to 45", timed(80_000, 45), target),
    )


VECTORS = Workload("1e4 rows of 0 to 32, items of 16", timed(10_000, 32, 16))
GIANT = Workload("a row of 4e6 among 1e6 empty ones", one_giant_row)


def reduction(name, function, of_row, make, wrt=(0,), **options):
    def oracle(values, lengths):
        return np.reshape(
            [of_row(row) for row in rows_of(values, lengths)], (len(lengths), *values.shape[1:])
        )

    return Case(
        f"ragged {name}",
        lambda *args: function(build(*args), axis=1),
        oracle,
        make,
        wrt,
        threaded=THREADED,
        **options,
    )


def rowwise(name, function, of_row, make, **options):
    def oracle(values, lengths):
        return joined([of_row(row, axis=0) for row in rows_of(values, lengths) if len(row)], values)

    def flat(*args):
        return function(build(*args), axis=1).flat_values

    return Case(f"ragged {name}", flat, oracle, make, (0,), threaded=THREADED, **options)


def near_one(rng, n):
    values, lengths = rows()(rng, n)
    return 1 + values / 16, lengths


def padded(values, lengths, default=0, width=None, left=False):
    width = max(lengths, default=0) if width is None else width
    out = np.zeros((len(lengths), width, *values.shape[1:]), values.dtype) + default
    for target, row in zip(out, rows_of(values, lengths)):
        kept = min(len(row), width)
        target[width - kept if left else 0 :][:kept] = row[:kept]
    return out


def dense_with_lengths(rng, n):
    return rng.normal(size=(n, 32 if n > 3 else 4)), rng.integers(0, 33 if n > 3 else 5, n)


def with_indices(rng, n, inner=(2,)):
    counts = rng.integers(0, 33 if n > 3 else 6, n)
    indices = rng.integers(-1, 20 if n > 3 else 4, counts.sum())
    return *rows(*inner)(rng, n), indices, counts, rng.normal(size=inner)


def timed_with_indices(rng):
    values, lengths, indices, counts, default = with_indices(rng, 100_000, ())
    return build(values, lengths), None, build(indices, counts), None, default


def gather_with_default(values, lengths, indices, counts, default):
    return ragged.gather_with_default(build(values, lengths), build(indices, counts), default).flat_values


def gather_with_default_by_loop(values, lengths, indices, counts, default):
    pairs = zip(rows_of(values, lengths), rows_of(indices, counts))
    return joined(
        [[row[i] if 0 <= i < len(row) else default] for row, chosen in pairs for i in chosen], values
    )


def softmax_and_gradient(values, lengths, weights):
    r = build(values, lengths)
    out, pullback = nbops.vjp(lambda r: nbops.special.softmax(r, axis=1), r)
    return out.flat_values, pullback(r.with_values(weights))[0].flat_values


def softmax_and_gradient_by_loop(values, lengths, weights):
    pairs = [
        (scipy.special.softmax(x), g)
        for x, g in zip(rows_of(values, lengths), rows_of(weights, lengths))
        if len(x)
    ]
    return joined([p for p, _ in pairs], values), joined([p * (g - p @ g) for p, g in pairs], values)


def weighted(make):
    def with_weights(rng, *n):
        values, lengths = make(rng, *n)
        return values, lengths, rng.normal(size=values.size)

    return with_weights


def reversed_by_list(values, lengths):
    listed = ragged.unstack(build(values, lengths))[:0:-1]
    return ragged.stack(listed).flat_values if listed else build(values, lengths).flat_values[:0]


def by_position(values, lengths):
    return padded(values, lengths).sum(axis=0)


def positive_sums(values, lengths):
    r = build(values, lengths)
    return ragged.boolean_mask(r, r > 0).sum(axis=1)


def centered(values, lengths):
    r = build(values, lengths)
    return np.tanh(r - r.mean(axis=1, keepdims=True)).flat_values


def doubled(values, lengths):
    r = build(values, lengths)
    return np.concatenate([r[:, 1:], r[:, ::-2]], axis=1).flat_values


CASES = [
    reduction("sum", np.sum, np.sum, rows(), dtypes=INEXACT, workloads=(*sizes(2), GIANT)),
    reduction("sum of vectors", np.sum, lambda x: x.sum(0), rows(3), workloads=(VECTORS,)),
    reduction("mean", np.mean, np.mean, rows(shortest=1)),
    reduction("var", np.var, np.var, rows(shortest=1)),
    reduction("prod", np.prod, np.prod, near_one, tolerance=64),
    reduction("max", np.max, lambda x: x.max(initial=-np.inf), rows(), workloads=sizes()[:1]),
    reduction("min", np.min, lambda x: x.min(initial=np.inf), rows()),
    reduction("argmax", np.argmax, lambda x: x.argmax() if len(x) else -1, rows(), wrt=()),
    reduction("argmin", np.argmin, lambda x: x.argmin() if len(x) else -1, rows(), wrt=()),
    reduction("logsumexp", nbops.special.logsumexp, scipy.special.logsumexp, rows(shortest=1)),
    rowwise("softmax", nbops.special.softmax, scipy.special.softmax, rows(), workloads=(sizes()[0], GIANT)),
    rowwise(
        "log_softmax", nbops.special.log_softmax, scipy.special.log_softmax, rows(2), dtypes=(np.float64,)
    ),
    rowwise("cumsum", np.cumsum, np.cumsum, rows(), dtypes=INEXACT),
    rowwise("sort", np.sort, np.sort, rows(), workloads=sizes()[:1]),
    Case(
        "ragged softmax with its gradient",
        softmax_and_gradient,
        softmax_and_gradient_by_loop,
        weighted(rows()),
        threaded=THREADED,
        workloads=(Workload("1e5 rows of 0 to 32", weighted(timed(100_000, 32))),),
    ),
    Case(
        "ragged to_dense",
        lambda *args: build(*args).to_dense(),
        padded,
        rows(),
        (0,),
        dtypes=INEXACT,
        threaded=3000,
        workloads=(*sizes(2.5), VECTORS),
    ),
    Case(
        "ragged to_dense, cut and padded in front",
        lambda values, lengths, default: build(values, lengths).to_dense(default, (None, 3, None), "left"),
        lambda values, lengths, default: padded(values, lengths, default, 3, left=True),
        lambda rng, n: (*rows(3)(rng, n), rng.normal(size=(1, 3))),
        (0, 2),
        dtypes=INEXACT,
        threaded=THREADED,
    ),
    Case(
        "ragged from_dense",
        lambda x, lengths: ragged.from_dense(x, lengths).flat_values,
        lambda x, lengths: x[np.arange(x.shape[1]) < lengths[:, None]],
        dense_with_lengths,
        (0,),
        dtypes=INEXACT,
        threaded=THREADED,
        workloads=(Workload("1e5 rows of 0 to 32", lambda rng: dense_with_lengths(rng, 100_000)),),
    ),
    Case(
        "ragged gather_with_default",
        gather_with_default,
        gather_with_default_by_loop,
        with_indices,
        (0, 4),
        dtypes=INEXACT,
        threaded=THREADED,
        workloads=(Workload("1e5 rows of 0 to 32", timed_with_indices),),
    ),
    Case(
        "ragged gather",
        lambda values, lengths, indices: ragged.gather(build(values, lengths), indices).flat_values,
        lambda values, lengths, indices: joined([rows_of(values, lengths)[i] for i in indices], values),
        lambda rng, n: (*rows(2)(rng, n), rng.integers(-n, max(n, 1), 2 * n)),
        (0,),
        dtypes=INEXACT,
        threaded=THREADED,
    ),
    Case(
        "ragged unstack and stack",
        reversed_by_list,
        lambda values, lengths: joined(rows_of(values, lengths)[:0:-1], values),
        rows(2, shortest=1),
        (0,),
    ),
    Case("ragged sum over the rows", lambda *args: build(*args).sum(axis=0), by_position, rows(), (0,)),
    Case(
        "ragged boolean_mask",
        positive_sums,
        lambda values, lengths: np.array([row[row > 0].sum() for row in rows_of(values, lengths)]),
        rows(),
        (0,),
    ),
    Case(
        "ragged broadcasting",
        centered,
        lambda values, lengths: joined(
            [np.tanh(x - x.mean()) for x in rows_of(values, lengths) if len(x)], values
        ),
        rows(),
        (0,),
    ),
    Case(
        "ragged slices and concatenate",
        doubled,
        lambda values, lengths: joined(
            [y for x in rows_of(values, lengths) for y in (x[1:], x[::-2])], values
        ),
        rows(),
        (0,),
    ),
    Case(
        "ragged range",
        lambda starts, limits, deltas: ragged.range(starts, limits, deltas).flat_values,
        lambda starts, limits, deltas: joined(list(map(np.arange, starts, limits, deltas)), starts),
        lambda rng, n: (rng.uniform(0, 0.1, n), rng.integers(0, 5, n) + 0.5, rng.uniform(1, 1.01, n)),
        (0, 1, 2),
    ),
]
# The one exception has a cotangent among its arguments, which alone does not bring the work to a GPU.
CASES = [dataclasses.replace(case, gpu=case.function is not softmax_and_gradient) for case in CASES]
