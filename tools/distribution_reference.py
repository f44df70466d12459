"""Reference values and derivatives of the distributions, from textbook formulas in 400-digit arithmetic.

python -m tools.distribution_reference            rewrites tests/distributions/reference.json
python -m tools.distribution_reference --hunt 50  prints the worst of 50 fresh points for each family
"""

import argparse
import itertools
import json
import math

import mpmath as mp
import numpy as np

from tests.distributions import formulas as exact
from tests.distributions.accuracy import TABLE, excesses

mp.mp.dps = 400
# Central differences with this relative step are right to 60 digits, and leave 300 for cancellation.
STEP = mp.mpf(10) ** -30
POINTS_IN_TABLE = 24


class Draws:
    """Points of each family, as dicts with the value first: everyday, lopsided, tiny, huge and far out."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def size(self, *ranges):
        return float(f"{10 ** self.rng.uniform(*ranges[self.rng.integers(len(ranges))]):.4g}")

    def shape(self):
        return self.size((-1, 2), (-1, 2), (-20, -1), (2, 16))

    def signed(self, *ranges):
        return float(self.rng.choice([-1, 1])) * self.size(*ranges)

    def near(self, mean, deviation, last=math.inf):
        """Very close to the mean of a narrow distribution, the continued fraction would take hours."""
        narrow = min(mean, last - mean) > 300 * deviation
        point = mean + deviation * (self.signed((0.5, 2)) if narrow else self.signed((-1, 0.7), (0.7, 3)))
        return point if 0 < point < last else min(mean, last / 2) * self.size((-3, 0), (-30, 0))

    def count(self, mean, deviation, last=2.0**53):
        k = self.rng.integers(3) if self.rng.random() < 0.25 else self.near(mean, deviation, last)
        return int(min(k, last - 1))

    def chance(self):
        p = self.size((-2, -0.3), (-15, -2))
        return 1 - p if self.rng.random() < 0.4 else p * self.size((0, 0), (0, 0), (-100, 0))

    def binomial(self, name, chance, p):
        n = int(self.size((0, 3), (3, 15)))
        return {"value": self.count(n * p, math.sqrt(n * p * (1 - p)), n), "n": n, name: chance}

    def binomial_probs(self):
        return self.binomial("probs", p := self.chance(), p)

    def binomial_logits(self):
        return self.binomial(
            "logits", logit := self.signed((-1, 1.5), (1.5, 3.5)), float(exact.logistic(logit)[0])
        )

    def negative_binomial_probs(self):
        n, p = self.shape(), self.chance()
        return {"value": self.count(n * (1 - p) / p, math.sqrt(n * (1 - p)) / p), "n": n, "probs": p}

    def negative_binomial_mean(self):
        n, mean = self.shape(), self.size((-1, 3), (-1, 3), (-20, 12))
        return {"value": self.count(mean, math.sqrt(mean + mean**2 / n)), "n": n, "mean": mean}

    def beta_binomial(self):
        n, a, b = int(self.size((0, 2), (2, 3.6))), self.shape(), self.shape()
        deviation = math.sqrt(n * a * b * (a + b + n) / (a + b + 1)) / (a + b)
        return {"value": self.count(n * a / (a + b), deviation, n), "n": n, "a": a, "b": b}

    def beta(self):
        a, b = self.shape(), self.shape()
        return {"value": self.near(a / (a + b), math.sqrt(a * b / (a + b + 1)) / (a + b), 1), "a": a, "b": b}

    def fisher(self):
        dfn, dfd = self.shape(), self.shape()
        r = self.size((-250, 250)) if self.rng.random() < 0.2 else self.near(1, math.sqrt(2 / dfn + 2 / dfd))
        return {"value": r, "dfn": dfn, "dfd": dfd}

    def student_t(self):
        return {"value": self.signed((-1, 1), (-12, -1), (1, 3), (3, 250)), "df": self.shape()}

    def normal(self):
        loc, scale = self.signed((-3, 3)), self.size((-3, 3))
        return {"value": loc + scale * self.signed((-3, 1), (1, 4)), "loc": loc, "scale": scale}

    def poisson(self):
        rate = self.size((-1, 3), (-20, -1), (3, 15))
        return {"value": self.count(rate, math.sqrt(rate)), "rate": rate}

    def unit(self):
        return self.size((-1, 1), (-30, 30))

    def gamma(self, name="scale"):
        a, unit = self.shape(), self.unit()
        m = self.size((-200, 6)) if self.rng.random() < 0.3 else self.near(a, math.sqrt(a))
        return {"value": m * unit if name == "scale" else m / unit, "a": a, name: unit}

    def exponential(self):
        rate = self.unit()
        return {"value": self.size((-2, 1), (-200, 50)) / rate, "rate": rate}

    def weibull(self):
        shape, scale = self.size((-1, 1), (-1, 1), (-6, 9)), self.unit()
        log_hazard = self.signed((-2, 0.5), (0.5, 2.5)) if self.rng.random() < 0.8 else -2000.0
        return {
            "value": scale * math.exp(np.clip(log_hazard / shape, -500, 500)),
            "shape": shape,
            "scale": scale,
        }

    def log_normal(self):
        loc, scale = self.signed((-3, 2)), self.size((-3, 1))
        value = math.exp(np.clip(loc + scale * self.signed((-3, 1), (1, 3)), -600, 600))
        return {"value": value, "loc": loc, "scale": scale}


FAMILIES = [
    ("Binomial", Draws.binomial_probs, lambda k, n, p: exact.binomial(k, n, p, 1 - p)),
    ("Binomial", Draws.binomial_logits, lambda k, n, logit: exact.binomial(k, n, *exact.logistic(logit))),
    (
        "NegativeBinomial",
        Draws.negative_binomial_probs,
        lambda k, n, p: exact.negative_binomial(k, n, p, 1 - p),
    ),
    (
        "NegativeBinomial",
        Draws.negative_binomial_mean,
        lambda k, n, mean: exact.negative_binomial(k, n, n / (n + mean), mean / (n + mean)),
    ),
    ("BetaBinomial", Draws.beta_binomial, exact.beta_binomial),
    ("Beta", Draws.beta, exact.beta),
    ("F", Draws.fisher, exact.fisher),
    ("StudentT", Draws.student_t, exact.student_t),
    ("Normal", Draws.normal, exact.normal),
    ("Poisson", Draws.poisson, exact.poisson),
    ("Gamma", Draws.gamma, lambda x, a, scale: exact.gamma(x, a, 1 / scale)),
    ("Gamma", lambda draws: draws.gamma("rate"), exact.gamma),
    ("Exponential", Draws.exponential, lambda x, rate: exact.weibull(x, 1, 1 / rate)),
    ("Weibull", Draws.weibull, exact.weibull),
    ("LogNormal", Draws.log_normal, exact.log_normal),
    ("Logistic", Draws.normal, exact.shifted_logistic),
]


def record(family, arguments, formula):
    """The three logs, and their derivatives by relative changes of the float arguments, as 17 digits."""
    point = np.array([mp.mpf(x) for x in arguments.values()])
    axes = np.eye(len(point), dtype=int)[[isinstance(x, float) for x in arguments.values()]]

    def at(direction):
        return exact.logs(formula, point * (1 + STEP * direction))

    centre = exact.logs(formula, point)
    ahead, behind = [at(axis) for axis in axes], [at(-axis) for axis in axes]
    gradient = [(up - down) / (2 * STEP) for up, down in zip(ahead, behind)]
    bends = [up + down - 2 * centre for up, down in zip(ahead, behind)]
    hessian = [
        bends[i]
        if i == j
        else (at(axes[i] + axes[j]) + at(-axes[i] - axes[j]) - 2 * centre - bends[i] - bends[j]) / 2
        for i, j in itertools.combinations_with_replacement(range(len(axes)), 2)
    ]
    return {
        "family": family,
        "arguments": arguments,
        "logs": [float(x) for x in centre],
        "plain": [float(mp.exp(x)) for x in centre],
        "gradients": [[float(f"{float(x):.14g}") for x in row] for row in zip(*gradient)],
        "hessians": [[float(f"{float(x / STEP**2):.10g}") for x in row] for row in zip(*hessian)],
    }


def records(count, seed, only=None):
    draws = Draws(seed)
    chosen = [entry for entry in FAMILIES if only in (None, entry[0])]
    return [record(family, draw(draws), formula) for family, draw, formula in chosen for _ in range(count)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--hunt", type=int, metavar="POINTS", help="check fresh points, and write nothing")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--family")
    options = parser.parse_args()
    if options.hunt:
        found = [
            (excess, what, entry["family"], entry["arguments"])
            for entry in records(options.hunt, options.seed, options.family)
            for what, excess in excesses(entry).items()
        ]
        print("error / budget")
        for excess, *rest in sorted(found, key=lambda row: -row[0])[:40]:
            print(f"{excess:9.2g}", *rest)
    else:
        TABLE.write_text("[\n" + ",\n".join(map(json.dumps, records(POINTS_IN_TABLE, 0))) + "\n]\n")
