"""Write the reference table of the incomplete gamma function: random points in each regime.

python -m tools.gammainc_tables    (needs python-flint)
"""

import numpy as np

from nbops.special._cpu.incomplete_gamma import tail
from tests.special.tail_errors import table_path
from tools.betainc_tables import POINTS, decades, near
from tools.gammainc_reference import references


def in_bulk(rng, a, deviations=2):
    """Around the bulk of the mass. A small shape spreads its lower side over many decades."""
    z = deviations * rng.normal(size=len(a))
    spread = np.minimum(np.minimum(a, 1) ** -rng.random(len(a)), 300)
    relative = z / np.sqrt(a + 1)
    return a, (a + 1) * np.where(z < 0, np.exp(-abs(relative) * spread), 1 + relative)


def shapes(low, high, deviations=2):
    return lambda rng, n: in_bulk(rng, decades(rng, n, low, high), deviations)


def typical(rng, n):
    a = 30 * abs(rng.normal(size=n))
    return a, rng.gamma(a)


def whole_shapes(rng, n):
    return in_bulk(rng, rng.integers(1, 25, n) / 2)


def underflowing(rng, n):
    a = decades(rng, n, -3, 16)
    return a, (a + 1) * decades(rng, n, -290, 290) ** decades(rng, n, -3, 0)


def switch_border(rng, n):
    a = decades(rng, n, -1, 16) ** rng.random(n) ** 2
    return a, near(rng, n, a)


def series_border(rng, n):
    """The series gives way at a shape, at an x, and at a value of a log x."""
    border = rng.integers(3, size=n)
    a = np.where(border == 0, near(rng, n, 1), decades(rng, n, -3.2, 0))
    lowest = np.exp(near(rng, n, tail.NEARLY_ONE) / a)
    return a, np.choose(border, [rng.uniform(0.5, 2, n), near(rng, n, tail.SMALL_X), lowest])


def expansion_border(rng, n):
    """Temme's expansion gives way at a shape, at two values of x / a, and at a distance from a."""
    border, least = rng.integers(3, size=n), tail.LARGE_SHAPE
    a = np.choose(border, [near(rng, n, least), least * decades(rng, n, 0, 1), decades(rng, n, 1, 16)])
    ratios = tail.LEAST_RATIO, tail.GREATEST_RATIO
    half = rng.choice([-0.5, 0.5], n) * near(rng, n, tail.CENTRAL_WIDTH)
    points = a * rng.uniform(*ratios, n), a * near(rng, n, rng.choice(ratios, n))
    return a, np.choose(border, [*points, (half + np.sqrt(half * half + a)) ** 2])


REGIMES = {
    "a = 30·abs(normal), x drawn from it": typical,
    "a from 0.1 to 100": shapes(-1, 2),
    "Whole and half shapes": whole_shapes,
    "Tiny, 1e-20 to 0.1": shapes(-20, -1),
    "Large, 100 to 1e6": shapes(2, 6),
    "Huge, 1e6 to 1e16": shapes(6, 16),
    "Far tails, a from 1 to 1e16": shapes(0, 16, deviations=20),
    "Tails that underflow": underflowing,
    "Border between the tails": switch_border,
    "Border of the series": series_border,
    "Border of Temme's expansion": expansion_border,
    "Beyond, 1e-300 to 1e30": lambda rng, n: in_bulk(
        rng, np.where(rng.random(n) < 0.5, decades(rng, n, -300, -20), decades(rng, n, 16, 30))
    ),
}

#: The worst points that `python -m asv_bench.accuracy gammainc --hunt` has found.
HUNTED = [
    (7.019486695276748e-09, 1.322318635841783),
    (0.012124429588218107, 1.4999919256396685),
    (1.3926699656312392e-09, 4.236030047985698e-239),
    (901855684574.9133, 901855684574.8888),
    (0.0007059348742017135, 1.4999999999989326),
    (81888549501387.56, 81888549501387.55),
    (4.692190303905609e-90, 1.7557789558287802e-86),
    (5.0000001348167515, 10.719627228985587),
]


def sample(regime, rng, n):
    """References at n random points of a regime."""
    a, x = REGIMES[regime](rng, n)
    return references(a, np.maximum(x, 1e-320))


if __name__ == "__main__":
    tables = {regime: sample(regime, np.random.default_rng(0), POINTS) for regime in REGIMES}
    tables["Worst points found"] = references(*np.transpose(HUNTED))
    np.savez_compressed(table_path("gammainc"), **tables)
