"""Time the value and gradient of whole models under `jit` beside JAX, and without it beside torch.

python -m asv_bench.whole_models [pattern]
"""

import argparse
import re
import time

import numpy as np

import nbops
from asv_bench import page
from asv_bench.compare import ROUNDS, SETTLE_SECONDS, difference
from asv_bench.models import MODELS, censored_student_t, jax_library, prepared, torch_library
from asv_bench.timing import best_time, seconds_of, three_digits

SAME_RESULT = 1e-10
COLUMNS = ["Work", "nbops, ms", "Peers, ms", "Ratio", "Target", "Ratio, data as arguments"]
COLUMNS += ["Without `jit`, ms", "Ratio to eager torch", "First call, s", "JAX's, s"]


def ours(model, is_captured=True, compile=nbops.jit):
    """A function of a point, and the points."""
    loss, points, data = prepared(model, is_captured=is_captured)
    f = compile(nbops.value_and_grad(loss))
    return (lambda t: f(t, *data)) if data else f, points


def theirs(model, is_captured=True):
    import jax

    loss, points, data = prepared(model, jax_library(), is_captured)
    f, (points, data) = jax.jit(jax.value_and_grad(loss)), jax.device_put((points, data))

    def call(t):
        value, gradient = f(t, *data)
        return value, gradient.block_until_ready()

    return call, points


def plainly(model):
    return ours(model, compile=lambda f: f)


def in_torch(model):
    import torch

    loss, points, data = prepared(model, torch_library(), is_captured=False)
    data = [torch.from_numpy(x) for x in data]

    def call(t):
        value = loss(t, *data)
        return value.detach(), torch.autograd.grad(value, t)[0]

    return call, [torch.tensor(t, requires_grad=True) for t in points]


def side_by_side(*entrants):
    """The seconds for a call of each. Turns alternate, so noise hits all alike."""
    expected, *others = (f(points[0]) for f, points in entrants)
    if any(difference(expected, other) > SAME_RESULT for other in others):
        raise ValueError("the results differ")

    def turn(f, points):
        time.sleep(SETTLE_SECONDS)
        return best_time(lambda: [f(t) for t in points]) / len(points)

    return np.min([[turn(*entrant) for entrant in entrants] for _ in range(2 * ROUNDS)], axis=0)


def first_call(f, points):
    return seconds_of(lambda: f(points[0]))


def row(name):
    model, target = MODELS[name]
    seconds, jax, plain = side_by_side(ours(model), theirs(model), plainly(model))
    given, given_to_jax = side_by_side(ours(model, False), theirs(model, False))
    eager = "" if "`scan`" in name else np.divide(*side_by_side(in_torch(model), plainly(model)))
    firsts = np.min([[first_call(*make(model)) for make in (ours, theirs)] for _ in range(2)], axis=0)
    return [
        name,
        three_digits(1e3 * seconds),
        f"JAX {three_digits(1e3 * jax)}",
        f"{jax / seconds:.2f}",
        f"{target}" + " missed" * (not jax / seconds >= target) if target else "",
        f"{given_to_jax / given:.2f}",
        three_digits(1e3 * plain),
        eager and f"{eager:.2f}" + " missed" * (not eager >= 1),
        *(f"{first:.2f}" for first in firsts),
    ]


def beside_no_jit():
    seconds, plain = side_by_side(ours(censored_student_t), plainly(censored_student_t))
    yield "Censored Student-t, 400 rows", seconds, plain

    def restless(lib, rng):
        loss, start, data = MODELS["Logistic regression, 3020×5"][0](lib, rng)
        return (lambda t, *data: loss(t, *data) * float(nbops.stop_gradient(t[0]))), start, data

    # No point comes twice, and the time for compiling counts.
    points = np.random.default_rng(0).normal(0, 0.3, (10_000, 5))
    entrants = (make(restless)[0] for make in (ours, plainly))
    seconds, plain = (seconds_of(lambda f=f: [f(t) for t in points]) / len(points) for f in entrants)
    yield "The small logistic regression, with a guard that misses on each of 10,000 calls", seconds, plain


def compare(pattern=""):
    """Print two tables."""
    page.table(COLUMNS, (row(name) for name in MODELS if re.search(pattern, name)))
    rows = (
        [name, three_digits(1e3 * seconds), three_digits(1e3 * plain), f"{plain / seconds:.2f}"]
        for name, seconds, plain in (() if pattern else beside_no_jit())
    )
    page.table(["Work", "With `jit`, ms", "Without, ms", "Ratio"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the Work column")
    compare(parser.parse_args().pattern)
    print(f"On {page.machine()}.")
