"""What the bridges to torch and JAX add to a call: `python -m asv_bench.bridges`."""

import time

import jax
import numpy as np
import torch

from nbops.special import betainc

#: For a million elements, the most that a bridged call may take, over the time of the call on NumPy arrays.
TARGET = 1.2
ROUNDS = 15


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


def best_times(calls):
    """The calls take turns, so that a slow spell of the machine falls on all of them."""
    best = dict.fromkeys(calls, np.inf)
    for _ in range(ROUNDS):
        for name, call in calls.items():
            call()
            start = time.perf_counter()
            call()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def main():
    jax.config.update("jax_enable_x64", True)
    large, tiny = best_times(entrants(10**6)), best_times(entrants(1))
    print(
        f"| betainc | 1e6 elements, ms | over NumPy (at most {TARGET}) | 1 element, µs |\n|---|---|---|---|"
    )
    for name, seconds in large.items():
        print(f"| {name} | {seconds * 1e3:.1f} | {seconds / large['NumPy']:.2f} | {tiny[name] * 1e6:.0f} |")


if __name__ == "__main__":
    main()
