"""A function in the SIMD vocabulary, as terms: its Python source runs on them, in place of vectors.

Formulas then share what they have in common, and their work on parameters alone leaves the loop. What cannot
be written so, such as a loop until all lanes converge, is a piece: a call of Numba's code for that function.
"""

import contextlib
import functools
import operator
from collections.abc import Callable
from contextvars import ContextVar
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from nbops._backend import simd
from nbops._compiler.pieces import piece_of
from nbops._compiler.terms import BOOL, FLOAT64, Term, Terms, in_order
from nbops._compiler.trace import substitute

# In terms. A branch of this length, a logarithm or so, costs less to take always than to ask about.
_LONGEST_TAKEN_BRANCH = 64
# A function that asks more often has a loop.
_MOST_BRANCHES = 8
_FEWEST_FOR_TWO_CHAINS = 7


class _Branches(NamedTuple):
    is_taken: bool
    conditions: list["Lanes"]


_branches: ContextVar[_Branches] = ContextVar("branches")


class Opaque(Exception):
    """A function cannot be written as terms."""


def _binary(rule: Callable[[Terms, Term, Term], Term]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    lifted = _lifted(rule)
    return lifted, lambda a, b: lifted(b, a)


def _lifted(rule: Callable[..., Term]) -> Callable[..., Any]:
    """A number takes the type of the vectors beside it, which must agree."""

    def lifted(*args: Any) -> "Lanes":
        vectors = [x for x in args if type(x) is Lanes]
        if len({x.term.dtype for x in vectors}) != 1:
            raise Opaque
        t, dtype = vectors[0].t, vectors[0].term.dtype
        return Lanes(t, rule(t, *(x.term if type(x) is Lanes else t.constant(x, dtype) for x in args)))

    return lifted


def _relation(relation: str) -> Callable[..., Any]:
    return _lifted(lambda t, a, b: t.compare(a, relation, b))


def _refuse(*args: Any) -> NoReturn:
    raise Opaque


class Lanes:
    __slots__ = ("t", "term")
    __array_ufunc__ = None

    def __init__(self, t: Terms, term: Term) -> None:
        self.t, self.term = t, term

    __add__, __radd__ = _binary(Terms.add)
    __sub__, __rsub__ = _binary(Terms.subtract)
    __mul__, __rmul__ = _binary(Terms.multiply)
    __truediv__, __rtruediv__ = _binary(Terms.divide)
    __and__, __rand__ = _binary(Terms.both)
    __or__, __ror__ = _binary(Terms.either)
    __xor__ = _lifted(lambda t, a, b: t.make("xor", a.dtype, a, b))
    __lshift__ = _lifted(lambda t, a, b: t.make("shl", a.dtype, a, b))
    __rshift__ = _lifted(lambda t, a, b: t.make("ashr" if a.dtype.kind == "i" else "lshr", a.dtype, a, b))
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_relation, ("<", "<=", ">", ">=", "==", "!="))
    __neg__, __abs__, __invert__ = map(_lifted, (Terms.negative, Terms.absolute, Terms.opposite))
    __bool__ = _refuse


def _dtype_of(like: Any) -> np.dtype:
    return like.term.dtype if type(like) is Lanes else np.result_type(like)


def _where(condition: Any, x: Any, y: Any) -> Any:
    if type(condition) is not Lanes:
        return x if condition else y
    t = condition.t
    if type(x) is not Lanes and type(y) is not Lanes:
        x = Lanes(t, t.constant(x, np.result_type(x, y)))
    return _lifted(lambda t, a, b: t.where(condition.term, a, b))(x, y)


def _splat(number: Any, like: Any) -> Any:
    if type(number) is Lanes or type(like) is not Lanes:
        return number if type(number) is Lanes else _refuse()
    return Lanes(like.t, like.t.constant(number, like.term.dtype))


def _any_lane(mask: Any) -> bool:
    is_taken, conditions = _branches.get()
    conditions.append(mask)
    return is_taken if type(mask) is Lanes and len(conditions) <= _MOST_BRANCHES else _refuse()


def _instruction(name: str) -> Callable[..., Any]:
    return _lifted(lambda t, *args: t.intrinsic(name, *args))


def _reinterpreted(kind: str) -> Callable[..., Any]:
    return _lifted(lambda t, x: t.make("bitcast", np.dtype(f"{kind}{x.dtype.itemsize}"), x))


def _polynomial(x: Any, coefficients: tuple[float, ...]) -> Any:
    """Horner's rule, with the high powers in two chains that overlap. The last steps decide the rounding."""

    def horner(x: Any, terms: Any) -> Any:
        return functools.reduce(lambda total, term: _muladd(total, x, term), terms)

    if len(coefficients) < _FEWEST_FOR_TWO_CHAINS:
        return horner(x, coefficients)
    high, low = coefficients[:-1][::-1], coefficients[-1:]
    return horner(x, (horner(x * x, high[1::2][::-1]), horner(x * x, high[::2][::-1]), *low))


_muladd = _instruction("fmuladd")
_INTRINSICS: dict[Any, Callable[..., Any]] = {
    simd.where: _where,
    simd.any_lane: _any_lane,
    simd.all_lanes: lambda mask: not _any_lane(~mask),
    simd.splat: _splat,
    simd.muladd: _muladd,
    **{getattr(simd, name): _instruction(name) for name in ("fma", "sqrt", "floor", "rint", "copysign")},
    simd.smaller: _lifted(lambda t, a, b: t.where(t.compare(a, "<", b), a, b)),
    simd.larger: _lifted(lambda t, a, b: t.where(t.compare(a, ">", b), a, b)),
    simd.to_bits: _reinterpreted("i"),
    simd.from_bits: _reinterpreted("f"),
    simd.convert: lambda x, like: _lifted(lambda t, x: t.cast(x, _dtype_of(like)))(x),
    simd.by_precision: lambda like, single, double: single if _dtype_of(like).itemsize == 4 else double,
    simd.polynomial: _polynomial,
}


def _translated(x: Any, names: tuple[str, ...]) -> Any:
    """What a global or a captured value becomes. `names` are those that the function uses."""
    if isinstance(x, ModuleType) and x.__name__.startswith("nbops."):
        return SimpleNamespace(**{name: _translated(vars(x)[name], ()) for name in names if name in vars(x)})
    if isinstance(x, FunctionType):
        return _INTRINSICS.get(x) or (functools.partial(_call, x) if hasattr(x, "is_formula") else _refuse)
    return x


@functools.cache
def _on_terms(function: FunctionType) -> Callable[..., Any]:
    names, space = function.__code__.co_names, function.__globals__
    found = {name: _translated(space[name], names) for name in names if name in space}
    cells = tuple(CellType(_translated(cell.cell_contents, names)) for cell in function.__closure__ or ())
    return FunctionType(function.__code__, found, None, function.__defaults__, cells)


def _call(function: Any, *args: Any) -> Any:
    """No lane's result depends on another, so a branch on `any_lane` is right even where no lane asks."""
    flat = [x for part in args for x in _as_tuple(part)]
    try:
        usual, conditions = _assuming(False, function, args)
        if not conditions:
            return usual
        general, _ = _assuming(True, function, args)
    except (Opaque, ArithmeticError, AttributeError, NameError, TypeError):
        return _as_piece(function, args, True)
    given = {x.term for x in flat if type(x) is Lanes}
    if _size(general, given) - _size(usual, given) <= _LONGEST_TAKEN_BRANCH:
        return general
    is_rare = functools.reduce(operator.or_, conditions)
    try:
        rare = _as_piece(function, args, is_rare)
    except Opaque:
        return general
    results = tuple(_where(is_rare, *pair) for pair in zip(_as_tuple(rare), _as_tuple(usual)))
    return results if type(rare) is tuple else results[0]


def _assuming(is_taken: bool, function: Any, args: tuple[Any, ...]) -> tuple[Any, list[Lanes]]:
    """The result if the function's own branches are all taken, or none; and the masks that they ask about."""
    token = _branches.set(branches := _Branches(is_taken, []))
    try:
        return _on_terms(function)(*args), branches.conditions
    finally:
        _branches.reset(token)


def _as_piece(function: Any, args: tuple[Any, ...], is_needed: Any) -> Any:
    """A call, made for a vector if some lane needs it. If the types do not suit, the caller becomes one."""
    flat = [x for part in args for x in _as_tuple(part)]
    shape = tuple(len(x) if type(x) is tuple else 0 for x in args)

    def call(t: Terms, *terms: Term) -> Term:
        dtype = terms[0].dtype
        piece = piece_of(function, shape, dtype) if dtype.kind == "f" else None
        mask = t.constant(True, BOOL) if is_needed is True else is_needed.term
        return t.make("piece", np.dtype(piece.dtype), mask, *terms, detail=piece) if piece else _refuse()

    made = _lifted(call)(*flat) if all(isinstance(x, Lanes | float) for x in flat) else _refuse()
    t, term, count = made.t, made.term, made.term.detail.results
    results = tuple(Lanes(t, t.make("result", term.dtype, term, detail=i)) for i in range(count or 1))
    return results if count else results[0]


def _size(results: Any, given: set[Term]) -> int:
    terms = in_order((y.term for y in _as_tuple(results) if type(y) is Lanes), given)
    return sum(term.op not in ("constant", "bitcast") for term in terms)


def _as_tuple(x: Any) -> tuple[Any, ...]:
    return x if type(x) is tuple else (x,)


def expand(
    t: Terms, function: Callable[..., Any], *args: Term | tuple[Term, ...] | float
) -> tuple[Term, ...]:
    """The function's results, as a tuple even if there is one. Its arguments are floats of one dtype."""
    results = _call(function, *substitute(args, lambda x: Lanes(t, x) if type(x) is Term else x))
    return tuple(
        y.term if type(y) is Lanes else t.constant(y, FLOAT64)
        for y in (results if isinstance(results, tuple) else (results,))
    )


def expand_formula(t: Terms, function: Callable[..., Any], *args: Term) -> tuple[Term, ...]:
    """As `expand`, but one piece if the program would be too large otherwise."""
    if t.as_pieces:
        with contextlib.suppress(Opaque):
            return tuple(
                y.term for y in _as_tuple(_as_piece(function, tuple(Lanes(t, x) for x in args), True))
            )
    return expand(t, function, *args)
