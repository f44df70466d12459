"""Memory, and the tasks that write to it: what lowering makes, and a schedule puts in order."""

import itertools
import math
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from nbops._compiler.terms import BOOL, Term
from nbops._core import Array, Shape

#: The lengths of a loop's axes. The last goes across the lanes. Empty for code outside any loop.
Domain = tuple[int, ...]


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
