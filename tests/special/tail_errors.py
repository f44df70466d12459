"""Errors of the incomplete beta and gamma families on rows of references, as fractions of what is allowed.

tools/betainc_tables.py and tools/gammainc_tables.py write the tables. tools/betainc_reference.py describes
their rows.
"""

from pathlib import Path

import numpy as np

import nbops
from nbops import special

SMALLEST = np.finfo(float).smallest_normal


def forms(name):
    """Each form of "betainc" or "gammainc", as (function, is upper, is a log)."""
    flags = [(upper, log) for log in (False, True) for upper in (False, True)]
    return [(getattr(special, "log_" * log + name + "c" * upper), upper, log) for upper, log in flags]


def table_path(name):
    return Path(__file__).with_name(f"{name}_table.npz")


def load_table(name):
    with np.load(table_path(name)) as archive:
        return dict(archive)


def all_rows(name):
    return np.concatenate(list(load_table(name).values()))


def name_of(rows):
    return "betainc" if "b" in rows.dtype.names else "gammainc"


def point(rows):
    return tuple(rows[name] for name in "abx" if name in rows.dtype.names)


def true_value(rows, upper, log=False):
    own, tail = rows["upper"] == upper, rows["tail"]
    return np.where(own, rows["log_tail"], np.log1p(-tail)) if log else np.where(own, tail, 1 - tail)


@np.errstate(all="ignore")
def relative_error(got, true):
    """Where the true value is not a normal float, the error is relative to the smallest one."""
    error = np.where(got == true, 0, abs(got - true) / np.maximum(abs(true), SMALLEST))
    return np.where(np.isnan(error), np.inf, error)


def scaled_error(got, rows, upper):
    """The relative error of a tail over max(1, |ln value| / 50), on which the budget is 5e-14."""
    allowance = np.clip(abs(true_value(rows, upper, log=True)), 50, -np.log(SMALLEST)) / 50
    return relative_error(got, true_value(rows, upper)) / allowance


def value_errors(rows):
    errors = [scaled_error(f(*point(rows)), rows, upper) for f, upper, _ in forms(name_of(rows))[:2]]
    return np.max(errors, axis=0) / 5e-14


def log_errors(rows):
    errors = [
        relative_error(f(*point(rows)), true_value(rows, upper, True))
        for f, upper, _ in forms(name_of(rows))[2:]
    ]
    return np.max(errors, axis=0) / 1e-12


def chain(rows, upper, log):
    """For a form f(log T): the sign of f', the log of its size, and f'' / f'."""
    own, tail, log_tail = rows["upper"] == upper, rows["tail"], rows["log_tail"]
    if not log:
        return np.where(own, 1, -1), log_tail, np.ones(len(rows))
    return (
        np.where(own, 1, -1),
        np.where(own, 0, log_tail - np.log1p(-tail)),
        np.where(own, 0, 1 / (1 - tail)),
    )


def room(rows):
    """The derivative of log x by the variable of the rows: logit x for the beta function, else log x."""
    return 1 - rows["x"] if name_of(rows) == "betainc" else np.ones(len(rows))


def scales(rows):
    """The derivatives of the shapes by their logs, and of x by the variable of the rows."""
    return np.stack([*point(rows)[:-1], rows["x"] * room(rows)])


def gradient_of(function):
    return lambda *args: nbops.grad(lambda *args: function(*args).sum(), tuple(range(len(args))))(*args)


@np.errstate(all="ignore")
def gradient_errors(rows):
    errors, slopes = [], rows["gradient"].T
    for function, upper, log in forms(name_of(rows)):
        sign, log_size, _ = chain(rows, upper, log)
        # In logs, since T may underflow where its derivative does not.
        true = sign * np.sign(slopes) * np.exp(log_size + np.log(abs(slopes)) - np.log(scales(rows)))
        errors += list(relative_error(np.array(gradient_of(function)(*point(rows))), true))
    return np.max(errors, axis=0) / 1e-11


@np.errstate(all="ignore")
def hessian_errors(rows):
    """In the rows' variables, relative to the largest entry, where those in the arguments are in range."""
    errors, slopes, scale = [], rows["gradient"].T, scales(rows)
    # The order of a row's second derivatives.
    i, j = np.array([(i, j) for j in range(len(scale)) for i in range(j + 1)]).T
    both = scale[i] * scale[j]
    for function, upper, log in forms(name_of(rows)):
        sign, log_size, bend = chain(rows, upper, log)
        true = sign * np.exp(log_size) * (rows["hessian"].T + bend * slopes[i] * slopes[j])
        first, pullback = nbops.vjp(gradient_of(function), *point(rows))
        second = np.array(
            [pullback(tuple(np.outer(unit, np.ones(len(rows))))) for unit in np.eye(len(scale))]
        )
        got = second[i, j] * both
        got[i == j] += first * scale * np.r_[np.ones_like(scale[1:]), [2 * room(rows) - 1]]
        # Those in a and in log a differ by the first derivative, whose rounding no method can undo.
        largest = np.maximum(abs(true).max(axis=0), 1e-7 * abs(first * scale).max(axis=0))
        plain = largest / both
        in_range = (both > SMALLEST) & (plain > 1e-290) & (plain < 1e290) & (np.exp(log_size) > SMALLEST)
        errors += list(np.where(in_range, np.nan_to_num(abs(got - true) / largest, nan=np.inf), 0))
    return np.max(errors, axis=0) / 1e-8


@np.errstate(all="ignore")
def inverse_errors(rows):
    """1e-12 is allowed, or 50 times what an ulp of the probability moves the root."""
    errors, x = [], rows["x"]
    density = rows["tail"] * abs(rows["gradient"][:, -1]) / room(rows)
    for function, upper, _ in forms(name_of(rows))[:2]:
        inverse, p = getattr(special, function.__name__ + "inv"), true_value(rows, upper)
        allowed = np.maximum(1e-12, 50 * np.spacing(p) / density)
        # That estimate is linear, so it needs a tail with digits left and a move that is small.
        usable = (p > SMALLEST) & (np.spacing(p) < 1e-3 * np.minimum(rows["tail"], density * room(rows)))
        errors.append(np.where(usable, relative_error(inverse(*point(rows)[:-1], p), x) / allowed, 0))
    return np.max(errors, axis=0)


MEASURES = {
    "value": value_errors,
    "log": log_errors,
    "gradient": gradient_errors,
    "hessian": hessian_errors,
    "inverse": inverse_errors,
}
