"""The accuracy budget, applied to a record from tools/distribution_reference.py."""

from pathlib import Path

import numpy as np

import nbops
from nbops import distributions

TABLE = Path(__file__).with_name("reference.json")
METHODS = ("prob", "cdf", "sf")
# A result may also be off by what this relative change of an argument, 50 ulps, would do to it.
NUDGE = 50 * 2.0**-53
VALUE, GRADIENT, HESSIAN = 1e-13, 1e-11, 1e-8
# Relative accuracy ends where numbers become subnormal. A derivative gets there through its factors sooner.
LEAST_VALUE, LEAST_DERIVATIVE = 2.3e-308, 1e-200


def ratio(got, expected, budget):
    with np.errstate(invalid="ignore"):
        error = np.where(got == expected, 0, abs(got - np.asarray(expected)) / budget)
    return float(np.max(np.nan_to_num(error, nan=np.inf)))


def excesses(record):
    """The error of each method and of its derivatives, as a multiple of the budget."""
    arguments = record["arguments"]
    reals = [name for name, x in arguments.items() if isinstance(x, float)]
    point, pairs = np.array([arguments[name] for name in reals]), np.triu_indices(len(reals))
    found = {}

    def call(method, point):
        given = arguments | dict(zip(reals, point))
        value = given.pop("value")
        return getattr(getattr(distributions, record["family"])(**given), method)(value)

    columns = zip(METHODS, record["logs"], record["plain"], record["gradients"], record["hessians"])
    for method, log, plain, gradient, triangle in columns:
        gradient, hessian = np.array(gradient), np.zeros((len(reals),) * 2)
        hessian[pairs] = hessian.T[pairs] = triangle
        moved = NUDGE * abs(gradient).max()
        found[method] = ratio(call(method, point), plain, max(plain * max(VALUE, moved), LEAST_VALUE))

        def by_factors(factors, method=f"log_{method}"):
            return call(method, point * factors)

        ones = np.ones(len(reals))
        got, slopes = nbops.value_and_grad(by_factors)(ones)
        found[f"log_{method}"] = ratio(got, log, max(VALUE * abs(log), moved, LEAST_VALUE))
        budget = np.maximum(GRADIENT * abs(gradient), NUDGE * abs(hessian).max(axis=1))
        if record["family"] == "F" and min(point[1:]) < 0.5:
            budget += VALUE * abs(gradient).max()  # the documented limit of the slope in the other shape
        found[f"gradient of log_{method}"] = ratio(slopes, gradient, budget + LEAST_DERIVATIVE)
        if abs(np.log10(abs(point))).max() > 150:
            continue  # a second derivative in such an argument under- or overflows
        budget = HESSIAN * max(abs(hessian).max(), abs(gradient).max()) + LEAST_DERIVATIVE
        found[f"Hessian of log_{method}"] = ratio(nbops.hessian(by_factors)(ones), hessian, budget)
    return found
