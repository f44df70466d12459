"""Terms: expressions for one element, whose operations are named after LLVM's. Equal terms are one object.

No rewrite here changes a bit, be it of NaN, inf or the sign of a zero, and a term has the same bits in each
loop that computes it. So `x == x.max()` holds somewhere.
"""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbops._compiler.trace import Uncompilable

BOOL, INT64, FLOAT64 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)
# For floats, signed integers and the rest. "une" alone is true of NaN, as `!=` is.
_PREDICATES = {
    "<": ("olt", "slt", "ult"),
    "<=": ("ole", "sle", "ule"),
    "==": ("oeq", "eq", "eq"),
    "!=": ("une", "ne", "ne"),
}
_COMMUTATIVE = ("fadd", "fmul", "add", "mul", "and", "or", "xor")
_COSTS_NS = {"fdiv": 0.3, "llvm.sqrt": 0.5, "libm": 15, "gather": 0.4, "load": 0.15, "result": 0}
_OTHER_NS = 0.04


class TooLarge(Uncompilable):
    pass


@dataclass(eq=False, repr=False, slots=True)
class Term:
    """It `varies` if it depends on the position in a loop. Its `number` is greater than its `args`'."""

    op: str
    dtype: np.dtype
    args: tuple["Term", ...]
    detail: Any
    varies: bool
    number: int

    @property
    def cost_ns(self) -> float:
        """For one row, roughly."""
        return (
            self.detail.instructions * _OTHER_NS / 2
            if self.op == "piece"
            else _COSTS_NS.get(self.op, _OTHER_NS)
        )

    def equals(self, value: float) -> bool:
        """Whether this is that constant, with its sign."""
        return self.op == "constant" and self.detail == self.dtype.type(value).tobytes()


def is_supported(dtype: np.dtype) -> bool:
    return dtype.isnative and (dtype.kind in "biu" or dtype.char in "fd")


def in_order(roots: Iterable[Term], known: Container[Term] = ()) -> list[Term]:
    """The terms that the roots need and that are not known, each after its arguments."""
    found, pending = set(), list(roots)
    while pending:
        if (term := pending.pop()) not in found and term not in known:
            found.add(term)
            pending += term.args
    return sorted(found, key=lambda term: term.number)


def costs_at_least(term: Term, ns: float, known: Container[Term] = ()) -> bool:
    """For one row, to compute it from loads and from the terms that are known."""
    found, pending = set(), [term]
    while pending and ns > 0:
        if (term := pending.pop()).varies and term not in found and term not in known:
            found.add(term)
            pending += term.args
            ns -= term.cost_ns
    return ns <= 0


class Terms:
    """Makes the terms of one program."""

    def __init__(self, most: int, as_pieces: bool) -> None:
        self._most, self.as_pieces = most, as_pieces
        self._made: dict[Any, Term] = {}

    def make(self, op: str, dtype: np.dtype, *args: Term, detail: Any = None, varies: bool = False) -> Term:
        if op in _COMMUTATIVE and args[0].number > args[1].number:
            args = args[::-1]
        if (term := self._made.get(key := (op, dtype, args, detail))) is None:
            if len(self._made) >= self._most:
                raise TooLarge(f"it has more than {self._most} scalar operations")
            varies = varies or any(x.varies for x in args)
            term = self._made[key] = Term(op, dtype, args, detail, varies, len(self._made))
        return term

    def rebuilt(self, terms: Iterable[Term], replacements: dict[Term, Term]) -> dict[Term, Term]:
        """What each of these terms becomes. They come in order."""
        new = dict(replacements)
        for term in (x for x in terms if x not in new):
            if (args := tuple(map(new.get, term.args, term.args))) == term.args:
                new[term] = term
            else:
                new[term] = self.make(term.op, term.dtype, *args, detail=term.detail, varies=term.varies)
        return new

    def constant(self, value: Any, dtype: np.dtype) -> Term:
        return self.make("constant", dtype, detail=dtype.type(value).tobytes())

    def _pair(self, a: Term, b: Term | float) -> tuple[Term, Term]:
        return a, b if isinstance(b, Term) else self.constant(b, a.dtype)

    def _arithmetic(self, name: str, on_booleans: str, a: Term, b: Term) -> Term:
        return self.make({"f": "f" + name, "b": on_booleans}.get(a.dtype.kind, name), a.dtype, a, b)

    def add(self, a: Term, b: Term | float) -> Term:
        a, b = self._pair(a, b)
        for x, other in (a, b), (b, a):
            # Adding 0 changes only -0, which is no sum with 0. Gradients of single elements are such chains.
            if other.equals(0) and (x.dtype.kind != "f" or _is_never_minus_zero(x)):
                return x
        return self._arithmetic("add", "or", a, b)

    def accumulate(self, a: Term, b: Term) -> Term:
        """A step in a matrix product, fused as in BLAS. Were LLVM to choose, two loops might round apart."""
        a, b = (b, a) if b.op != "fmul" else (a, b)
        return self.intrinsic("fmuladd", *b.args, a) if b.op == "fmul" else self.add(a, b)

    def subtract(self, a: Term, b: Term | float) -> Term:
        return self._arithmetic("sub", "xor", *self._pair(a, b))

    def multiply(self, a: Term, b: Term | float) -> Term:
        a, b = self._pair(a, b)
        for x, other in (a, b), (b, a):
            if other.equals(1):
                return x
            if other.dtype.kind == "f" and other.equals(-1):
                return self.negative(x)
        return self._unsigned(self.multiply, a, b) or self._arithmetic("mul", "and", a, b)

    def _unsigned(self, operation: Callable[[Term, Term], Term], a: Term, b: Term) -> Term | None:
        """Signs move outwards, where they cancel, or leave a loop through its sum."""
        if a.op == "fneg" and a.varies:
            return self.negative(operation(a.args[0], b))
        return self.negative(operation(a, b.args[0])) if b.op == "fneg" and b.varies else None

    def divide(self, a: Term, b: Term | float) -> Term:
        a, b = self._pair(a, b)
        return a if b.equals(1) else self._unsigned(self.divide, a, b) or self.make("fdiv", a.dtype, a, b)

    def negative(self, x: Term) -> Term:
        if x.op == "constant":
            return self.constant(np.negative(np.frombuffer(x.detail, x.dtype))[0], x.dtype)
        if x.dtype.kind != "f":
            return self.subtract(self.constant(0, x.dtype), x)
        return x.args[0] if x.op == "fneg" else self.make("fneg", x.dtype, x)

    def absolute(self, x: Term) -> Term:
        if x.dtype.kind == "i":
            return self.where(self.compare(x, "<", 0), self.negative(x), x)
        if x.op == "fneg":
            return self.absolute(x.args[0])
        if x.op == "select" and any(y.op == "fneg" and y.args[0] in x.args[1:] for y in x.args[1:]):
            return self.absolute(x.args[1])
        return self.intrinsic("fabs", x) if x.dtype.kind == "f" else x

    def intrinsic(self, name: str, *args: Term) -> Term:
        return self.make(f"llvm.{name}", args[0].dtype, *args)

    def compare(self, a: Term, relation: str, b: Term | float) -> Term:
        a, b = self._pair(a, b)
        if ">" in relation:
            return self.compare(b, relation.replace(">", "<"), a)
        predicate = _PREDICATES[relation][{"f": 0, "i": 1}.get(a.dtype.kind, 2)]
        return self.make(f"{'f' if a.dtype.kind == 'f' else 'i'}cmp {predicate}", BOOL, a, b)

    def is_nan(self, x: Term) -> Term:
        x = x.args[0] if x.op == "fneg" else x
        return self.compare(x, "!=", x) if x.dtype.kind == "f" else self.constant(False, BOOL)

    def either(self, a: Term, b: Term) -> Term:
        return b if a.equals(0) or a is b else a if b.equals(0) else self.make("or", a.dtype, a, b)

    def both(self, a: Term, b: Term) -> Term:
        return self.make("and", a.dtype, a, b)

    def opposite(self, x: Term) -> Term:
        true = self.constant(True, BOOL)
        if x.op == "xor" and true in x.args:
            return x.args[x.args[0] is true]
        if x.dtype != BOOL:
            return self.subtract(self.negative(x), 1)
        return self.constant(x is not true, BOOL) if x.op == "constant" else self.make("xor", BOOL, x, true)

    def where(self, condition: Term, a: Term, b: Term | float) -> Term:
        a, b = self._pair(a, b)
        if a is b or condition.op == "constant":
            return a if condition.equals(1) else b
        return self.make("select", a.dtype, condition, a, b)

    def bits(self, x: Term) -> Term:
        return self.make("bitcast", np.dtype(f"i{x.dtype.itemsize}"), x) if x.dtype.kind == "f" else x

    def cast(self, x: Term, dtype: np.dtype) -> Term:
        """A float must be in the range of an integer that it is cast to."""
        source = x.dtype
        if source == dtype:
            return x
        if x.op == "constant":
            with np.errstate(all="ignore"):
                return self.constant(np.frombuffer(x.detail, source).astype(dtype)[0], dtype)
        if dtype == BOOL:
            return self.compare(x, "!=", 0)
        widens, sign = source == BOOL or source.itemsize < dtype.itemsize, "s" if source.kind == "i" else "u"
        if source.kind == "f":
            op = (
                ("fpext" if widens else "fptrunc") if dtype.kind == "f" else f"fpto{'su'[dtype.kind == 'u']}i"
            )
        elif dtype.kind == "f":
            op = f"{sign}itofp"
        else:
            op = f"{sign.replace('u', 'z')}ext" if widens else "trunc"
        return self.make("bitcast" if op == "trunc" and source.itemsize == dtype.itemsize else op, dtype, x)


def _is_never_minus_zero(x: Term) -> bool:
    return x.equals(0) or (x.op == "fadd" and any(part.equals(0) for part in x.args))
