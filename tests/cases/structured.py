"""Toeplitz, tridiagonal and banded matrices."""

from dataclasses import replace

import numpy as np

from nbops import linalg
from tests.cases import INEXACT, Case, Workload


def dense_toeplitz(c, r=None):
    r = np.conj(c) if r is None else r
    lag = np.arange(c.shape[-1])[:, None] - np.arange(r.shape[-1])
    return np.where(lag >= 0, c[..., lag.clip(0)], r[..., (-lag).clip(0)])


def dense_tridiagonal(lower, diag, upper):
    n = diag.shape[-1]
    i, batch = np.arange(n), np.broadcast_shapes(lower.shape[:-1], diag.shape[:-1], upper.shape[:-1])
    out = np.zeros((*batch, n, n), np.result_type(lower, diag, upper))
    out[..., i[1:], i[:-1]], out[..., i, i], out[..., i[:-1], i[1:]] = lower, diag, upper
    return out


def dense_set_diag(a, diag):
    out = a * np.ones((*diag.shape[:-1], 1, 1))
    i = np.arange(diag.shape[-1])
    out[..., i, i] = diag
    return out


def decaying(rng, *shape):
    """The first column or row of a well-conditioned Toeplitz matrix."""
    lag = np.arange(shape[-1])
    return rng.uniform(-1, 1, shape) / (1 + lag) ** 2 + 3 * (lag == 0)


def bands(rng, n, *batches):
    """A well-conditioned tridiagonal matrix in which some rows must be exchanged."""
    lower, diag, upper = (
        rng.uniform(-0.5, 0.5, (*batch, max(n - off, 0))) for batch, off in zip(batches, (1, 0, 1))
    )
    lower[..., ::3] += 3
    upper[..., ::3] -= 3
    diag[..., 2::3] += 3
    diag[..., -1:] += 3 * (n % 3 == 1)
    return lower, diag, upper


def covariance(n):
    """A Matérn covariance that does not decay to nothing, with noise."""
    lag = np.arange(n) / (0.05 * n)
    return (1 + lag) * np.exp(-lag) + 0.1 * (lag == 0)


def toeplitz_workloads(target):
    return tuple(
        Workload(label, lambda rng, shape=shape: tuple(rng.normal(size=(2, *shape))), target)
        for label, shape in {
            "2048²": (2048,),
            "2047²": (2047,),
            "1000×64²": (1000, 64),
            "1000×63²": (1000, 63),
        }.items()
    )


def solve_toeplitz_workload(n, batch=(), target=None):
    def make(rng):
        return covariance(n) * rng.uniform(1, 2, (*batch, 1)), rng.normal(size=n)

    return Workload("positive definite, " + "×".join(map(str, (*batch, n))), make, target)


def tridiagonal_workload(batch, n, k=1, target=None):
    def make(rng):
        lower, upper = rng.normal(size=(2, batch, n - 1))
        return lower, rng.normal(size=(batch, n)), upper, rng.normal(size=(batch, n, k))

    return Workload(f"{batch}×{n}" + f", {k} columns" * (k > 1), make, target)


CASES = [
    Case(
        "toeplitz",
        linalg.toeplitz,
        dense_toeplitz,
        lambda rng, n: (rng.normal(size=(2, 1, n)), rng.normal(size=(3, n + 2))),
        wrt=(0, 1),
        dtypes=INEXACT,
        threaded=700,
        workloads=toeplitz_workloads(None),
    ),
    # Its one peer is np.full of the same size: the target is to take at most 1.25 times as long.
    Case(
        "toeplitz beside np.full",
        linalg.toeplitz,
        dense_toeplitz,
        lambda rng, n: (rng.normal(size=n),),
        wrt=(0,),
        dtypes=INEXACT,
        workloads=tuple(
            Workload(w.label, lambda rng, w=w: tuple(map(np.ones_like, w.make(rng))), w.target)
            for w in toeplitz_workloads(0.8)
        ),
    ),
    Case(
        "circulant",
        linalg.circulant,
        lambda c: dense_toeplitz(c, np.roll(c[..., ::-1], 1, -1)),
        lambda rng, n: (rng.normal(size=(2, n)),),
        wrt=(0,),
        dtypes=INEXACT,
    ),
    Case(
        "matmul_toeplitz",
        lambda c, r, x: linalg.matmul_toeplitz((c, r), x),
        lambda c, r, x: dense_toeplitz(c, r) @ x,
        lambda rng, n: (
            rng.normal(size=(2, 30 * n)),
            rng.normal(size=31 * n),
            rng.normal(size=(3, 1, 31 * n, 2)),
        ),
        wrt=(0, 1, 2),
        dtypes=INEXACT,
        workloads=(Workload("100000", lambda rng: tuple(rng.normal(size=(3, 100_000)))),),
    ),
    Case(
        "solve_toeplitz",
        linalg.solve_toeplitz,
        lambda c, b: np.linalg.solve(dense_toeplitz(c), b),
        lambda rng, n: (decaying(rng, n, 12 * n), rng.normal(size=12 * n)),
        wrt=(0, 1),
        dtypes=INEXACT,
        threaded=60,
        workloads=(
            *(solve_toeplitz_workload(n, target=5) for n in (32768, 30011)),
            *(solve_toeplitz_workload(n) for n in (4096, 512, 64)),
            *(solve_toeplitz_workload(n, (1000,)) for n in (8, 32, 33, 128)),
        ),
    ),
    Case(
        "solve_toeplitz with a row",
        lambda c, r, b: linalg.solve_toeplitz((c, r), b),
        lambda c, r, b: np.linalg.solve(dense_toeplitz(c, r), b),
        lambda rng, n: (decaying(rng, 2, 1, n), decaying(rng, n), rng.normal(size=(3, n, 2))),
        wrt=(0, 1, 2),
        dtypes=INEXACT,
    ),
    Case(
        "solve_tridiagonal",
        linalg.solve_tridiagonal,
        lambda lower, diag, upper, b: np.linalg.solve(dense_tridiagonal(lower, diag, upper), b),
        lambda rng, n: (*bands(rng, n, (n, 2), (n, 1), (2,)), rng.normal(size=(n, 2, n, 3))),
        wrt=(0, 1, 2, 3),
        dtypes=INEXACT,
        threaded=200,
        workloads=(
            *(tridiagonal_workload(10_000, n, target=3) for n in (128, 127, 131)),
            tridiagonal_workload(100_000, 5),
            tridiagonal_workload(1, 1_000_000),
            tridiagonal_workload(1, 1000, 1000),
        ),
    ),
    Case(
        "solve_tridiagonal(underflowing)",
        linalg.solve_tridiagonal,
        lambda lower, diag, upper, b: np.linalg.solve(dense_tridiagonal(lower, diag, upper), b),
        lambda rng, n: (np.full(49, 1e-8), rng.uniform(3, 4, (n, 50)), np.full(49, 1e8), np.eye(50, 1)),
    ),
    Case(
        "band_part",
        linalg.band_part,
        lambda a, lower, upper: np.triu(np.tril(a, upper), -lower),
        lambda rng, n: (rng.normal(size=(2, n, n + 1)), 1, 2),
        wrt=(0,),
        dtypes=INEXACT,
    ),
    Case(
        "set_diag",
        linalg.set_diag,
        dense_set_diag,
        lambda rng, n: (rng.normal(size=(2, n + 1, n)), rng.normal(size=(3, 1, n))),
        wrt=(0, 1),
        dtypes=INEXACT,
    ),
    Case(
        "eye",
        linalg.eye,
        lambda n, m, batch: np.eye(n, m) * np.ones((*batch, 1, 1)),
        lambda rng, n: (n, 4, (2, 3)),
        dtypes=(np.float64,),
    ),
]
CASES = [replace(case, gpu=not case.name.startswith(("solve_toeplitz", "eye"))) for case in CASES]
