import numpy as np
from scipy import special

from nbops import indexing
from tests.cases import INEXACT, REAL, Case, Workload


def by_segment(reduce):
    def oracle(data, ids, segments):
        return np.stack([reduce(data[ids == segment]) for segment in range(segments)])

    return oracle


def segments_of(rng, n):
    """Three segments, none of them empty, and a dropped row."""
    return rng.normal(size=(n + 4, 2)), rng.permutation(np.arange(n + 4) % 4 - 1), 3


def scattered(label, shape, segments, order=lambda ids: ids):
    def make(rng):
        return rng.normal(size=shape), order(rng.integers(0, segments, shape[0])), segments

    return Workload(label, make)


SEGMENT_WORK = (
    scattered("1e6 into 1000", (10**6,), 1000),
    scattered("1e6 sorted into 1000", (10**6,), 1000, np.sort),
    scattered("1e5×32 into 5000", (10**5, 32), 5000),
)


def segment_case(name, reduce, dtypes=REAL):
    function = getattr(indexing, name)
    return Case(
        name,
        function,
        by_segment(reduce),
        segments_of,
        (0,),
        dtypes=dtypes,
        threaded=300_000,
        gpu=True,
        workloads=SEGMENT_WORK,
    )


def add_at(indices, updates, shape):
    out = np.zeros(shape, updates.dtype)
    np.add.at(out, tuple(indices.T), updates)
    return out


def sorted_top_k(x, k):
    indices = np.argsort(-x, kind="stable")[..., :k]
    return np.take_along_axis(x, indices, -1), indices


def rows_to_rank(k, length, target=None):
    def make(rng):
        return rng.normal(size=(1000, length)).astype(np.float32), k

    return Workload(f"{k} of {length}, 1000 rows, float32", make, target)


def pairs(rng, count, length):
    return rng.integers(0, length, (count, 2))


CASES = [
    Case(
        "sequence_mask",
        indexing.sequence_mask,
        lambda lengths, maxlen: np.arange(maxlen) < lengths[..., None],
        lambda rng, n: (rng.integers(0, 9, (n, 2)), 7),
        threaded=200_000,
        gpu=True,
        workloads=(Workload("1e5×64", lambda rng: (rng.integers(0, 65, 10**5), 64)),),
    ),
    segment_case("segment_sum", lambda rows: rows.sum(0), INEXACT),
    segment_case("segment_mean", lambda rows: rows.mean(0), INEXACT),
    segment_case("segment_min", lambda rows: rows.min(0)),
    segment_case("segment_max", lambda rows: rows.max(0)),
    segment_case("segment_logsumexp", lambda rows: special.logsumexp(rows, 0)),
    Case(
        "gather_nd",
        indexing.gather_nd,
        lambda params, indices: params[tuple(indices.T)],
        lambda rng, n: (rng.normal(size=(3, 3, 2)), rng.integers(-3, 3, (n, 2))),
        wrt=(0,),
        dtypes=INEXACT,
        threaded=200_000,
        gpu=True,
        workloads=(
            Workload("1e6 of 1000²", lambda rng: (rng.normal(size=(1000, 1000)), pairs(rng, 10**6, 1000))),
        ),
    ),
    Case(
        "scatter_nd",
        indexing.scatter_nd,
        add_at,
        lambda rng, n: (rng.integers(-3, 3, (n, 2)), rng.normal(size=(n, 2)), (3, 3, 2)),
        wrt=(1,),
        dtypes=INEXACT,
        threaded=300_000,
        gpu=True,
        workloads=(
            Workload(
                "1e6 into 1000²", lambda rng: (pairs(rng, 10**6, 1000), rng.normal(size=10**6), (1000, 1000))
            ),
        ),
    ),
    Case(
        "top_k",
        indexing.top_k,
        sorted_top_k,
        lambda rng, n: (rng.normal(size=(n, 6)), 3),
        wrt=(0,),
        threaded=20_000,
        gpu=True,
        workloads=(
            rows_to_rank(10, 4096, 2),
            rows_to_rank(9, 4001, 2),
            rows_to_rank(12, 4500, 2),
            rows_to_rank(200, 4096),
        ),
    ),
    Case(
        "invert_permutation",
        indexing.invert_permutation,
        np.argsort,
        lambda rng, n: (np.argsort(rng.random((n, 5))),),
        threaded=100_000,
        gpu=True,
        workloads=(Workload("1e6", lambda rng: (rng.permutation(10**6),)),),
    ),
    Case(
        "cast_exact",
        lambda x: indexing.cast_exact(x, np.int16),
        lambda x: x.astype(np.int16),
        lambda rng, n: (rng.integers(-32768, 32768, n),),
        threaded=2_000_000,
        gpu=True,
        workloads=(Workload("4e6 int64 to int16", lambda rng: (rng.integers(0, 32768, 4 * 10**6),)),),
    ),
    Case(
        "cast_exact of floats",
        lambda x: indexing.cast_exact(x, np.float64),
        lambda x: x,
        lambda rng, n: (rng.normal(size=n),),
        wrt=(0,),
        dtypes=(np.float64,),
        gpu=True,
    ),
]
