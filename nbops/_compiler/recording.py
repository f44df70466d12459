"""How a call on staged arrays becomes a step of a trace, and how a write reaches their views."""

import abc
import functools
import operator
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._array.indexing.subscript import items
from nbops._array.raw import UNSET
from nbops._compiler.trace import Trace, Variable, found_in, substitute
from nbops._core import PYTHON_SCALARS, Op
from nbops._core.dispatch import TRACING, is_staged

_SETTINGS = (*PYTHON_SCALARS, str, type, type(None), type(...), np.dtype, range, type(UNSET))
# A write copies its array, where NumPy's would not. Up to here that costs a few milliseconds.
_MOST_ELEMENTS_COPIED, _MOST_FREE_WRITES = 2 * 10**6, 8


class Recorded:
    """A `Staged` without ndarray's interface.

    `value` is read-only. A write gives the array a new one, and its views repeat their steps.
    """

    __slots__ = ("__weakref__", "_made_in", "_source", "_value", "_variable", "_views", "base", "owner")

    def __init__(self, trace: Trace, value: Any, variable: Variable, is_writable: bool = True) -> None:
        if type(value) is np.ndarray:
            value.flags.writeable = False
        self.owner, self._value, self._variable = trace, value, variable
        #: A view's parent, the function that makes it of that, and any index. False forbids writes.
        self._source: tuple[Any, Callable[[Any], Any], Any] | bool | None = None if is_writable else False
        self._views: list[weakref.ref[Recorded]] = []
        self._made_in = TRACING.get()
        self.base: Recorded | None = None
        if trace.arrays is not None:
            trace.arrays.append(weakref.ref(self))

    value, variable = property(operator.attrgetter("_value")), property(operator.attrgetter("_variable"))
    shape, dtype = property(lambda self: self._variable.shape), property(lambda self: self._variable.dtype)

    @abc.abstractmethod
    def another(self, trace: Trace, value: Any, variable: Variable) -> "Recorded":
        """A new array with the same interface."""

    def read(self) -> Any:
        """The value, for Python to act on."""
        if self.owner.is_recording:
            self.owner.add_guard(self._variable, self._value)
        return self._value

    def peek(self) -> Any:
        """The value, with no guard: to choose between ways that are both right for any other."""
        return self._value

    def revalue(self, values: dict[Variable, Any]) -> None:
        """Take the value that its variable has at another step of a loop."""
        if type(value := values.get(self._variable, self._value)) is np.ndarray:
            (value := value.view()).flags.writeable = False
        self._value = value

    def _lend(self) -> Any:
        """The value, of which Python may keep a view. That would miss a later write."""
        root = self
        while isinstance(root._source, tuple):
            root = root._source[0]
        root._source = False
        return self.read()

    def _become(self, other: "Recorded") -> None:
        trace = self.owner
        if self._source is False or not trace.is_recording:
            trace.give_up("it writes to an argument, or to a view that cannot be followed")
        if self._made_in is not TRACING.get():
            trace.give_up("a scan's body writes to an array that it closes over")
        trace.writes += 1
        trace.copied += self._value.size
        if trace.writes > _MOST_FREE_WRITES and trace.copied > _MOST_ELEMENTS_COPIED:
            trace.give_up("it writes to a large array again and again; build the array in one step")
        if not isinstance(self._source, tuple):
            self._replace(other)
            return
        parent, view_of, index = self._source
        if index is not None:
            parent[index] = other
            return
        positions = view_of(np.arange(parent.size).reshape(parent.shape))
        if not positions.flags.writeable or parent.dtype != self.dtype:
            trace.give_up("it writes to a view that cannot be followed")
        # Flat, since NumPy 2.4 unravels a long column wrongly.
        places = np.unravel_index(positions.ravel(), parent.shape) if parent.ndim else ()
        parent[tuple(i.reshape(positions.shape) for i in places)] = other

    def _replace(self, other: "Recorded") -> None:
        if other.owner is not self.owner and other.owner.arrays is not None:
            other.owner.arrays.append(weakref.ref(self))
        self.owner, self._value, self._variable = other.owner, other._value, other._variable
        for view in [view for reference in self._views if (view := reference()) is not None]:
            if not isinstance(view._source, tuple):
                self.owner.give_up("it writes to an array with a view that cannot be followed")
            view._replace(view._source[1](self.another(self.owner, self._value, self._variable)))


def peeked(x: Any) -> Any:
    return x.peek() if is_staged(x) else x


def record(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], result: Any = None
) -> Any:
    """Make the call on the values, unless its `result` is known, and note it in their innermost trace.

    So work on what a loop's body closes over is done before the loop. Once their trace has ended, staged
    arrays are plain ones.
    """
    live = [x for x in found_in((args, kwargs), Recorded) if x.owner.is_recording]
    if not live:
        return function(*substitute(args, peeked), **substitute(kwargs, peeked)) if result is None else result
    trace = functools.reduce(lambda a, b: b if b.lies_in(a) else a, (x.owner for x in live))

    def noted(x: Any) -> Any:
        if is_staged(x) and x.owner.is_recording:
            return trace.variable_of(x)
        if type(x := peeked(x)) is slice:
            return slice(*(n if n is None else operator.index(n) for n in (x.start, x.stop, x.step)))
        if type(x) in (np.ndarray, np.memmap) or isinstance(x, np.generic):
            return trace.constant(np.asarray(x) if type(x) is np.memmap else x)
        if not isinstance(x, _SETTINGS) and not isinstance(function, Op):
            trace.give_up(f"it passes a {type(x).__name__} beside a traced value; convert it to an ndarray")
        return x

    def plain(x: Any) -> Any:
        """Read-only, so that a function which writes to an argument raises."""
        if type(x) is slice:
            return slice(*map(peeked, (x.start, x.stop, x.step)))
        if type(x) is np.ndarray and x.flags.writeable:
            (x := x.view()).flags.writeable = False
        return peeked(x)

    notes = substitute((args, kwargs), noted)
    if result is None:
        result = trace.evaluate(function, substitute(args, plain), substitute(kwargs, plain))
    is_single = not isinstance(result, tuple | list)
    values = [result] if is_single else list(result)
    if not all(type(y) in (np.ndarray, *PYTHON_SCALARS) or isinstance(y, np.generic) for y in values):
        trace.give_up(f"{getattr(function, '__name__', 'a call')} gives a {type(result).__name__}")
    if is_single and type(result) is np.ndarray and (same := [x for x in live if x.value is result]):
        return same[0]
    outputs = [live[0].another(trace, y, Variable.like(y)) for y in values]
    trace.add_step(function, *notes, [y.variable for y in outputs])
    index = kwargs["index"] if function is items else None
    for y in outputs:
        _link_if_view(y, live, is_single, lambda x: function(x, *args[1:], **kwargs), args, index)
    results = [y.read() if type(y.value) in (bool, int) else y for y in outputs]
    return results[0] if is_single else getattr(result, "_make", type(result))(results)


def _link_if_view(
    y: Recorded, inputs: list[Recorded], is_single: bool, again: Any, args: Any, index: Any
) -> None:
    if type(y.value) is not np.ndarray or y.value.base is None:
        return
    for x in inputs:
        if type(x.value) is np.ndarray and np.may_share_memory(x.value, y.value):
            y._source = (
                (x, again, index) if is_single and len(inputs) == 1 and args and args[0] is x else False
            )
            y.base = x
            x._views.append(weakref.ref(y))
