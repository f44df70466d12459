"""Write the reference table of the incomplete beta function: random points in each regime.

python -m tools.betainc_tables    (needs python-flint)
"""

import numpy as np
from scipy.special import expit

from nbops.special._cpu.beta.tail import CENTRAL_WIDTH, LARGE_SHAPE, NEARLY_ONE, SMALL_SHAPE
from tests.special.tail_errors import table_path
from tools.betainc_reference import references

POINTS = 60


def decades(rng, n, low, high):
    return 10 ** rng.uniform(low, high, n)


def near(rng, n, value):
    """On either side of a threshold, at any distance from an ulp to a tenth."""
    return value * (1 + rng.choice([-1, 1], n) * decades(rng, n, -16, -1))


def from_switch(a, b, shift):
    """The x whose logit is `shift` from the switch between the two tails."""
    return np.clip(expit(np.log(a + 1) - np.log(b + 1) + shift), 1e-320, 1 - 2**-53)


def in_bulk(rng, a, b, deviations=2):
    """Around the bulk of the mass. A small shape spreads its side over many decades."""
    z = deviations * rng.normal(size=len(a))
    shape = np.where(z < 0, a, b)
    spread = np.minimum(np.maximum(shape, 1e-3) ** -rng.random(len(a)), 300)
    return a, b, from_switch(a, b, z * np.sqrt(1 / (a + 1) + 1 / (b + 1)) * np.where(shape < 1, spread, 1))


def shapes(first, second, deviations=2):
    return lambda rng, n: in_bulk(rng, decades(rng, n, *first), decades(rng, n, *second), deviations)


def typical(rng, n):
    return *30 * abs(rng.normal(size=(2, n))), rng.random(n)


def whole_shapes(rng, n):
    return in_bulk(rng, *rng.integers(1, 25, (2, n)) / 2)


def underflowing(rng, n):
    return (
        decades(rng, n, -1, 16),
        decades(rng, n, -20, 16),
        decades(rng, n, -300, 0) ** decades(rng, n, -2, 0),
    )


def switch_border(rng, n):
    a, b = decades(rng, n, -2, 3), decades(rng, n, -3, 16) ** rng.random(n)
    return a, b, from_switch(a, b, near(rng, n, 1) - 1)


def series_border(rng, n):
    """The series gives way at a shape, and at an estimate of log I."""
    by_shape = rng.random(n) < 0.5
    a = np.where(by_shape, near(rng, n, SMALL_SHAPE), SMALL_SHAPE * decades(rng, n, -4, 0))
    b = a / NEARLY_ONE * (1 + decades(rng, n, -2, 16) ** rng.random(n))
    log_ratio = (a / b - near(rng, n, NEARLY_ONE)) / a * np.where(by_shape, rng.random(n), 1)
    return a, b, np.clip(np.exp(np.minimum(log_ratio, 1)) * (a + 1) / (a + b + 2), 1e-320, 0.9)


def quadrature_border(rng, n):
    """The quadrature gives way at a shape, and at a distance from the mean."""
    by_shape = rng.random(n) < 0.5
    a = np.where(by_shape, near(rng, n, LARGE_SHAPE), LARGE_SHAPE * decades(rng, n, 0, 12))
    b = np.minimum(a * decades(rng, n, 0, 13) ** rng.random(n), 1e16)
    distance = np.where(by_shape, rng.uniform(0, CENTRAL_WIDTH, n), near(rng, n, CENTRAL_WIDTH))
    return a, b, (a + rng.choice([-1, 1], n) * distance * np.sqrt(a * b / (a + b))) / (a + b)


REGIMES = {
    "Shapes 30·abs(normal), x uniform": typical,
    "Shapes 0.1 to 100": shapes((-1, 2), (-1, 2)),
    "Whole and half shapes": whole_shapes,
    "Both tiny, 1e-20 to 0.1": shapes((-20, -1), (-20, -1)),
    "One tiny, one 0.1 to 1e16": shapes((-20, -1), (-1, 16)),
    "Lopsided, 0.01 to 10 and 1e3 to 1e16": shapes((-2, 1), (3, 16)),
    "Both large, 100 to 1e6": shapes((2, 6), (2, 6)),
    "Both huge, 1e6 to 1e16": shapes((6, 16), (6, 16)),
    "Far tails, shapes 1 to 1e16": shapes((0, 8), (0, 16), deviations=20),
    "Tails that underflow": underflowing,
    "Border between the tails": switch_border,
    "Border of the series": series_border,
    "Border of the quadrature": quadrature_border,
    "Beyond, 1e-300 to 1e100": shapes((-300, 30), (-30, 100)),
}

#: The worst points that `python -m asv_bench.accuracy betainc --hunt` has found.
HUNTED = [
    (0.5000022968387529, 1091.865173811568, 0.0013331534692520794),
    (60496.96874943012, 0.5000000022569334, 0.999975557126013),
    (1927.0151729411612, 0.6144562869724411, 0.9991688511999194),
    (0.6110164873313666, 829.3185800918624, 0.0019354298933277792),
    (3.737266181524447e-19, 5.470982776954459e-12, 1.7264501110031572e-26),
    (0.5490595221869695, 6301559747709.305, 2.285845586991414e-13),
    (499.9940765926796, 59446025.903001264, 8.395573546696512e-06),
    (0.0004199921671770759, 1282898.5895185126, 4.7351434e-317),
    (0.0006375933812563579, 51863018823.11225, 1e-320),
    (4.312217729995263e-08, 7.33921436527263e-17, 0.6321116910899756),
    (7.424512587746179e-05, 0.0002533745794161388, 7.939182962558713e-42),
    (1.531916922391073e-08, 2.043735762346657, 1.1063612174951552e-108),
]


def sample(regime, rng, n):
    """References at n random points of a regime, some mirrored so that either shape plays either part."""
    a, b, x = REGIMES[regime](rng, n)
    mirror = (rng.random(n) < 0.5) & (x > 1e-13) & (np.maximum(a, b) < 1e15)
    return references(np.where(mirror, b, a), np.where(mirror, a, b), np.where(mirror, 1 - x, x))


if __name__ == "__main__":
    tables = {regime: sample(regime, np.random.default_rng(0), POINTS) for regime in REGIMES}
    np.savez_compressed(
        table_path("betainc"), **tables, **{"Worst points found": references(*np.transpose(HUNTED))}
    )
