"""Arrays as terms and as memory, and the tasks that turn the one into the other.

An array's short axes are unrolled: it has a term for each position along them, in an array of objects that
NumPy's own functions rearrange. Its long axes are the domain of a loop, along which those terms vary.
"""

import functools
import itertools
import math
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from nbops._compiler.terms import BOOL, FLOAT64, Term, Terms
from nbops._compiler.trace import Variable
from nbops._core import Array, Shape

#: The lengths of a loop's axes. The last goes across the lanes. Empty for code outside any loop.
Domain = tuple[int, ...]
State = tuple[Term, ...]


class Unrolling(NamedTuple):
    """The most terms for an array with no long axis, the longest short axis, and the most terms for any
    array and for the program."""

    whole: int
    axis: int
    terms: int
    program: int
    #: Whether a formula is one term, a call of Numba's code for it.
    as_pieces: bool = False


#: Tried in turn, until a program has few enough terms. Each thousand takes 0.3 to 1 s to compile.
UNROLLINGS = (
    Unrolling(16, 32, 128, 5000),
    Unrolling(4, 4, 8, 5000),
    Unrolling(4, 4, 8, 5000, as_pieces=True),
    Unrolling(1, 1, 1, 20_000, as_pieces=True),
)


@functools.lru_cache(1024)
def long_axes(shape: Shape, limits: Unrolling) -> tuple[int, ...]:
    if math.prod(shape) <= limits.whole:
        return ()
    long, *short = sorted(range(len(shape)), key=lambda axis: (-shape[axis], -axis))
    count = 0
    while count < len(short) and (
        shape[short[count]] > limits.axis or math.prod(shape[axis] for axis in short[count:]) > limits.terms
    ):
        count += 1
    return tuple(sorted([long, *short[:count]]))


@dataclass(eq=False, slots=True)
class Buffer:
    """Elements in C order: an argument, a `constant`, or what its `writers` leave."""

    shape: Shape
    dtype: np.dtype
    constant: Array | None = None
    writers: list["Task"] = field(default_factory=list)
    number: int = field(default_factory=itertools.count().__next__)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class View(NamedTuple):
    """The offset and the strides count elements."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: tuple[int, ...]

    @classmethod
    def whole(cls, buffer: Buffer) -> "View":
        shape = buffer.shape
        return cls(buffer, 0, shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @classmethod
    def of(cls, buffer: Buffer, array: Array, base: Array) -> "View":
        """Where `array` lies in `base`, which stands for the buffer."""
        offset = (array.ctypes.data - base.ctypes.data) // base.itemsize
        return cls(buffer, offset, array.shape, tuple(stride // base.itemsize for stride in array.strides))

    def on(self, base: Array) -> Array:
        size = base.itemsize
        return np.ndarray(self.shape, base.dtype, base, self.offset * size, [n * size for n in self.strides])

    @property
    def is_whole(self) -> bool:
        """Whether it has each of the buffer's elements, in their order."""
        expected = View.whole(Buffer(self.shape, BOOL)).strides
        in_order = all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, expected))
        return in_order and not self.offset and math.prod(self.shape) == self.buffer.size


class Merge(NamedTuple):
    """The planes of a `merged` state, as terms of those of two others."""

    operands: tuple[Term, ...]
    merged: tuple[Term, ...]


@dataclass(eq=False, slots=True)
class Sink:
    """What becomes of some terms at each position of the domain, by `kind`.

    store    the term is written to `target`, a view with the domain as its shape
    scatter  the first is added to the element of `target` that the second names
    guard    the term must be false
    sum      the term is added to the one element of `target`
    fold     the first half is a state, which `merge` takes into `target`; the second is that of no elements
    """

    kind: Literal["store", "scatter", "guard", "sum", "fold"]
    domain: Domain
    terms: tuple[Term, ...]
    target: View | None = None
    after: tuple["Task", ...] = ()
    merge: Merge | None = None

    @property
    def term(self) -> Term:
        return self.terms[0]

    @property
    def buffer(self) -> Buffer:
        assert self.target is not None
        return self.target.buffer


class Operand(NamedTuple):
    """An array that Python needs: a view, and the type to make of it."""

    view: View
    kind: type


@dataclass(eq=False, slots=True)
class Call:
    """A step that Python makes between loops. Its arguments hold `Operand`s."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: tuple[Buffer, ...]
    place: str
    after: tuple["Task", ...] = ()

    @property
    def name(self) -> str:
        owner = getattr(getattr(self.function, "__self__", None), "__name__", None)
        return getattr(self.function, "name", None) or (f"{owner}." if owner else "") + self.function.__name__


@dataclass(eq=False, slots=True)
class Recurrence:
    """A loop of scalar steps. Each of the `carries` loads a plane, with its value before each step.

    `updates` are their next values, as terms. The last go to `ends`. Only the planes in `kept` are filled.
    """

    length: int
    reverse: bool
    carries: tuple[Term, ...]
    starts: tuple[Term, ...]
    updates: tuple[Term, ...]
    ends: tuple[Buffer, ...]
    kept: Container[Buffer] = ()
    after: tuple["Task", ...] = ()

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.starts + self.updates


class Rows(NamedTuple):
    """At step t, row `(t + shift) % period` of the buffer."""

    buffer: Buffer
    shift: int
    period: int


@dataclass(eq=False, slots=True)
class Repeat:
    """A loop around the `stages` of another program, whose arguments and results are `rows` of this one's."""

    length: int
    reverse: bool
    stages: list[Any]
    rows: dict[Buffer, Rows]
    read: tuple[Buffer, ...]
    after: tuple["Task", ...] = ()


Task = Sink | Call | Recurrence | Repeat


@dataclass(eq=False, slots=True)
class Value:
    """It has `terms`, with length 1 along each long axis, or a `view`, or both. Python's floats are weak."""

    shape: Shape
    dtype: np.dtype
    terms: Array | None = None
    view: View | None = None
    is_weak: bool = False

    @property
    def constant(self) -> Array | None:
        base = self.view.buffer.constant if self.view else None
        return None if base is None or self.view is None else self.view.on(base)


def stored(view: View) -> Value:
    return Value(view.shape, view.buffer.dtype, view=view)


def objects(function: Callable[..., Any], *arrays: Any) -> Array:
    """`function` of each element of arrays that broadcast."""
    result = np.empty(np.broadcast_shapes(*map(np.shape, arrays)), object)
    return np.frompyfunc(function, len(arrays), 1)(*arrays, out=result)


class Values:
    """Makes the values of one program, and collects its guards. One that `avoids_calls` must do without
    Python if it can, even where a kernel would be quicker."""

    def __init__(self, limits: Unrolling, avoids_calls: bool) -> None:
        self.limits, self.avoids_calls, self.t = limits, avoids_calls, Terms(limits.program, limits.as_pieces)
        self.guards: dict[Any, Task] = {}
        self._buffers: dict[Any, Buffer] = {}

    def long_axes(self, shape: Shape) -> tuple[int, ...]:
        return long_axes(shape, self.limits)

    def domain(self, shape: Shape) -> Domain:
        return tuple(shape[axis] for axis in self.long_axes(shape))

    def unrolled(self, shape: Shape) -> Shape:
        long = self.long_axes(shape)
        return tuple(1 if axis in long else n for axis, n in enumerate(shape))

    def of_terms(self, shape: Shape, terms: Any) -> Value:
        terms = np.broadcast_to(terms, self.unrolled(shape))
        return Value(shape, terms.flat[0].dtype, terms)

    def constant(self, array: Any) -> Value:
        array = np.asarray(array)
        base = array.base
        if type(base) is not np.ndarray or base.dtype != array.dtype or not base.flags.c_contiguous:
            array = base = np.array(array, order="C")
        if id(base) not in self._buffers:
            self._buffers[id(base)] = Buffer(base.shape, base.dtype, base)
        return stored(View.of(self._buffers[id(base)], array, base))

    def converted_constant(self, x: Value, dtype: np.dtype) -> Value:
        """`x`, and in `dtype` if it is a constant: few processors convert a vector of integers at once."""
        if x.view is None or (array := x.view.buffer.constant) is None:
            return x
        if (key := (x.view.buffer, dtype)) not in self._buffers:
            self._buffers[key] = Buffer(array.shape, dtype, array.astype(dtype))
        return stored(x.view._replace(buffer=self._buffers[key]))

    def regrouped(self, shape: Shape, long: tuple[int, ...], terms: Array) -> Value:
        """The value of terms that vary along the `long` axes, which may not be those of `shape`."""
        return (
            self.of_terms(shape, terms)
            if self.long_axes(shape) == long
            else self.stored_along(shape, long, terms)
        )

    def stored_along(self, shape: Shape, long: tuple[int, ...], terms: Array) -> Value:
        target = View.whole(Buffer(shape, terms.flat[0].dtype))
        for position, part in self._parts(target, long):
            target.buffer.writers.append(Sink("store", part.shape, (terms[position],), part))
        return stored(target)

    def terms(self, x: Value, shape: Shape | None = None) -> Array:
        """The terms of `x`, as it is broadcast to `shape`, in the domain of that."""
        shape = x.shape if shape is None else shape
        extra, long = len(shape) - len(x.shape), self.long_axes(shape)
        if x.terms is not None:
            own = tuple(axis + extra for axis in self.long_axes(x.shape))
            spanned = tuple(axis for axis in long if axis >= extra and x.shape[axis - extra] != 1)
            if own == spanned and (own == long or not any(term.varies for term in x.terms.flat)):
                return np.broadcast_to(x.terms, self.unrolled(shape))
        view = self.view(x)
        strides = (0,) * extra + tuple(stride * (n != 1) for n, stride in zip(view.shape, view.strides))
        terms = np.empty(self.unrolled(shape), object)
        for position, part in self._parts(View(view.buffer, view.offset, shape, strides)):
            terms[position] = self.load(part)
        if shape == x.shape:
            x.terms = terms
        return terms

    def terms_along(self, x: Value, long: tuple[int, ...]) -> Array:
        """The inverse of `regrouped`, but flat."""
        if self.long_axes(x.shape) == long:
            return self.terms(x).ravel()
        return np.array([self.load(part) for _, part in self._parts(self.view(x), long)], object)

    def element(self, x: Value, position: int) -> Term:
        """At a flat position."""
        if self.long_axes(x.shape):
            return self.load(View(self.contiguous(x).buffer, position, (), ()))
        return self.terms(x).flat[position]

    def _parts(self, view: View, long: tuple[int, ...] | None = None) -> Iterator[tuple[Shape, View]]:
        """For each position along the short axes, the view along the long ones."""
        long = self.long_axes(view.shape) if long is None else long
        domain, strides = tuple(view.shape[i] for i in long), tuple(view.strides[i] for i in long)
        for position in np.ndindex(*(1 if axis in long else n for axis, n in enumerate(view.shape))):
            offset = view.offset + sum(i * stride for i, stride in zip(position, view.strides))
            yield position, View(view.buffer, offset, domain, strides)

    def load(self, view: View) -> Term:
        buffer = view.buffer
        if not any(view.strides):
            view = View(buffer, view.offset, (), ())
        if buffer.constant is not None:
            if not view.shape:
                return self.t.constant(buffer.constant.flat[view.offset], buffer.dtype)
            if view.strides[-1] not in (0, 1):  # a column of the data becomes a row, once
                if view not in self._buffers:
                    column = np.array(view.on(buffer.constant), order="C")
                    self._buffers[view] = Buffer(view.shape, buffer.dtype, column)
                view = View.whole(self._buffers[view])
        return self.t.make("load", buffer.dtype, detail=view, varies=bool(view.shape))

    def view(self, x: Value) -> View:
        return x.view or self.contiguous(x)

    def contiguous(self, x: Value) -> View:
        if x.view is None or not x.view.is_whole:
            x.view = self.copy(x)
        return x.view

    def copy(self, x: Value) -> View:
        """In a new buffer."""
        self.store(x, target := View.whole(Buffer(x.shape, x.dtype)))
        return target

    def store(self, x: Value, target: View, overwrites: bool = False) -> None:
        terms, earlier = self.terms(x, target.shape), tuple(target.buffer.writers) if overwrites else ()
        for position, part in self._parts(target):
            target.buffer.writers.append(Sink("store", part.shape, (terms[position],), part, earlier))

    def scatter(self, shape: Shape, positions: Value, x: Value) -> Value:
        """Zeros of `shape`, with the elements of `x` added at flat `positions`, in float64."""
        target = self.copy(self.of_terms(shape, self.t.constant(0, FLOAT64)))
        earlier, domain = tuple(target.buffer.writers), self.domain(positions.shape)
        for index, term in zip(self.terms(positions).flat, self.terms(x, positions.shape).flat):
            target.buffer.writers.append(
                Sink("scatter", domain, (self.t.cast(term, FLOAT64), index), target, earlier)
            )
        return stored(target)

    def sum(self, term: Term, domain: Domain) -> Term:
        """Of float64, with its rounding errors added back."""
        if term.op == "fneg":
            return self.t.subtract(self.t.constant(0, FLOAT64), self.sum(term.args[0], domain))
        return self._reduced(Sink("sum", domain, (term,)), 1)[0]

    def fold(
        self, merge: Callable[[State, State], State], start: State, state: State, domain: Domain
    ) -> State:
        """The states at all positions, merged."""
        count, t = len(state), self.t
        operands = tuple(t.make("state", state[0].dtype, detail=i, varies=True) for i in range(2 * count))
        rule = Merge(operands, merge(operands[:count], operands[count:]))
        return self._reduced(Sink("fold", domain, state + start, merge=rule), count)

    def _reduced(self, sink: Sink, count: int) -> State:
        if (key := (sink.terms, sink.domain, sink.merge)) not in self._buffers:
            self._buffers[key] = Buffer((count,), sink.term.dtype, writers=[sink])
            sink.target = View.whole(self._buffers[key])
        return tuple(self.load(View(self._buffers[key], i, (), ())) for i in range(count))

    def forbid(self, term: Term, domain: Domain) -> None:
        """Guard that `term` is false all over the domain."""
        pending = [(term, domain)]
        while pending:
            term, domain = pending.pop()
            writer, *_ = (term.detail.buffer.writers if term.op == "load" else None) or [None]
            if term.op == "or":
                pending += [(part, domain) for part in term.args]
            elif isinstance(writer, Sink) and writer.merge and writer.merge.merged[0].op == "or":
                pending.append((writer.term, writer.domain))
            elif not term.equals(0):
                domain = domain if term.varies else ()
                self.guards.setdefault((term, domain), Sink("guard", domain, (term,)))

    def operand(self, x: Value, variable: Variable) -> Operand:
        return Operand(self.view(x), variable.kind)
