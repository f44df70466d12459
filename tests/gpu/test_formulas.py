"""A GPU runs the CPU's formulas and rounds as it does, so the CPU's accuracy holds bit for bit."""

import numpy as np
import pytest

from nbops._backend import Formula
from nbops._core import OPS, as_array
from tests.gpu.devices import large, to_device

FORMULAS = [name for name, op in OPS.items() if isinstance(op.kernel, Formula) and op.cuda]
EDGES = [0.0, -0.0, 1, 2, -1, 0.5, np.inf, -np.inf, np.nan, 5e-324, 1e-310, 1 - 2**-53, 1.7e308]
COUNT = large(200_000)


def hard_numbers(rng):
    pools = [
        rng.choice(EDGES, COUNT),
        rng.random(COUNT),
        30 * abs(rng.normal(size=COUNT)),
        8 * rng.normal(size=COUNT),
        10 ** rng.uniform(-20, 16, COUNT),
        10 ** rng.uniform(-300, 300, COUNT),
        rng.integers(0, 50, COUNT),
    ]
    return np.choose(rng.integers(len(pools), size=COUNT), pools)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "name", [name for name in FORMULAS if "log_prob" not in name and name != "gamma_limit_slope"]
)
def test_same_bits_as_on_the_cpu(name, dtype):
    op, rng = OPS[name], np.random.default_rng(0)
    inputs = [hard_numbers(rng) for _ in range(op.kernel.double.__code__.co_argcount)]
    if name.startswith("betainc"):
        inputs[3] = rng.integers(2 if "inv" in name else 8, size=COUNT)
    if name.startswith("gammainc"):
        inputs[2:] = [rng.integers(4, size=COUNT), np.ones(COUNT)][: len(inputs) - 2]
    if name == "polygamma":
        inputs[0] = rng.integers(12, size=COUNT)
    with np.errstate(over="ignore"):
        inputs = [x.astype(dtype) for x in inputs]
    got, expected = op(*(as_array(to_device(x), "x") for x in inputs)), op(*inputs)
    for ours, theirs in zip(*((y if type(y) is tuple else [y]) for y in (got, expected)), strict=True):
        np.testing.assert_array_equal(ours.to_host(), theirs, strict=True)
