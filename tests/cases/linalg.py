"""Dense batches. A batch has `n` members, so that 11 leaves a tail in the lanes."""

from functools import partial

import numpy as np
import scipy.linalg

from nbops import linalg
from tests.cases import INEXACT, Case, Workload

DOUBLE = (np.float64, np.complex128)
# In the lanes, and in the tiled kernel, at orders that are no multiple of a pack.
SMALL, MIDDLING = 3, 27
# The batches of the speed targets, and their neighbours.
BATCHES = {
    2: 100_000,
    3: 100_000,
    4: 100_000,
    5: 100_000,
    6: 50_000,
    7: 50_000,
    8: 50_000,
    9: 50_000,
    15: 10_000,
    16: 10_000,
}
BATCHES |= {17: 10_000, 31: 2000, 32: 2000, 33: 2000, 63: 500, 64: 500, 65: 500, 255: 20, 256: 20, 257: 20}


def shuffled(rng, count, rows, columns=None):
    """Well conditioned, with pivots that are off the diagonal and far from a tie."""
    a = rng.uniform(-1, 1, (count, rows, columns or rows)) / np.sqrt(rows) + 3 * np.eye(rows, columns)
    return np.take_along_axis(a, rng.random((count, rows, 1)).argsort(axis=1), axis=1)


def dominant(rng, count, order):
    """Each triangle, read alone, is well conditioned and is half of a positive definite matrix."""
    return rng.uniform(-1, 1, (count, order, order)) / order + 2 * np.eye(order)


def per_member(function, a, *others):
    """SciPy refuses an empty batch, and batches some functions only in its latest versions."""
    if not len(a):
        ones = [np.ones((1, *x.shape[1:]), x.dtype) for x in others]
        results = per_member(function, np.eye(*a.shape[1:], dtype=a.dtype)[None], *ones)
        return tuple(x[:0] for x in results) if isinstance(results, tuple) else results[:0]
    results = [function(*members) for members in zip(a, *others)]
    return tuple(map(np.stack, zip(*results))) if isinstance(results[0], tuple) else np.stack(results)


def packed_oracle(a):
    return scipy.linalg.lu_factor(a)[0], np.argsort(scipy.linalg.lu(a, p_indices=True)[0])


def random_batches(targets, right_side=False):
    """A workload for each target, and for the orders next to it."""

    def make(count, n, rng):
        a = rng.normal(size=(count, n, n))
        return (a, rng.normal(size=(count, n, 1))) if right_side else (a,)

    wanted = {n + step: target for n, target in targets.items() for step in (-1, 0, 1)}
    return tuple(
        Workload(f"{count}×{n}×{n}", partial(make, count, n), wanted[n])
        for n, count in BATCHES.items()
        if n in wanted
    )


def positive_definite(count, n, rng):
    x = rng.normal(size=(count, n, n))
    return (x @ x.mT + n * np.eye(n),)


def product(left, right, target):
    label = " @ ".join("×".join(map(str, shape)) for shape in (left, right))
    return Workload(label, lambda rng: (rng.normal(size=left), rng.normal(size=right)), target)


def case(name, function, oracle, make, wrt=(0,), dtypes=DOUBLE, **options):
    return Case(f"linalg.{name}", function, oracle, make, wrt=wrt, dtypes=dtypes, **{"gpu": True} | options)


def square(order):
    return lambda rng, n: (shuffled(rng, n, order),)


def system(order, matrices=shuffled):
    return lambda rng, n: (matrices(rng, n, order), rng.normal(size=(n, order, 2)))


def factored(rng, n):
    return dominant(rng, n, 4), rng.integers(0, 4, (n, 4)), rng.normal(size=(n, 4, 2))


def lu_solve_case(trans):
    return case(
        f"lu_solve(trans={trans})",
        lambda lu, piv, b: linalg.lu_solve((lu, piv), b, trans),
        partial(per_member, lambda lu, piv, b: scipy.linalg.lu_solve((lu, piv), b, trans)),
        factored,
        wrt=(0, 2),
        gpu=trans != 1,
    )


def triangular_case(**options):
    return case(
        f"solve_triangular({', '.join(f'{key}={value}' for key, value in options.items())})",
        partial(linalg.solve_triangular, **options),
        partial(per_member, partial(scipy.linalg.solve_triangular, **options)),
        system(SMALL, dominant),
        wrt=(0, 1),
    )


def cho_solve_case(lower):
    return case(
        f"cho_solve(lower={lower})",
        lambda c, b: linalg.cho_solve((c, lower), b),
        partial(per_member, lambda c, b: scipy.linalg.cho_solve((c, lower), b)),
        system(SMALL, dominant),
        wrt=(0, 1),
        gpu=lower,
    )


def lu_case(rows, columns, **options):
    return case(
        f"lu({rows}×{columns}{''.join(f', {key}' for key in options)})",
        partial(linalg.lu, **options),
        partial(per_member, partial(scipy.linalg.lu, **options)),
        lambda rng, n: (shuffled(rng, n, rows, columns),),
    )


CASES = [
    case(
        "lu_factor",
        linalg.lu_factor,
        partial(per_member, scipy.linalg.lu_factor),
        square(4),
        dtypes=INEXACT,
        threaded=30_001,
        workloads=(
            *random_batches({4: 3, 8: 2.5, 16: 2, 32: 1.3, 64: 1, 256: 0.9}),
            Workload("2048×2048", lambda rng: (rng.normal(size=(2048, 2048)),), 0.9),
        ),
    ),
    case("lu_packed", linalg.lu_packed, partial(per_member, packed_oracle), square(SMALL)),
    lu_case(3, 3),
    lu_case(5, 3, permute_l=True),
    lu_case(3, 5, p_indices=True),
    case(
        "solve",
        linalg.solve,
        np.linalg.solve,
        system(SMALL),
        wrt=(0, 1),
        dtypes=INEXACT,
        threaded=30_001,
        workloads=random_batches(
            {8: 4.5, 7: 12, 4: 13, 16: 2.5, 32: 1.4, 64: None, 256: None}, right_side=True
        ),
    ),
    case(
        "solve(middling)",
        linalg.solve,
        np.linalg.solve,
        system(MIDDLING),
        wrt=(0, 1),
        threaded=301,
        gpu=False,
    ),
    case(
        "solve(broadcast)",
        linalg.solve,
        np.linalg.solve,
        lambda rng, n: (shuffled(rng, n, SMALL)[:, None], rng.normal(size=(2, SMALL, 2))),
        wrt=(0, 1),
    ),
    case(
        "solve(vector)",
        linalg.solve,
        np.linalg.solve,
        lambda rng, n: (shuffled(rng, 1, n + 1)[0, 1:, 1:] + 6 * np.eye(n), rng.normal(size=n)),
        wrt=(0, 1),
    ),
    case(
        "solvevec",
        linalg.solvevec,
        lambda a, b: np.linalg.solve(a, b[..., None])[..., 0],
        lambda rng, n: (shuffled(rng, 1, SMALL)[0], rng.normal(size=(n, SMALL))),
        wrt=(0, 1),
    ),
    *map(lu_solve_case, range(3)),
    case("inv", linalg.inv, np.linalg.inv, square(SMALL), dtypes=INEXACT, workloads=random_batches({3: 12})),
    case(
        "det", linalg.det, np.linalg.det, square(SMALL), dtypes=INEXACT, workloads=random_batches({8: None})
    ),
    case("slogdet", linalg.slogdet, np.linalg.slogdet, square(SMALL), dtypes=INEXACT),
    case(
        "cholesky",
        linalg.cholesky,
        np.linalg.cholesky,
        lambda rng, n: (dominant(rng, n, 4),),
        dtypes=INEXACT,
        threaded=30_001,
        workloads=tuple(
            Workload(f"{BATCHES[n]}×{n}×{n}", partial(positive_definite, BATCHES[n], n))
            for n in (4, 16, 64, 256)
        ),
    ),
    case(
        "cholesky(upper)",
        partial(linalg.cholesky, upper=True),
        partial(np.linalg.cholesky, upper=True),
        lambda rng, n: (dominant(rng, n, SMALL),),
    ),
    *map(cho_solve_case, (False, True)),
    triangular_case(lower=True),
    triangular_case(trans="T", unit_diagonal=True),
    triangular_case(trans="C", lower=True),
    case(
        "matmul",
        linalg.matmul,
        partial(np.einsum, "...ij,...jk->...ik"),
        lambda rng, n: (rng.normal(size=(n, 1, 2, 3)), rng.normal(size=(n * n, 3, 2))),
        wrt=(0, 1),
        dtypes=INEXACT,
        threaded=41,
        workloads=(
            *(product((100_000, n, n), (100_000, n, n), 2) for n in (3, 4, 5)),
            *(product((BATCHES[n], n, n), (BATCHES[n], n, n), 0.9) for n in (8, 17, 33, 64, 256)),
            product((100_000, 4, 4), (100_000, 4, 1), 0.9),
            product((2000, 64, 64), (2000, 64, 1), 0.9),
            product((1024, 1024), (1024, 1024), 0.9),
        ),
    ),
    case(
        "matmul(broadcast)",
        linalg.matmul,
        partial(np.einsum, "...ij,...jk->...ik"),
        lambda rng, n: (rng.normal(size=(n, 2, 1, 3)), rng.normal(size=(2, 3, 4))),
        wrt=(0, 1),
        workloads=(
            product((300, 1, 4, 4), (300, 4, 4), 0.9),
            product((100_000, 4, 4), (4, 4), 0.9),
            product((64, 64, 1, 100), (64, 100, 100), 0.9),
        ),
    ),
    case(
        "broadcast_batch",
        linalg.broadcast_batch,
        lambda a, b: (np.repeat(a, len(b), axis=1), np.repeat(b[None], len(a), axis=0)),
        lambda rng, n: (rng.normal(size=(n, 1, 2, 2)), rng.normal(size=(2, 3, 1))),
        wrt=(0, 1),
    ),
]
