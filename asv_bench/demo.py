"""The five hot kernels beside NumPy and SciPy: their speed, and their errors."""

import math
from fractions import Fraction

import numpy as np
import scipy.linalg
import scipy.special

import nbops.numpy
from asv_bench.compare import compare
from nbops import distributions, linalg, special

FIVE_KERNELS = (
    r"^(betainc, 1e6$|linalg.(lu_factor|solve), (100000×4×4|10000×16×16)$|(linalg.)?toeplitz, 2048²"
    r"|repeat, 1e6|sequence_mask|Categorical.cdf, 100000×64$)"
)

as_fractions = np.frompyfunc(Fraction, 1, 1)


def binomial_tail(a, b, k):
    """I(a, b, k / 1024) for whole shapes is a finite sum, exact in Python's integers."""
    n = a + b - 1
    return sum(math.comb(n, j) * k**j * (1024 - k) ** (n - j) for j in range(a, n + 1)) / 1024**n


def errors(rng):
    """For each kernel: what is measured, our function and the peer's, and the error of a function."""
    a, b, k = rng.integers(1, [[80], [80], [1024]], (3, 2000))
    tails = np.array([binomial_tail(*map(int, triple)) for triple in zip(a, b, k)])
    yield (
        "betainc, relative",
        (special.betainc, scipy.special.betainc),
        lambda f: np.max(abs(f(a, b, k / 1024) / tails - 1)),
    )

    matrices, sides = rng.normal(size=(1000, 8, 8)), rng.normal(size=(1000, 8, 1))

    def backward_error(solve):
        x = solve(matrices, sides)
        scale = abs(matrices).sum(-1).max(-1) * abs(x).max((-2, -1))
        residuals = (as_fractions(matrices) @ as_fractions(x) - as_fractions(sides)).astype(float)
        return np.max(abs(residuals).max((-2, -1)) / scale)

    yield "solve, backward", (linalg.solve, np.linalg.solve), backward_error

    values, counts = rng.normal(size=500), rng.integers(0, 8, 500)
    by_definition = values[abs(np.subtract.outer(range(500), range(500)))]
    yield (
        "toeplitz",
        (linalg.toeplitz, scipy.linalg.toeplitz),
        lambda f: np.max(abs(f(values) - by_definition)),
    )

    repeated = [value for value, count in zip(values, counts) for _ in range(count)]
    yield "repeat", (nbops.numpy.repeat, np.repeat), lambda f: np.max(abs(f(values, counts) - repeated))

    probs, classes = rng.dirichlet(np.ones(64), 2000), rng.integers(0, 64, 2000)
    sums = [math.fsum(row[: last + 1]) for row, last in zip(probs, classes)]
    yield (
        "Categorical cdf, relative",
        (distributions.Categorical(probs).cdf, lambda k: np.sum(probs * (np.arange(64) <= k[:, None]), -1)),
        lambda f: np.max(abs(f(classes) / sums - 1)),
    )


if __name__ == "__main__":
    nbops.show_config()
    print("\nSpeed. The first run also compiles, outside the timings.\n")
    compare(FIVE_KERNELS, ["NumPy", "SciPy"])
    print("\n| Largest error | nbops | NumPy or SciPy |\n|---|---|---|")
    for name, functions, error in errors(np.random.default_rng(0)):
        print(f"| {name} | " + " | ".join(f"{error(function):.1e}" for function in functions) + " |")
    print()
