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
    with np.errstate(invalid="ignore", over="ignore"):
        error = np.where(got == expected, 0, abs(got - np.asarray(expected)) / budget)
    return float(np.max(np.where(np.isnan(error), np.inf, error)))


def as_function(record, method, **changes):
    """The method as a function of factors on the float arguments, as the record's derivatives are."""
    arguments = record["arguments"] | changes
    reals = [name for name, x in arguments.items() if isinstance(x, float)]

    def function(factors):
        given = arguments | {name: arguments[name] * factor for name, factor in zip(reals, factors)}
        value = given.pop("value")
        return getattr(getattr(distributions, record["family"])(**given), method)(value)

    return function, np.ones(len(reals))


def derivatives(record, column):
    """The gradient of one of the logs, the budget of each of its entries, and the Hessian."""
    gradient, arguments = np.array(record["gradients"][column]), record["arguments"]
    hessian, pairs = np.zeros((len(gradient),) * 2), np.triu_indices(len(gradient))
    hessian[pairs] = hessian.T[pairs] = record["hessians"][column]
    budget = np.maximum(GRADIENT * abs(gradient), NUDGE * abs(hessian).max(axis=1)) + LEAST_DERIVATIVE
    budget += LEAST_VALUE * abs(np.array([x for x in arguments.values() if isinstance(x, float)]))
    if record["family"] == "F" and min(arguments["dfn"], arguments["dfd"]) < 0.5:
        budget += VALUE * abs(gradient).max()  # the documented limit of the slope in the other one
    return gradient, budget, hessian


def excesses(record):
    """The error of each method and of its derivatives, as a multiple of the budget."""
    found = quantile_excesses(record) if isinstance(record["arguments"]["value"], float) else {}
    for column, (method, log, plain) in enumerate(zip(METHODS, record["logs"], record["plain"])):
        gradient, budget, hessian = derivatives(record, column)
        moved = NUDGE * abs(gradient).max()
        function, ones = as_function(record, method)
        found[method] = ratio(function(ones), plain, max(plain * max(VALUE, moved), LEAST_VALUE))
        function, ones = as_function(record, f"log_{method}")
        got, slopes = nbops.value_and_grad(function)(ones)
        found[f"log_{method}"] = ratio(got, log, max(VALUE * abs(log), moved, LEAST_VALUE))
        found[f"gradient of log_{method}"] = ratio(slopes, gradient, budget)
        # Beyond this range, a second derivative in the argument itself under- or overflows.
        if all(1e-100 < abs(x) < 1e100 for x in record["arguments"].values() if x):
            share = HESSIAN
            if record["family"] == "Gamma" and log:
                # x / scale is rounded. Half an ulp of x moves the true log by this share of itself, and where
                # the other tail is small, its derivatives too: all are then multiples of that tail.
                share = max(share, 2.0**-53 * abs(gradient[0] / log))
            budget = share * max(abs(hessian).max(), abs(gradient).max()) + LEAST_DERIVATIVE
            found[f"Hessian of log_{method}"] = ratio(nbops.hessian(function)(ones), hessian, budget)
    return found


def quantile_excesses(record):
    """The quantile at the true cdf is the value, and its gradient follows from that of the cdf."""
    value, p, (gradient, budget, hessian) = (
        record["arguments"]["value"],
        record["plain"][1],
        derivatives(record, 1),
    )
    if not (1e-300 < p < 1 and abs(gradient[0]) > 1e-9):
        return {}
    elasticities = np.array([1, *-gradient[1:]]) / gradient[0]
    tolerance = max(VALUE, NUDGE * abs(elasticities).max())
    got, slopes = nbops.value_and_grad((pair := as_function(record, "quantile", value=p))[0])(pair[1])
    # The gradient is taken at the computed quantile, so it inherits that one's error.
    budget = budget + tolerance * (abs(hessian[0]) + abs(gradient))
    spread = np.array([0, *budget[1:]]) + abs(elasticities) * budget[0]
    return {
        "quantile": ratio(got / value, 1, tolerance),
        "gradient of quantile": ratio(slopes / value, elasticities, spread / abs(gradient[0])),
    }
