"""The worst errors of nbops on the tests' hard inputs, against references of higher precision.

python -m asv_bench.errors [pattern]
"""

import argparse
import functools
import itertools
import json
import math
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from mpmath import mp

import nbops.numpy
from nbops import indexing, linalg, ragged, special
from tests.cases.structured import dense_toeplitz, dense_tridiagonal
from tests.distributions import accuracy as distributions
from tests.linalg.backward_error import backward_error
from tests.linalg.test_toeplitz_solve import MATRICES
from tests.special import tail_errors
from tests.special import test_elementwise_accuracy as elementwise

DIGITS = 130
DTYPES = ["float64", "float32"]
# What is taken of a function: the order of the derivative, and the dtype.
QUANTITIES = {
    "value": (0, "float64"),
    "first derivative": (1, "float64"),
    "second derivative": (2, "float64"),
    "float32 value": (0, "float32"),
}
SHARE = "share of the budget"


class Measure(NamedTuple):
    """`worst` takes a value of each of `params`."""

    title: str
    unit: str
    worst: Callable[..., float]
    params: dict[str, list]


def ulps(got, true, of_largest=False):
    """The worst distance from `true`, in units in its last place in `got`'s dtype, or in that of its largest.

    Where `true` rounds to inf, is NaN or is not a float, anything else is infinitely far.
    """
    if got.dtype.kind not in "fc":
        return 0.0 if np.array_equal(got, true) else math.inf
    with np.errstate(all="ignore"):
        rounded = true.astype(got.dtype)
        finite, size = np.isfinite(rounded), abs(rounded)
        if not np.array_equal(got[~finite], rounded[~finite], equal_nan=True):
            return math.inf
        unit = np.spacing(size[finite].max(initial=0) if of_largest else size[finite])
        errors = abs(got[finite] - true[finite]) / unit
    return float(np.where(np.isnan(errors), np.inf, errors).max(initial=0))


def rounded(x, dtype):
    return elementwise.in_single(x) if dtype == "float32" else x


@mp.workdps(DIGITS)
def of_one_argument(function, quantity):
    (x, truth), (order, dtype) = elementwise.TRUTHS[function], QUANTITIES[quantity]
    x = rounded(x, dtype)
    x = x[x != 1] if function in (special.ndtri, special.logit) else x  # rounded onto the pole
    return ulps(elementwise.derivative(function, order)(x), elementwise.table(truth, x)[order])


@mp.workdps(DIGITS)
def of_polygamma(n):
    x = n * 10 ** np.random.default_rng(0).uniform(-1.5, 3, 50)
    return ulps(special.polygamma(n, x), elementwise.table(lambda x: mp.psi(n, x), x))


def of_betaln(quantity):
    """Away from its roots, near which no relative error holds."""
    (order, dtype), rng = QUANTITIES[quantity], np.random.default_rng(0)
    a, b = (10 ** np.c_[rng.uniform(-1, 2, (2, 40)), rng.uniform(-30, 30, (2, 40))]).astype(dtype)
    with mp.workdps(DIGITS):
        true = elementwise.table(elementwise.betaln_family, a, b)
    if order == 0:
        away = abs(true[0]) > 1
        return ulps(special.betaln(a, b)[away], true[0][away])
    chosen = slice(0, 2) if order == 1 else slice(2, 5)
    return ulps(np.array(elementwise.betaln_derivatives(a, b))[chosen], true[1:][chosen])


@mp.workdps(DIGITS)
def of_normalising(name, dtype):
    x = (10 * np.random.default_rng(0).normal(size=(20, 50))).astype(dtype)
    sizes = np.array([mp.log(mp.fsum(mp.exp(float(term)) for term in row)) for row in x])
    logs = x.astype(float) - sizes[:, None]
    true = {"logsumexp": sizes, "log_softmax": logs, "softmax": np.vectorize(mp.exp)(logs)}[name]
    return ulps(getattr(special, name)(x, 1), true.astype(float))


def of_tail(family, name):
    rows = tail_errors.all_rows(family)
    ((function, upper, log),) = [form for form in tail_errors.forms(family) if form[0].__name__ == name]
    return ulps(function(*tail_errors.point(rows)), tail_errors.true_value(rows, upper, log))


def of_tail_by_budget(family, quantity):
    return float(tail_errors.MEASURES[quantity](tail_errors.all_rows(family)).max())


def tail_measures(family):
    names, quantities = [form[0].__name__ for form in tail_errors.forms(family)], list(tail_errors.MEASURES)
    return [
        Measure(family, "ulps", functools.partial(of_tail, family), {"function": names}),
        Measure(
            f"{family} by budget",
            SHARE,
            functools.partial(of_tail_by_budget, family),
            {"quantity": quantities},
        ),
    ]


RECORDS = json.loads(distributions.TABLE.read_text())


@functools.cache
def excesses_of(family):
    return [distributions.excesses(record) for record in RECORDS if record["family"] == family]


def of_distribution(family, quantity):
    def kind(what):
        return what.partition(" of ")[0] if " of " in what else "value"

    return max(x for found in excesses_of(family) for what, x in found.items() if kind(what) == quantity)


def dense_solve(rng, dtype):
    """In the lanes and in the tiled kernel, at condition numbers up to 1 / eps."""
    for n in (4, 16, 64):
        u, _, vh = np.linalg.svd(rng.normal(size=(35, n, n)))
        spectra = np.geomspace(1, np.geomspace(1, np.finfo(dtype).eps * 100, 35), n, axis=1)
        a, b = (u * spectra[:, None] @ vh).astype(dtype), rng.normal(size=(35, n, 2)).astype(dtype)
        yield a, linalg.solve(a, b), b


def tridiagonal_solve(rng, dtype):
    lower, diag, upper, b = (rng.normal(size=(35, n)).astype(dtype) for n in (99, 100, 99, 100))
    b = b[..., None]
    yield dense_tridiagonal(lower, diag, upper), linalg.solve_tridiagonal(lower, diag, upper, b), b


def toeplitz_solve(rng, dtype):
    """The real ones of the matrices that defeat Levinson's recursion."""
    for make in MATRICES.values():
        c, r = make(rng, np.arange(300))
        if np.isrealobj(c):
            c, r, b = c.astype(dtype), r.astype(dtype), rng.normal(size=(300, 2)).astype(dtype)
            yield dense_toeplitz(c, r), linalg.solve_toeplitz((c, r), b), b


SOLVES = {"solve": dense_solve, "solve_tridiagonal": tridiagonal_solve, "solve_toeplitz": toeplitz_solve}


def of_solve(name, dtype):
    systems = SOLVES[name](np.random.default_rng(0), dtype)
    return max(backward_error(*system) for system in systems) / float(np.finfo(dtype).eps)


# Each gives the sum of each row.
SUMS = {
    "nansum of rows": lambda x: nbops.numpy.nansum(x, 1),
    "nansum of columns": lambda x: nbops.numpy.nansum(x.T.copy(), 0),
    "segment_sum": lambda x: indexing.segment_sum(x.T.ravel(), np.arange(x.size) % len(x)),
    "ragged sum": lambda x: ragged.from_row_lengths(x.ravel(), [x.shape[1]] * len(x)).sum(axis=1),
}


def of_sum(name, dtype):
    """Terms of one sign, on which a running sum drifts."""
    x = np.random.default_rng(0).uniform(0.1, 0.2, (10, 100_000)).astype(dtype)
    return ulps(SUMS[name](x), np.array([math.fsum(row) for row in x.tolist()]))


def measures(names, worst, unit, **params):
    return [Measure(name, unit, functools.partial(worst, name), params) for name in names]


MEASURES = [
    *measures(
        [name for name in special.__all__ if getattr(special, name) in elementwise.TRUTHS],
        lambda name, quantity: of_one_argument(getattr(special, name), quantity),
        "ulps",
        quantity=list(QUANTITIES),
    ),
    Measure("betaln", "ulps", of_betaln, {"quantity": list(QUANTITIES)}),
    Measure("polygamma", "ulps", of_polygamma, {"order": [1, 2, 5, 25]}),
    *measures(["logsumexp", "softmax", "log_softmax"], of_normalising, "ulps", dtype=DTYPES),
    *measures(SUMS, of_sum, "ulps", dtype=DTYPES),
    *measures(SOLVES, of_solve, "backward error / eps", dtype=DTYPES),
    *tail_measures("betainc"),
    *tail_measures("gammainc"),
    *measures(
        sorted({record["family"] for record in RECORDS}),
        of_distribution,
        SHARE,
        quantity=["value", "gradient", "Hessian"],
    ),
]


def print_tables(pattern):
    """One table for each run of measures that have the same columns."""
    chosen = [measure for measure in MEASURES if re.search(pattern, measure.title)]
    for (unit, params), group in itertools.groupby(chosen, lambda measure: (measure.unit, measure.params)):
        ((name, columns),) = params.items()
        print(f"\n| Worst, {unit}; by {name} | " + " | ".join(map(str, columns)) + " |")
        print("|---" * (len(columns) + 1) + "|")
        for measure in group:
            cells = [np.format_float_positional(measure.worst(c), 2, True, False, "-") for c in columns]
            print(f"| {measure.title} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the first column")
    print_tables(parser.parse_args().pattern)
