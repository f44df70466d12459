"""What a call costs from torch, from JAX and inside `@njit`.

python -m asv_bench.bridges
"""

import timeit
from functools import partial

import jax
import numba
import numpy as np
import torch

import nbops
from asv_bench import page
from asv_bench.timing import three_digits
from nbops._backend import single_threaded
from nbops.distributions import StudentT
from nbops.linalg import solve
from nbops.special import betainc, gammaln, softmax

#: For a million elements, the most that a bridged call may take, over the time of the call on NumPy arrays.
TARGET = 1.2
#: For a small call, the most time over that of a bare `autograd.Function`, and of JAX's own function.
TORCH_TARGET, JAX_TARGET = 1.5, 2
ROUNDS = 15
#: A small call is timed in many short bursts, so that some meet no interruption.
IN_BURSTS = {"rounds": 150, "repeats": 20}
ITEMS = 5000


def entrants(size):
    rng = np.random.default_rng(0)
    arrays = rng.uniform(0.5, 50, size), rng.uniform(0.5, 50, size), rng.random(size)
    tensors, variables = ([torch.tensor(x, requires_grad=grad) for x in arrays] for grad in (False, True))
    on_jax, jitted = jax.device_put(arrays), jax.jit(betainc)
    compiled = torch.compile(lambda *args: betainc(*args), fullgraph=True, backend="aot_eager")
    return {
        "NumPy": lambda: betainc(*arrays),
        "torch": lambda: betainc(*tensors),
        "torch, requires_grad": lambda: betainc(*variables),
        "torch.compile": lambda: compiled(*tensors),
        "JAX": lambda: betainc(*on_jax).block_until_ready(),
        "jax.jit": lambda: jitted(*on_jax).block_until_ready(),
    }


def best_times(calls, rounds=ROUNDS, repeats=1):
    """The calls take turns, so that a slow spell of the machine falls on all of them."""
    best = dict.fromkeys(calls, np.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            call()
            best[name] = min(best[name], timeit.timeit(call, number=repeats) / repeats)
    return best


def bridge_rows():
    large, tiny = best_times(entrants(10**6)), best_times(entrants(1), **IN_BURSTS)
    for name, seconds in large.items():
        ratio = seconds / large["NumPy"]
        missed = " missed" * (ratio > TARGET)
        yield [name, f"{seconds * 1e3:.1f}", f"{ratio:.2f}{missed}", f"{tiny[name] * 1e6:.0f}"]


def bare(function):
    """The least that puts a call on NumPy arrays into torch's graph."""

    class Bare(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *tensors):
            ctx.save_for_backward(*tensors)
            return torch.from_numpy(function(*[x.detach().numpy() for x in tensors]))

    return Bare.apply


def student_t(df, loc, x):
    return StudentT(df, loc).log_prob(x)


def _small_calls():
    """Each with JAX's own function, and its arrays."""
    rng = np.random.default_rng(0)
    yield "`betainc`, 1 element", betainc, jax.scipy.special.betainc, np.array([[2.0], [3.0], [0.4]])
    yield "`softmax`, 8 elements", softmax, jax.nn.softmax, [rng.normal(size=8)]
    yield "`solve`, 4×4", solve, jax.numpy.linalg.solve, [rng.normal(size=(4, 4)), rng.normal(size=4)]
    yield (
        "`StudentT(df, loc).log_prob`, 10 elements",
        student_t,
        lambda df, loc, x: jax.scipy.stats.t.logpdf(x, df, loc),
        rng.uniform(1, 5, (3, 10)),
    )


def _finished(function, *args):
    return lambda: jax.block_until_ready(function(*args))


def small_call_rows():
    for name, ours, theirs, arrays in _small_calls():
        tensors, variables = ([torch.tensor(x, requires_grad=grad) for x in arrays] for grad in (False, True))
        on_jax = jax.device_put(list(arrays))
        pairs = [
            (partial(ours, *tensors), partial(bare(ours), *tensors), TORCH_TARGET),
            (partial(ours, *variables), partial(bare(ours), *variables), TORCH_TARGET),
            (_finished(jax.jit(ours), *on_jax), _finished(jax.jit(theirs), *on_jax), JAX_TARGET),
        ]
        row = [name]
        for call, other, target in pairs:
            np.testing.assert_allclose(call().tolist(), other().tolist(), 1e-12)
            seconds, others = best_times({"ours": call, "other": other}, **IN_BURSTS).values()
            row += [
                f"{seconds * 1e6:.0f}",
                f"{seconds / others:.2f}" + " missed" * (seconds > target * others),
            ]
        yield row


def _gradient_times(function, arrays):
    def loss(*arrays):
        return function(*arrays).sum()

    every = range(len(arrays))
    variables, on_jax = [torch.tensor(x, requires_grad=True) for x in arrays], jax.device_put(list(arrays))
    calls = {
        "NumPy": partial(nbops.value_and_grad(loss, every), *arrays),
        "torch": lambda: torch.autograd.grad(loss(*variables), variables),
        "JAX": _finished(jax.value_and_grad(loss, every), *on_jax),
        "jax.jit": _finished(jax.jit(jax.value_and_grad(loss, every)), *on_jax),
    }
    return [three_digits(seconds * 1e3) for seconds in best_times(calls).values()]


def gradient_rows():
    rng = np.random.default_rng(0)
    arrays = *rng.uniform(0.5, 50, (2, 10**6)), rng.random(10**6)
    yield ["`betainc`, 1e6 elements", *_gradient_times(betainc, arrays)]
    yield ["`StudentT(df, loc).log_prob`, 1e6 elements", *_gradient_times(student_t, arrays)]
    yield [
        "`solve`, 1000×1000",
        *_gradient_times(solve, (rng.normal(size=(1000, 1000)), rng.normal(size=1000))),
    ]


def _loops():
    """For each call: a loop that makes it on one item after another, the same call on all, and the arrays."""

    def each_gammaln(x):
        return sum([gammaln(x[i]) for i in range(len(x))])

    def each_betainc(a, b, x):
        return sum([betainc(a[i], b[i], x[i]) for i in range(len(x))])

    def each_solve(a, b):
        return sum([solve(a[i], b[i])[0, 0] for i in range(len(a))])

    rng = np.random.default_rng(0)
    (a, b), x = rng.uniform(0.5, 50, (2, ITEMS)), rng.random(ITEMS)
    system = rng.normal(size=(ITEMS, 4, 4)), rng.normal(size=(ITEMS, 4, 1))
    yield "`gammaln`", each_gammaln, lambda x: gammaln(x), (a,)
    yield "`betainc`", each_betainc, lambda a, b, x: betainc(a, b, x), (a, b, x)
    yield "`solve`, 4×4", each_solve, lambda a, b: solve(a, b), system


def compiled_rows():
    for name, each, whole, arrays in _loops():
        ways = each, numba.njit(each), whole, numba.njit(whole)
        with single_threaded():
            times = best_times({way: partial(way, *arrays) for way in ways})
        yield [name, *(three_digits(seconds / ITEMS * 1e9) for seconds in times.values())]


TABLES = {
    "bridges": (["`betainc` on", "1e6 elements, ms", "Over NumPy", "1 element, µs"], bridge_rows),
    "small-calls": (
        [
            "Call",
            "torch, µs",
            "Over bare",
            "`requires_grad`, µs",
            "Over bare",
            "`jax.jit`, µs",
            "Over JAX's own",
        ],
        small_call_rows,
    ),
    "bridged-gradients": (["Value and gradient, ms", "NumPy", "torch", "JAX", "`jax.jit`"], gradient_rows),
    "njit": (
        ["ns an item", "Singly, Python", "Singly, `@njit`", "As an array, Python", "As an array, `@njit`"],
        compiled_rows,
    ),
}

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for header, rows in TABLES.values():
        page.table(header, rows())
