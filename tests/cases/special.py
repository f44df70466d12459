from functools import partial

import numpy as np
import scipy.special as sp

import nbops
from nbops import special
from nbops._core import as_array
from nbops.special import _stirling
from tests.cases import Case, Workload

MILLION = 1_000_000


def uniform(low, high):
    return lambda rng, n: rng.uniform(low, high, n)


def normal(rng, n):
    return 3 * rng.normal(size=n)


def positive(rng, n):
    return 10 * abs(rng.normal(size=n))


def elementwise(name, *draws, timed=None):
    def make(rng, n):
        return tuple(draw(rng, (n, 3)) for draw in draws)

    def workload(label, size, dtype):
        return Workload(label, lambda rng: tuple(d(rng, size).astype(dtype) for d in timed or draws))

    workloads = (
        workload("1e6", MILLION, np.float64),
        workload("1e6 float32", MILLION, np.float32),
        workload("1e4", 10_000, np.float64),
    )
    wrt = tuple(range(len(draws)))
    return Case(
        name,
        getattr(special, name),
        getattr(sp, name),
        make,
        wrt,
        threaded=200_000,
        gpu=True,
        workloads=workloads,
    )


def along_axes(name):
    function, oracle = getattr(special, name), getattr(sp, name)

    def workload(shape, axis, dtype=np.float64, target=None):
        label = f"{'×'.join(map(str, shape))}, axis {axis}" + " float32" * (dtype is np.float32)
        return Workload(label, lambda rng: (normal(rng, shape).astype(dtype), axis), target)

    target = None if name == "logsumexp" else 1.2
    workloads = (
        workload((MILLION,), 0),
        workload((MILLION,), 0, np.float32, target),
        workload((16_000, 64), 1),
        workload((16_000, 64), 1, np.float32, target),
        workload((250_000, 4), 1),
        workload((100_000, 10), 1),
        workload((1000, 1000), 1),
        workload((1000, 1000), 1, np.float32),
        workload((1000, 1000), 0),
        workload((10, 100_000), 0),
    )

    def case(label, shape, axis, threaded, workloads=()):
        def make(rng, n):
            return rng.normal(size=shape(n)), axis

        return Case(
            name + label, function, oracle, make, (0,), threaded=threaded, gpu=True, workloads=workloads
        )

    return [
        case("", lambda n: (n, 5), 1, 100_000, workloads),
        case(" of columns", lambda n: (4, n), 0, 100_000),
        case(" of two axes apart", lambda n: (2, n + 1, 3), (0, 2), None),
        Case(
            f"{name} of all",
            function,
            oracle,
            lambda rng, n: (rng.normal(size=n + 1),),
            (0,),
            threaded=500_000,
            gpu=True,
        ),
    ]


def gradient_case(name, target=None, compiled=False):
    gradient = nbops.grad(lambda x, g: np.sum(getattr(special, name)(x, 1) * g))
    gradient = nbops.jit(gradient) if compiled else gradient

    def function(x, g):
        return gradient(np.asanyarray(x), g)

    def oracle(x, g):
        p = sp.softmax(x, 1)
        return (
            p * (g - (p * g).sum(1, keepdims=True)) if name == "softmax" else g - p * g.sum(1, keepdims=True)
        )

    def make(rng, n, width=5):
        return rng.normal(size=(n, width)), rng.normal(size=(n, width))

    workloads = (Workload("16000×64", lambda rng: make(rng, 16_000, 64), target),)
    label = f"{name} gradient" + " under jit" * compiled
    return Case(label, function, oracle, make, threaded=100_000, workloads=workloads)


def weighted(function):
    return lambda a, b: function(a, axis=1, b=b, keepdims=True, return_sign=True)


CASES = [
    elementwise("gammaln", uniform(0.3, 14), timed=[positive]),
    elementwise("digamma", uniform(0.5, 14), timed=[positive]),
    elementwise("betaln", uniform(0.5, 20), uniform(0.5, 12), timed=[positive, positive]),
    *(elementwise(name, uniform(-3, 3), timed=[normal]) for name in ("erf", "erfc", "ndtr", "log_ndtr")),
    elementwise("gamma", uniform(0.3, 6), timed=[positive]),
    elementwise("beta", uniform(0.5, 6), uniform(0.5, 4), timed=[positive, positive]),
    Case(
        "multigammaln",
        special.multigammaln,
        sp.multigammaln,
        lambda rng, n: (rng.uniform(2, 9, (n, 3)), 4),
        (0,),
        gpu=True,
    ),
    *(elementwise(name, uniform(-4, 4), timed=[positive]) for name in ("i0", "i1")),
    *(elementwise(name, uniform(0.2, 25), timed=[positive]) for name in ("i0e", "i1e")),
    elementwise("erfcx", uniform(-1, 6), timed=[normal]),
    elementwise("erfinv", uniform(-0.9, 0.9), timed=[uniform(-1, 1)]),
    elementwise("erfcinv", uniform(0.1, 1.9), timed=[uniform(0, 2)]),
    elementwise("ndtri_exp", uniform(-9, -0.2), timed=[lambda rng, n: -positive(rng, n)]),
    *(elementwise(name, normal) for name in ("expit", "log_expit")),
    *(elementwise(name, uniform(0.1, 0.9), timed=[uniform(0, 1)]) for name in ("ndtri", "logit")),
    *(elementwise(name, normal, uniform(0.5, 4)) for name in ("xlogy", "xlog1py")),
    Case(
        "polygamma",
        special.polygamma,
        sp.polygamma,
        lambda rng, n: (np.arange(3), rng.uniform(1, 5, (n, 3))),
        (1,),
        dtypes=(np.float64,),
        gpu=True,
        threaded=20_000,
        workloads=tuple(
            Workload(f"order {n}, 1e6", lambda rng, n=n: (n, positive(rng, MILLION))) for n in (1, 2, 5)
        ),
    ),
    Case(
        "polygamma of one order",
        partial(special.polygamma, 2),
        partial(sp.polygamma, 2),
        lambda rng, n: (rng.uniform(1, 5, n),),
        (0,),
        gpu=True,
    ),
    *along_axes("logsumexp"),
    *along_axes("softmax"),
    *along_axes("log_softmax"),
    gradient_case("softmax", 1),
    gradient_case("softmax", 2, compiled=True),
    gradient_case("log_softmax"),
    Case(
        "logsumexp with weights",
        weighted(special.logsumexp),
        weighted(sp.logsumexp),
        lambda rng, n: (rng.uniform(0, 1, (n, 4)), np.array([-4.0, 0.5, -2, 0.3])),
        (0, 1),
        threaded=100_000,
        gpu=True,
        workloads=(Workload("16000×64", lambda rng: (normal(rng, (16_000, 64)), rng.random(64))),),
    ),
    Case(
        "stirling_error",
        lambda x: _stirling.stirling_error(as_array(x, "x")),
        lambda x: sp.gammaln(x) - (x - 0.5) * np.log(x) + x - np.log(2 * np.pi) / 2,
        lambda rng, n: (rng.uniform(0.3, 1.5, n),),
        (0,),
        tolerance=64,  # the oracle cancels
    ),
    Case(
        "stirling_slope",
        lambda x: _stirling.stirling_slope(as_array(x, "x")),
        lambda x: sp.digamma(x) - np.log(x) + 0.5 / x,
        lambda rng, n: (rng.uniform(0.3, 1.5, n),),
        (0,),
    ),
    Case(
        "log1pmx",
        lambda x: _stirling.log1pmx(as_array(x, "x")),
        lambda x: np.log1p(x) - x,
        lambda rng, n: (rng.uniform(0.5, 3, n),),
        (0,),
    ),
]
