import mpmath
import numpy as np
import scipy.special

import nbops
from nbops import special
from nbops._core import as_operand
from nbops.special._incomplete_beta import beta_tail
from nbops.special._inverse_beta import beta_tail_inverse
from tests.cases import Case, Workload

ALL = (0, 1, 2)


def moderate(rng, n):
    return *rng.uniform(0.3, 6, (2, n)), rng.uniform(0.1, 0.9, n)


def typical(size, dtype=np.float64):
    return lambda rng: tuple(
        x.astype(dtype) for x in (*30 * abs(rng.normal(size=(2, size))), rng.random(size))
    )


def constant(a, b):
    return lambda rng: (a, b, rng.random(10**6))


def near_the_mean(low, high):
    def make(rng):
        a, b = 10 ** rng.uniform(low, high, (2, 10**5))
        return a, b, rng.beta(a, b)

    return make


def exact(a, b, x):
    return mpmath.betainc(a, b, 0, x, regularized=True)


def exact_partials(a, b, x):
    orders = ((0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1))
    return tuple(np.array([float(mpmath.diff(exact, p, order)) for p in zip(a, b, x)]) for order in orders)


def operands(*arguments):
    return [as_operand(x, "x") for x in arguments]


def tail_from_both_ends(a, b, x):
    a, b, x = operands(a, b, x)
    return beta_tail(a, b, x, 1 - x, upper=True, log=True)


def value_and_gradients(a, b, x):
    value, pullback = nbops.vjp(special.betainc, *operands(a, b, x))
    return value, *pullback(np.ones_like(value))


def case(name, oracle, **options):
    return Case(name, getattr(special, name), oracle, moderate, ALL, gpu=True, **options)


GRADIENT_WORK = (Workload("1e5", typical(10**5), 100),)

CASES = [
    case(
        "betainc",
        scipy.special.betainc,
        threaded=50_000,
        workloads=(
            Workload("1e6", typical(10**6), 12),
            Workload("1e6 float32", typical(10**6, np.float32), 12),
            Workload("1e6, a = 5.5, b = 0.5", constant(5.5, 0.5), 10),
            Workload("1e6, a = 4.5, b = 0.5", constant(4.5, 0.5)),
            Workload("1e5", typical(10**5)),
            Workload("1e5 near the mean, shapes 1e-3 to 1e4", near_the_mean(-3, 4)),
            Workload("1e5 near the mean, shapes 1e3 to 1e6", near_the_mean(3, 6)),
        ),
    ),
    case("betaincc", scipy.special.betaincc),
    case("log_betainc", lambda *args: np.log(scipy.special.betainc(*args))),
    case("log_betaincc", lambda *args: np.log(scipy.special.betaincc(*args))),
    case("betainc_partials", exact_partials, order=1, threaded=20_000, workloads=GRADIENT_WORK),
    Case(
        "betainc_partials in x",
        lambda x: special.betainc_partials(2.5, 3.5, x)[3],
        lambda x: x**1.5 * (1 - x) ** 2.5 / scipy.special.beta(2.5, 3.5),
        lambda rng, n: [rng.uniform(0.2, 0.8, n)],
        (0,),
    ),
    Case(
        "betainc and its gradients",
        value_and_gradients,
        exact_partials,
        moderate,
        workloads=GRADIENT_WORK,
    ),
    case(
        "betaincinv",
        scipy.special.betaincinv,
        threaded=10_000,
        workloads=(Workload("1e5", typical(10**5), 8), Workload("1e6, a = 5.5, b = 0.5", constant(5.5, 0.5))),
    ),
    case("betainccinv", scipy.special.betainccinv),
    Case(
        "betainc from both ends",
        tail_from_both_ends,
        lambda *args: np.log(scipy.special.betaincc(*args)),
        moderate,
        ALL,
    ),
    Case(
        "betaincinv at both ends",
        lambda a, b, p: beta_tail_inverse(*operands(a, b, p), upper=True),
        lambda a, b, p: (scipy.special.betainccinv(a, b, p), scipy.special.betaincinv(b, a, p)),
        moderate,
        ALL,
    ),
]
