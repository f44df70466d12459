"""The cost of the tape itself."""

import numpy as np

import nbops.numpy
from tests.cases import Case, Workload


def chain(library, x):
    """A hundred small ops."""
    for _ in range(25):
        x = library.sin(x) * 0.5 + x * 0.5
    return x.sum()


def gradient_by_hand(x):
    slope = np.ones_like(x)
    for _ in range(25):
        slope, x = slope * (np.cos(x) + 1) / 2, (np.sin(x) + x) / 2
    return slope


CHAIN_GRADIENT = nbops.grad(lambda x: chain(np, x))
REGRESSION_GRADIENT = nbops.grad(lambda x, w: np.sin(x @ w).sum(), 1)
CASES = [
    Case(
        "gradient of a chain",
        lambda x: CHAIN_GRADIENT(nbops.numpy.asanyarray(x)),
        gradient_by_hand,
        lambda rng, n: [rng.normal(size=n)],
        wrt=(0,),
        order=1,
        tolerance=100,
        workloads=(Workload("100 ops on 10 numbers", lambda rng: [rng.normal(size=10)], 1.5),),
    ),
    Case(
        "gradient of a regression",
        lambda *args: REGRESSION_GRADIENT(*map(nbops.numpy.asanyarray, args)),
        lambda x, w: np.cos(x @ w) @ x,
        lambda rng, n: [rng.normal(size=(n, 3)), rng.normal(size=3)],
        threaded=300_000,
    ),
]
