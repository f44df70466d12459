import mpmath
import numpy as np
import scipy.special

import nbops
from nbops import special
from nbops._core import as_operand
from tests.cases import Case, Workload

BOTH = (0, 1)


def moderate(rng, n):
    a = rng.uniform(0.5, 9, n)
    return a, a * rng.uniform(0.5, 1.5, n)


def probabilities(rng, n):
    return rng.uniform(0.5, 9, n), rng.uniform(0.1, 0.9, n)


def half_normal(rng, size):
    return 30 * abs(rng.normal(size=size))


def drawn(size, shapes=half_normal, dtype=np.float64):
    def make(rng):
        a = shapes(rng, size)
        # TensorFlow and JAX read a subnormal draw as 0, and would be left out for their other result.
        return np.asarray(a, dtype), np.maximum(rng.gamma(a, size=size).astype(dtype), np.finfo(dtype).tiny)

    return make


def exact_partials(a, x):
    def exact(a, x):
        return mpmath.gammainc(a, 0, x, regularized=True)

    orders = ((0, 0), (1, 0), (0, 1))
    return tuple(np.array([float(mpmath.diff(exact, p, order)) for p in zip(a, x)]) for order in orders)


def value_and_gradients(a, x):
    value, pullback = nbops.vjp(special.gammainc, as_operand(a, "a"), as_operand(x, "x"))
    return value, *pullback(np.ones_like(value))


def case(name, oracle, make=moderate, **options):
    return Case(name, getattr(special, name), oracle, make, BOTH, gpu=True, **options)


CASES = [
    case(
        "gammainc",
        scipy.special.gammainc,
        threaded=100_000,
        workloads=(
            Workload("1e6", drawn(10**6), 8),
            Workload("1e6 float32", drawn(10**6, dtype=np.float32)),
            Workload("1e6, a = 0.5", drawn(10**6, lambda rng, n: 0.5)),
            Workload("1e6, a = 2.5", drawn(10**6, lambda rng, n: 2.5)),
            Workload("1e5", drawn(10**5)),
            Workload("1e5, shapes 1e3 to 1e6", drawn(10**5, lambda rng, n: 10 ** rng.uniform(3, 6, n))),
        ),
    ),
    case("gammaincc", scipy.special.gammaincc, workloads=(Workload("1e6", drawn(10**6)),)),
    case("log_gammainc", lambda *args: np.log(scipy.special.gammainc(*args))),
    case("log_gammaincc", lambda *args: np.log(scipy.special.gammaincc(*args))),
    Case(
        "gammainc without a gradient",
        special.gammainc,
        scipy.special.gammainc,
        lambda rng, n: moderate(rng, (n, 3)),
    ),
    Case(
        "gammainc and its gradients",
        value_and_gradients,
        exact_partials,
        moderate,
        workloads=(Workload("1e5", drawn(10**5), 8),),
    ),
    case(
        "gammaincinv",
        scipy.special.gammaincinv,
        probabilities,
        threaded=20_000,
        workloads=(
            Workload("1e5", lambda rng: (half_normal(rng, 10**5), rng.random(10**5)), 15),
            Workload("1e5, a = 2.5", lambda rng: (2.5, rng.random(10**5))),
        ),
    ),
    case("gammainccinv", scipy.special.gammainccinv, probabilities),
]
