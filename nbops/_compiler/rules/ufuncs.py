"""NumPy's ufuncs on terms, whose dtypes are those of the ufunc's loop."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nbops._backend import simd
from nbops._compiler.expand import expand_formula
from nbops._compiler.rules import formulas
from nbops._compiler.terms import BOOL, FLOAT64, Term, Terms

Rule = Callable[..., Term]


def _formula(function: Callable[..., Any], in_double: bool = False) -> Rule:
    def rule(t: Terms, *args: Term) -> Term:
        wide = [t.cast(x, FLOAT64) for x in args] if in_double else args
        return t.cast(expand_formula(t, function, *wide)[0], args[0].dtype)

    return rule


def _libm(name: str) -> Rule:
    return lambda t, *args: t.cast(
        t.make("libm", FLOAT64, *(t.cast(x, FLOAT64) for x in args), detail=name), args[0].dtype
    )


def _rounding(name: str) -> Rule:
    return lambda t, x: t.intrinsic(name, x) if x.dtype.kind == "f" else x


def _comparison(relation: str) -> Rule:
    return lambda t, a, b: t.compare(a, relation, b)


def _logical(op: str) -> Rule:
    return lambda t, a, b: t.make(op, BOOL, t.cast(a, BOOL), t.cast(b, BOOL))


def _extremum(relation: str, skips_nan: bool) -> Rule:
    return lambda t, a, b: t.where(t.either(t.compare(a, relation, b), t.is_nan(b if skips_nan else a)), a, b)


def _is_infinite(t: Terms, x: Term) -> Term:
    return t.compare(t.absolute(x), "==", math.inf) if x.dtype.kind == "f" else t.constant(False, BOOL)


def _is_finite(t: Terms, x: Term) -> Term:
    return t.compare(t.absolute(x), "<", math.inf) if x.dtype.kind == "f" else t.constant(True, BOOL)


def _sign(t: Terms, x: Term) -> Term:
    sign = t.subtract(t.cast(t.compare(x, ">", 0), x.dtype), t.cast(t.compare(x, "<", 0), x.dtype))
    return t.where(t.is_nan(x), x, sign)


def _reciprocal(t: Terms, x: Term) -> Term:
    return t.divide(t.constant(1, x.dtype), x)


def _square(t: Terms, x: Term) -> Term:
    return t.multiply(x, x)


#: By a constant exponent. Each is within 2 ulp, and no part of it leaves the range before the whole does.
_POWERS: dict[float, Rule] = {
    0: lambda t, x: t.constant(1, x.dtype),
    1: lambda t, x: x,
    2: _square,
    3: lambda t, x: t.multiply(_square(t, x), x),
    4: lambda t, x: _square(t, _square(t, x)),
    0.5: lambda t, x: t.intrinsic("sqrt", x),
    -1: _reciprocal,
    -2: lambda t, x: _square(t, _reciprocal(t, x)),
}


def _power(t: Terms, x: Term, exponent: Term) -> Term:
    return next((rule(t, x) for n, rule in _POWERS.items() if exponent.equals(n)), None) or _libm("pow")(
        t, x, exponent
    )


#: For floats, integers and booleans.
FOR_ANY_DTYPE: dict[np.ufunc, Rule] = {
    np.add: Terms.add,
    np.subtract: Terms.subtract,
    np.multiply: Terms.multiply,
    np.negative: Terms.negative,
    np.positive: lambda t, x: x,
    np.conjugate: lambda t, x: x,
    np.absolute: Terms.absolute,
    np.square: _square,
    np.sign: _sign,
    np.isnan: Terms.is_nan,
    np.isinf: _is_infinite,
    np.isfinite: _is_finite,
    np.logical_not: lambda t, x: t.opposite(t.cast(x, BOOL)),
    np.invert: Terms.opposite,
    np.bitwise_and: Terms.both,
    np.bitwise_or: Terms.either,
    np.bitwise_xor: lambda t, a, b: t.make("xor", a.dtype, a, b),
    **dict(zip((np.logical_and, np.logical_or, np.logical_xor), map(_logical, ("and", "or", "xor")))),
    **dict(zip((np.less, np.less_equal, np.equal), map(_comparison, ("<", "<=", "==")))),
    **dict(zip((np.greater, np.greater_equal, np.not_equal), map(_comparison, (">", ">=", "!=")))),
    **dict(zip((np.minimum, np.maximum), map(partial(_extremum, skips_nan=False), "<>"))),
    **dict(zip((np.fmin, np.fmax), map(partial(_extremum, skips_nan=True), "<>"))),
    **{getattr(np, name): _rounding(name) for name in ("floor", "ceil", "trunc", "rint")},
}
_IN_LIBM = "sin cos tan sinh arcsin arccos arctan arcsinh arccosh arctanh arctan2 log2 log10 exp2 cbrt fmod"
FOR_FLOATS: dict[np.ufunc, Rule] = {
    np.divide: Terms.divide,
    np.reciprocal: _reciprocal,
    np.power: _power,
    np.float_power: _power,
    np.fabs: Terms.absolute,
    np.sqrt: _POWERS[0.5],
    np.copysign: lambda t, a, b: t.intrinsic("copysign", a, b),
    np.signbit: lambda t, x: t.compare(t.bits(x), "<", 0),
    np.deg2rad: lambda t, x: t.multiply(x, math.pi / 180),
    np.rad2deg: lambda t, x: t.multiply(x, 180 / math.pi),
    **{getattr(np, name): _formula(getattr(simd, name)) for name in ("exp", "expm1", "log", "log1p")},
    **{
        getattr(np, name): _formula(getattr(formulas, name), True)
        for name in ("hypot", "logaddexp", "tanh", "cosh")
    },
    **{getattr(np, name): _libm(name.replace("arc", "a")) for name in _IN_LIBM.split()},
}
