"""Decompositions and functions of dense batches. A batch has `n` members, so that 11 leaves a tail."""

from functools import partial

import numpy as np
import scipy.linalg

from nbops import linalg
from tests.cases import INEXACT, REAL, Workload
from tests.cases import linalg as dense
from tests.cases.linalg import dominant, per_member

# The batches of the speed targets and their neighbours, and then the sizes up to LAPACK's.
BATCHES = {2: 100_000, 3: 100_000, 4: 100_000, 7: 10_000, 8: 10_000, 9: 10_000, 15: 2000, 16: 2000, 17: 2000}
BETWEEN = {32: 400, 64: 64, 128: 16, 256: 4}


def spaced(rows, columns):
    """Matrices whose values are far apart, and each of whose vectors has one large element."""
    steps = np.eye(rows, columns) * np.arange(2, 2 + 2 * columns, 2)
    return lambda rng, n: (steps + rng.uniform(-0.3, 0.3, (n, rows, columns)),)


def phases(columns):
    largest = np.take_along_axis(columns, abs(columns).argmax(axis=-2)[..., None, :], axis=-2)
    return np.sign(largest)


def eigh_oracle(a, UPLO="L"):
    values, vectors = np.linalg.eigh(a, UPLO)
    return values, vectors / phases(vectors)


def svd_oracle(a):
    u, values, vh = np.linalg.svd(a, full_matrices=False)
    return u * phases(vh.mT), values, vh / phases(vh.mT).mT


def values_alone(library, a):
    return library.eigvalsh(a, "U"), library.svdvals(a), library.qr(a, "r")


def lstsq_oracle(a, b):
    return per_member(np.linalg.lstsq, a, b)


def fits(rows, columns):
    return lambda rng, n: (*spaced(rows, columns)(rng, n), rng.normal(size=(n, rows, 2)))


def normal(*shapes, target):
    return Workload("×".join(map(str, shapes[0])), lambda rng: [rng.normal(size=x) for x in shapes], target)


def symmetric(count, n, rng):
    a = rng.normal(size=(count, n, n))
    return (a + a.mT,)


def square_batches(targets, is_symmetric=False):
    """A workload for each target and the orders next to it, and the sizes at which no peer may win."""
    wanted = {n + step: target for n, target in targets.items() for step in (-1, 0, 1)} | dict.fromkeys(
        BETWEEN, 1
    )
    return tuple(
        Workload(f"{count}×{n}×{n}", partial(symmetric, count, n), wanted[n])
        if is_symmetric
        else normal((count, n, n), target=wanted[n])
        for n, count in (BATCHES | BETWEEN).items()
        if n in wanted
    )


case = partial(dense.case, dtypes=REAL[:1])
# LAPACK's SVD drops elements of up to about 100 eps, so it is no better an oracle than that.
by_svd = partial(case, tolerance=128)
THREADED = {"threaded": 3000, "dtypes": REAL}
CASES = [
    case(
        "eigh",
        linalg.eigh,
        eigh_oracle,
        spaced(3, 3),
        workloads=square_batches({3: 12, 8: 4, 16: 2}, is_symmetric=True),
        **THREADED | {"dtypes": INEXACT},
    ),
    case("eigh(upper)", partial(linalg.eigh, UPLO="U"), partial(eigh_oracle, UPLO="U"), spaced(2, 2)),
    by_svd(
        "svd",
        linalg.svd,
        svd_oracle,
        spaced(3, 3),
        workloads=square_batches({3: 12, 8: 5, 16: 3}),
        **THREADED,
    ),
    by_svd("svd(tall)", partial(linalg.svd, full_matrices=False), svd_oracle, spaced(4, 2)),
    by_svd("svd(wide)", partial(linalg.svd, full_matrices=False), svd_oracle, spaced(2, 3)),
    case(
        "eigvalsh, svdvals and R",
        partial(values_alone, linalg),
        partial(values_alone, np.linalg),
        spaced(3, 3),
    ),
    case(
        "eigvalsh, svdvals and R of constants",
        partial(values_alone, linalg),
        partial(values_alone, np.linalg),
        spaced(3, 3),
        wrt=(),
    ),
    case(
        "qr",
        linalg.qr,
        np.linalg.qr,
        spaced(3, 3),
        workloads=square_batches({3: 10, 8: 5, 16: 3}),
        **THREADED,
    ),
    case("qr(wide)", linalg.qr, np.linalg.qr, spaced(2, 4)),
    case(
        "qr(complete)",
        partial(linalg.qr, mode="complete"),
        partial(np.linalg.qr, mode="complete"),
        spaced(4, 2),
    ),
    by_svd(
        "lstsq",
        linalg.lstsq,
        lstsq_oracle,
        fits(5, 3),
        wrt=(0, 1),
        **THREADED,
    ),
    by_svd(
        "lstsq(solution alone)",
        lambda a, b: linalg.lstsq(a, b)[0],
        lambda a, b: np.linalg.pinv(a) @ b,
        fits(2, 3),
        wrt=(0, 1),
        workloads=tuple(
            normal((count, m, n), (count, m, 1), target=2)
            for count, m, n in ((20_000, 20, 3), (20_000, 20, 4), (20_000, 21, 5))
        ),
    ),
    by_svd("pinv", linalg.pinv, np.linalg.pinv, spaced(4, 3)),
    by_svd(
        "pinv(truncated)", partial(linalg.pinv, rcond=0.5), partial(np.linalg.pinv, rcond=0.5), spaced(3, 4)
    ),
    case(
        "expm",
        linalg.expm,
        partial(per_member, scipy.linalg.expm),
        lambda rng, n: (rng.uniform(-1, 1, (n, 3, 3)),),
        workloads=(*(normal((20_000, n, n), target=6) for n in (3, 4, 5)), *square_batches({})),
        **THREADED,
    ),
    case(
        "matrix_power",
        partial(linalg.matrix_power, n=-5),
        partial(np.linalg.matrix_power, n=-5),
        lambda rng, n: (dominant(rng, n, 3),),
    ),
    case(
        "cho_factor",
        lambda a: linalg.cho_factor(a)[0],
        partial(np.linalg.cholesky, upper=True),
        lambda rng, n: (dominant(rng, n, 3),),
    ),
]
