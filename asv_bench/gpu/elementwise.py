import cupy
import torch
from cupyx.scipy import special as theirs

import nbops
from asv_bench.gpu import Row
from nbops import special


def gamma_draws(rng):
    a = 30 * abs(rng.standard_normal(10**7))
    return a, rng.standard_gamma(a)


def shapes_and_points(size, dtype=cupy.float64):
    def make(rng):
        a, b = 30 * abs(rng.standard_normal((2, size)))
        return [x.astype(dtype) for x in (a, b, rng.random(size))]

    return make


def unary(name, draw, torch_function):
    ours, label = getattr(special, name), f"{name}, 1e8"
    return Row(
        label,
        lambda rng: [draw(rng, 10**8)],
        ours,
        getattr(theirs, name),
        torch_function,
        lambda x: 2 * x.nbytes,
    )


def normal(rng, size):
    return rng.standard_normal(size)


ROWS = [
    Row("betainc, 1e7", shapes_and_points(10**7), special.betainc, theirs.betainc, target="2 × CuPy"),
    Row("betainc, 1e6", shapes_and_points(10**6), special.betainc, theirs.betainc, target="2 × CuPy"),
    Row(
        "betainc, 1e7, float32",
        shapes_and_points(10**7, cupy.float32),
        special.betainc,
        theirs.betainc,
        tolerance=1e-4,
    ),
    Row(
        "betainc(5.5, 0.5, x), 1e7",
        lambda rng: (5.5, 0.5, rng.random(10**7)),
        special.betainc,
        theirs.betainc,
    ),
    Row(
        "betainc and its three gradients, 1e7",
        shapes_and_points(10**7),
        nbops.grad(lambda *args: special.betainc(*args).sum(), (0, 1, 2)),
    ),
    Row("betaincinv, 1e6", shapes_and_points(10**6), special.betaincinv, theirs.betaincinv, tolerance=1e-6),
    Row("gammainc, 1e7", gamma_draws, special.gammainc, theirs.gammainc),
    unary("erf", normal, torch.erf),
    unary("log_ndtr", normal, torch.special.log_ndtr),
    unary("gammaln", lambda rng, size: 20 * rng.random(size), torch.lgamma),
    Row("erf of one number", lambda rng: [rng.random(1)], special.erf, theirs.erf, torch.erf),
]
