"""Random compositions at 0, 1, ties and infinities: where a derivative exists, a finite one is true."""

import math

import mpmath as mp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from nbops import grad, hessian, jacobian, special


def _quotient(x, y):
    return x / y if y else x * mp.inf


def _logaddexp(x, y):
    return mp.log(mp.exp(x) + mp.exp(y))


def _expit(x):
    return 1 / (1 + mp.exp(-x))


#: For each name, the function under test and the same in high precision.
UNARY = {
    "negative": (np.negative, lambda x: -x),
    "square": (np.square, lambda x: x * x),
    "cube": (lambda x: x**3, lambda x: x**3),
    "power": (lambda x: x**1.5, lambda x: x * mp.sqrt(x)),
    "sqrt": (np.sqrt, mp.sqrt),
    "cbrt": (np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x))),
    "reciprocal": (np.reciprocal, lambda x: _quotient(1, x)),
    "exp": (np.exp, mp.exp),
    "expm1": (np.expm1, mp.expm1),
    "log": (np.log, mp.log),
    "log1p": (np.log1p, lambda x: mp.log(1 + x)),
    "tanh": (np.tanh, mp.tanh),
    "expit": (special.expit, _expit),
    "logit": (special.logit, lambda p: mp.log(p) - mp.log(1 - p)),
    "abs": (abs, abs),
}
BINARY = {
    "add": (np.add, lambda x, y: x + y),
    "subtract": (np.subtract, lambda x, y: x - y),
    "multiply": (np.multiply, lambda x, y: x * y),
    "divide": (np.divide, _quotient),
    "logaddexp": (np.logaddexp, _logaddexp),
    "logsumexp": (lambda x, y: special.logsumexp(np.stack([x, y])), _logaddexp),
    "softmax": (lambda x, y: special.softmax(np.stack([x, y]))[0], lambda x, y: _expit(x - y)),
    "dot": (lambda x, y: np.stack([x, y]) @ np.stack([y, x]), lambda x, y: 2 * x * y),
    "prod": (lambda x, y: np.prod(np.stack([x, y])), lambda x, y: x * y),
    "where": (lambda x, y: np.where(True, x, y)[()], lambda x, y: x),
    "maximum": (np.maximum, max),
    "min": (lambda x, y: np.min(np.stack([x, y])), min),
    "hypot": (np.hypot, mp.hypot),
}
FUNCTIONS = UNARY | BINARY
AT_KINK = {
    "abs": lambda x: x == 0,
    "maximum": lambda x, y: x == y,
    "min": lambda x, y: x == y,
    "hypot": lambda x, y: x == y == 0,
}
AT_POLE = {
    **dict.fromkeys(("power", "sqrt", "cbrt", "reciprocal", "log"), lambda x: x == 0),
    "log1p": lambda x: x == -1,
    "logit": lambda p: p in (0, 1),
    "divide": lambda x, y: y == 0,
    "hypot": AT_KINK["hypot"],
}
CONSTANTS = [0.0, 1.0, -1.0, 2.0, math.inf, -math.inf]
POINTS = [0.0, 1.0, -1.0, 0.5]

programs = st.recursive(
    st.sampled_from(["x", "x", "x", "x", "y", "y", *CONSTANTS]),
    lambda parts: (
        st.tuples(st.sampled_from(list(UNARY)), parts)
        | st.tuples(st.sampled_from(list(BINARY)), parts, parts)
    ),
    max_leaves=6,
)


def run(program, x, y):
    if not isinstance(program, tuple):
        return {"x": x, "y": y}.get(program, np.float64(0 if program in ("x", "y") else program))
    return FUNCTIONS[program[0]][0](*(run(part, x, y) for part in program[1:]))


def exact(program, x, y):
    if not isinstance(program, tuple):
        return mp.mpf({"x": x, "y": y}.get(program, program))
    parts = [exact(part, x, y) for part in program[1 : 2 if program[0] == "where" else None]]
    if any(map(mp.isnan, parts)) or program[0] == "where":
        return sum(parts)
    # Beyond this, exponentials take for ever and are saturated anyway.
    parts = [part if abs(part) < 1e200 or program[0] not in SATURATING else part * mp.inf for part in parts]
    value = FUNCTIONS[program[0]][1](*parts)
    return mp.nan if isinstance(value, mp.mpc) else mp.mpf(value)


SATURATING = ("exp", "expm1", "expit", "tanh", "logaddexp", "logsumexp", "softmax")


def kink_depth(program, x, y):
    """How many kinks the program passes in a row."""
    if not isinstance(program, tuple):
        return 0
    name, *parts = program
    is_at_kink = name in AT_KINK and AT_KINK[name](*(run(part, x, y) for part in parts))
    return is_at_kink + max(kink_depth(part, x, y) for part in parts)


def meets_pole(program, x, y):
    """Whether a variable reaches a pole, or a cone's tip, that `where` does not leave out."""
    if not isinstance(program, tuple):
        return False
    name, *parts = program
    if (
        name in AT_POLE
        and "'x'" in repr(parts).replace("'y'", "'x'")
        and AT_POLE[name](*(run(part, x, y) for part in parts))
    ):
        return True
    return any(meets_pole(part, x, y) for part in parts[: 1 if name == "where" else None])


def one_sided(program, x, y, step):
    """The limits of the value and its first two derivatives from one side; None outside the domain."""
    limits = []
    for h in (step, step * mp.mpf("1e-20")):
        a, b, c = (exact(program, x + k * h, y) for k in (1, 2, 3))
        if not all(map(mp.isfinite, (a, b, c))):
            return None
        limits.append([a, (b - a) / h, (c - 2 * b + a) / h**2])
    return [float(near) if abs(near - far) < 1e-12 else math.nan for far, near in zip(*limits)]


def true_derivatives(program, x, y, two_sided):
    """As many of the first two as exist."""
    with mp.workdps(500):
        sides = [one_sided(program, x, y, sign * mp.mpf("1e-60")) for sign in (1, -1)]
    if two_sided and None in sides:
        return []
    sides = np.array([side for side in sides if side is not None]).reshape(-1, 3)
    agree = np.isclose(sides, sides[:1], 1e-10, 1e-10).all(axis=0)
    if not len(sides) or not (agree[0] and np.isclose(sides[0, 0], run(program, x, y), 1e-10, 1e-10)):
        return []
    return list(sides[0, 1 : 1 + np.cumprod(agree[1:]).sum()])


def check(program, x, y):
    """The number of finite derivatives that could be compared."""
    x, y = np.float64(x), np.float64(y)
    with np.errstate(all="ignore"):
        depth = kink_depth(program, x, y)
        truth = true_derivatives(program, x, y, two_sided=depth > 0)
        if not truth:
            return 0

        def f(x, y):
            return run(program, x, y)

        # After two kinks in a row, the first derivative is that of the conventions for ties.
        first = [] if depth > 1 else [grad(f)(x, y), jacobian(lambda x: f(x, y) * np.ones(3))(x)[0]]
        second = [hessian(f)(x, y), grad(grad(f))(x, y)]
        if not depth:
            first.append(grad(f, (0, 1))(x, y)[0])
            second.append(hessian(f, (0, 1))(x, y)[0][0])
        may_fail = meets_pole(program, x, y)
    pairs = [
        (d, true)
        for found, true in zip((first, second), truth)
        for d in found
        if np.isfinite(d) or not may_fail
    ]
    for found, true in pairs:
        assert math.isclose(found, true, rel_tol=1e-9, abs_tol=1e-9), (program, x, y, first, second, truth)
    return len(pairs)


@settings(max_examples=300)
@given(programs, st.sampled_from(POINTS), st.sampled_from(POINTS))
def test_a_derivative_is_true_or_else_not_finite_beside_a_pole(program, x, y):
    check(program, x, y)
