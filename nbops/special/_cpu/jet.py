"""Truncated Taylor series in two variables, so that one source gives a value and its derivatives.

A `Jet` takes part in arithmetic, `muladd`, `where` and `polynomial`. A plain value is a jet of order 0:
the intrinsics here accept one, and LLVM then drops all that only the derivatives needed.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model

from nbops._backend.simd.arithmetic import muladd, polynomial, where
from nbops._backend.simd.lanes import Lanes, Value, call_llvm, coerce, declare_typing, intrinsic, shaped_like
from nbops._backend.simd.operators import emit_negation, emit_product

Powers = tuple[int, int]
#: The IR of each coefficient. One that is absent is 0, and costs nothing.
Terms = dict[Powers, Any]

_CONSTANT = (0, 0)
_POWERS = (_CONSTANT, (1, 0), (0, 1), (2, 0), (1, 1), (0, 2))


class Jet(types.Type):
    """The Taylor coefficients, each a `base`, up to `order` in the `variables` that a value depends on."""

    def __init__(self, base: Any, order: int, variables: frozenset[int]) -> None:
        self.base, self.order, self.variables = base, order, variables
        self.powers = [p for p in _POWERS if sum(p[v] for v in variables) == sum(p) <= order]
        super().__init__(f"Jet({base}, {order}, {sorted(variables)})")


@register_model(Jet)
class _JetModel(models.PrimitiveModel):
    def __init__(self, manager: Any, jet: Jet) -> None:
        super().__init__(manager, jet, ir.ArrayType(manager[jet.base].get_value_type(), len(jet.powers)))


def _base(kind: Any) -> Any:
    return kind.base if isinstance(kind, Jet) else kind


def _joint_type(*kinds: Any) -> Jet | None:
    jets = [kind for kind in kinds if isinstance(kind, Jet)]
    if not jets:
        return None
    return Jet(jets[0].base, jets[0].order, frozenset().union(*(jet.variables for jet in jets)))


class _Algebra:
    """Writes the IR of arithmetic on `Terms`, truncated to the type `kind`."""

    def __init__(self, context: Any, builder: Any, kind: Any) -> None:
        self.context, self.builder, self.kind = context, builder, kind
        self.powers = getattr(kind, "powers", [_CONSTANT])

    def lanes(self, value: Any, source: Any) -> Any:
        return coerce(self.context, self.builder, value, source, _base(self.kind))

    def number(self, value: float) -> Any:
        return self.lanes(ir.DoubleType()(value), types.float64)

    def read(self, value: Any, source: Any) -> Terms:
        if isinstance(source, Jet):
            return {p: self.builder.extract_value(value, i) for i, p in enumerate(source.powers)}
        return {_CONSTANT: self.lanes(value, source)}

    def write(self, terms: Terms) -> Any:
        values = [terms[p] if p in terms else self.number(0.0) for p in self.powers]
        return cgutils.pack_array(self.builder, values) if isinstance(self.kind, Jet) else values[0]

    def fused(self, x: Any, y: Any, z: Any) -> Any:
        if z is None:
            return emit_product(self.builder, x, y)
        return call_llvm(self.builder, "fmuladd", x.type, [x, y, z], [x.type])

    def negate(self, x: Terms) -> Terms:
        return {p: emit_negation(self.builder, value) for p, value in x.items()}

    def add(self, x: Terms, y: Terms) -> Terms:
        return x | y | {p: self.builder.fadd(x[p], y[p]) for p in x if p in y}

    def subtract(self, x: Terms, y: Terms) -> Terms:
        return self.add(x, self.negate(y))

    def multiply(self, x: Terms, y: Terms, plus: Terms | None = None) -> Terms:
        result = dict(plus or {})
        for p, q in itertools.product(x, y):
            if (power := (p[0] + q[0], p[1] + q[1])) in self.powers:
                result[power] = self.fused(x[p], y[q], result.get(power))
        return result

    def divide(self, x: Terms, y: Terms) -> Terms:
        """Long division, lowest powers first."""
        reciprocal = self.builder.fdiv(self.number(1.0), y[_CONSTANT])
        negated = self.negate({p: value for p, value in y.items() if p != _CONSTANT})
        result = {_CONSTANT: self.builder.fdiv(x[_CONSTANT], y[_CONSTANT])}
        for previous, power in itertools.pairwise(self.powers):
            x = self.multiply({previous: result[previous]}, negated, x)
            result[power] = emit_product(self.builder, x[power], reciprocal)
        return result

    def compose(self, x: Terms, series: Sequence[Any]) -> Terms:
        """f(x), given f's Taylor coefficients about the constant term of x."""
        offset = {p: value for p, value in x.items() if p != _CONSTANT}
        result: Terms = {}
        for coefficient in reversed(series):
            result = self.multiply(result, offset, {_CONSTANT: coefficient})
        return result


def _extend(function: Any, emit: Callable[..., Any], *operands: Sequence[Any]) -> None:
    """Give `function` a meaning wherever a jet is among its operands, whose type classes are listed."""
    declare_typing(function, lambda *kinds: _joint_type(*kinds) if len(kinds) == len(operands) else None)
    for classes in itertools.product(*operands):
        if Jet in classes:
            lower_builtin(function, *classes)(emit)


def _arithmetic(method: Callable[..., Terms]) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        algebra = _Algebra(context, builder, signature.return_type)
        return algebra.write(method(algebra, *map(algebra.read, args, signature.args)))

    return emit


def _emit_where(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    algebra = _Algebra(context, builder, signature.return_type)
    x, y = map(algebra.read, args[1:], signature.args[1:])
    zero = algebra.number(0.0)
    return algebra.write({p: builder.select(args[0], x.get(p, zero), y.get(p, zero)) for p in x | y})


def _emit_polynomial(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    """Horner's rule for the polynomial and its derivatives at the constant term, then the chain rule."""
    algebra = _Algebra(context, builder, signature.return_type)
    x = algebra.read(args[0], signature.args[0])
    series: list[Any] = []
    for coefficient in map(algebra.lanes, cgutils.unpack_tuple(builder, args[1]), signature.args[1]):
        lower = [coefficient, *series][: algebra.kind.order + 1]
        series = [algebra.fused(s, x[_CONSTANT], low) for s, low in zip(series, lower)] + lower[len(series) :]
    return algebra.write(algebra.compose(x, series))


_OPERAND = (Jet, Lanes, types.Number)
_METHODS = {
    "add": _Algebra.add,
    "sub": _Algebra.subtract,
    "mul": _Algebra.multiply,
    "truediv": _Algebra.divide,
}
for _name, _prefix in itertools.product(_METHODS, ("", "i")):
    _extend(getattr(operator, _prefix + _name), _arithmetic(_METHODS[_name]), _OPERAND, _OPERAND)
_extend(operator.neg, _arithmetic(_Algebra.negate), _OPERAND)
_extend(muladd, _arithmetic(_Algebra.multiply), _OPERAND, _OPERAND, _OPERAND)
_extend(where, _emit_where, (Lanes, types.Boolean), _OPERAND, _OPERAND)
_extend(polynomial, _emit_polynomial, _OPERAND, (types.BaseTuple,))


@intrinsic(
    lambda like, order: (
        None
        if not isinstance(order, types.IntegerLiteral)
        else Jet(like, order.literal_value, frozenset((0, 1)))
        if order.literal_value
        else like
    ),
    lambda context, builder, signature, args: _Algebra(context, builder, signature.return_type).write({}),
)
def zero(like: Value, order: int) -> Value:
    """0 as a jet of this order, a constant. Other jets take their order from it."""
    return 0.0


def _expansion_type(like: Any, *kinds: Any) -> Any:
    variables = frozenset(v for v in (0, 1) if kinds[1 + v] != types.none)
    return Jet(like.base, like.order, variables) if isinstance(like, Jet) else like


def _emit_expansion(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    algebra = _Algebra(context, builder, signature.return_type)
    given = zip(_POWERS, args[1:], signature.args[1:])
    return algebra.write({p: algebra.lanes(value, kind) for p, value, kind in given if kind != types.none})


@intrinsic(_expansion_type, _emit_expansion)
def expansion(like: Value, value: Value, *higher: Value) -> Value:
    """The jet with the coefficients of 1, u, v and perhaps u², uv, v². None drops u or v altogether."""
    return value


def _emit_coefficients(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    algebra = _Algebra(context, builder, signature.args[0])
    terms = dict.fromkeys(_POWERS, algebra.number(0.0)) | algebra.read(args[0], signature.args[0])
    return context.make_tuple(builder, signature.return_type, list(terms.values()))


@intrinsic(lambda x: types.UniTuple(_base(x), len(_POWERS)), _emit_coefficients)
def coefficients(x: Value) -> tuple[Value, ...]:
    """The coefficients of 1, u, v, u², uv and v²."""
    return x, 0.0, 0.0, 0.0, 0.0, 0.0


def _emit_primal(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    return builder.extract_value(args[0], 0) if isinstance(signature.args[0], Jet) else args[0]


@intrinsic(_base, _emit_primal)
def primal(x: Value) -> Value:
    """The constant term."""
    return x


def _emit_slopes_exceed(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    _, *slopes = _Algebra(context, builder, signature.args[0]).read(args[0], signature.args[0]).values()
    if not slopes:
        return context.get_constant_null(signature.return_type)
    sizes = [call_llvm(builder, "fabs", x.type, [x], [x.type]) for x in slopes]
    return builder.fcmp_ordered(">", functools.reduce(builder.fadd, sizes), args[1])


@intrinsic(lambda x, bound: shaped_like(bound, types.boolean), _emit_slopes_exceed)
def slopes_exceed(x: Value, bound: Value) -> Value:
    """Whether the coefficients other than the constant term add up to more than `bound` in size."""
    return False


def _with_primal(algebra: _Algebra, x: Terms, value: Terms) -> Terms:
    return x | value


@intrinsic(lambda x, value: x, _arithmetic(_with_primal))
def with_primal(x: Value, value: Value) -> Value:
    """`x` with another constant term."""
    return value


def _logarithm(algebra: _Algebra, x: Terms, value: Terms) -> Terms:
    relative = algebra.divide(x, {_CONSTANT: x[_CONSTANT]})
    return algebra.compose(relative, [value[_CONSTANT], algebra.number(1.0), algebra.number(-0.5)])


@intrinsic(lambda x, value: x, _arithmetic(_logarithm))
def logarithm(x: Value, value: Value) -> Value:
    """The jet of log x, with `value` for its constant term."""
    return value


def _exponential(algebra: _Algebra, x: Terms, value: Terms) -> Terms:
    scale = value[_CONSTANT]
    return algebra.compose(x, [scale, scale, algebra.builder.fmul(scale, algebra.number(0.5))])


@intrinsic(lambda x, value: x, _arithmetic(_exponential))
def exponential(x: Value, value: Value) -> Value:
    """The jet of exp x, with `value` for its constant term."""
    return value


def _emit_transposed(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    algebra = _Algebra(context, builder, signature.return_type)
    x = algebra.read(args[1], signature.args[1])
    return algebra.write({p: builder.select(args[0], x[p[1], p[0]], x[p]) for p in x})


@intrinsic(lambda mask, x: x, _emit_transposed)
def transposed(mask: Value, x: Value) -> Value:
    """`x`, with its two variables exchanged where `mask` is true."""
    return x
