"""`scan`: a loop in Python, which under `jit` is traced once."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from nbops._compiler.loops.body import Body, FlatStep
from nbops._compiler.loops.layers import Loop
from nbops._compiler.trace import CHANGED_SURROUNDINGS
from nbops._core import CONTAINERS, PYTHON_SCALARS, Shape, as_array, as_integer, handed_back
from nbops._core.dispatch import TRACING
from nbops.autodiff.draws import Draws
from nbops.autodiff.labelled import Labelled
from nbops.autodiff.reach import Surroundings
from nbops.autodiff.tree import keyed_children, leaves, matching_leaves, paths, with_leaves


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each x along the first axis of `xs`, as `jax.lax.scan` does.

    Under `jit`, `f` is traced once, and the loop and its derivatives run as native code.

    Parameters
    ----------
    f
        A pure function. It may close over traced values, and branch on any value.
    init
        The first carry: an array, or nested tuples, lists and dicts of them. Each keeps its shape and dtype.
        A Python float has the precision of the arrays in `init` and `xs`, and a Python number is widened if
        `f` widens it.
    xs
        Arrays with first axes of one length, nested in the same way; or None.
    length
        The number of steps, which is needed if there are no `xs`.
    reverse
        Go from the last x to the first. Each y still stands where its x does.

    Returns
    -------
    carry
        The last one.
    ys
        What `f` returns beside the carry, with each array stacked along a new first axis.

    Raises
    ------
    TypeError
        If the carry changes its structure, a shape or a dtype.
    ValueError
        If the lengths differ, or there is none.

    Examples
    --------
    >>> nbops.scan(lambda level, x: (0.5 * level + x, level), 0.0, np.array([4.0, 2.0, 1.0]))
    (np.float64(3.0), array([0., 4., 4.]))
    """
    names = paths(_dense(xs, "xs"), "xs")
    arrays = list(map(as_array, leaves(xs), names))
    length, step = _length(dict(zip(names, arrays)), length), _FlatStep(f, init, xs, arrays)
    while True:
        with contextlib.suppress(_Promoted):
            carries, ys = _run(step, arrays, length, bool(reverse))
            return _tree(init, map(handed_back, carries)), _tree(step.y, map(handed_back, ys))


def _run(step: "_FlatStep", xs: list[Any], length: int, reverse: bool) -> tuple[list[Any], list[Any]]:
    carries = step.first_carries()
    if not length:
        with np.errstate(all="ignore"):
            _, ys = step(step.first_carries(), list(map(_harmless_row, xs)))
        return carries, [np.zeros((0, *y.shape), y.dtype) for y in ys]
    if TRACING.get() is not None:
        return Loop(Body(length), reverse).run(_watched(step), carries, xs)
    rows: list[Any] = [None] * length
    for t in range(length)[:: -1 if reverse else 1]:
        carries, rows[t] = step(carries, [x[t].copy() if x.ndim > 1 else x[t] for x in xs])
    return carries, list(map(np.stack, zip(*rows)))


def _watched(step: "_FlatStep") -> FlatStep:
    """A traced body runs once, so what it does besides giving its results would not be repeated."""

    def watched(carries: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
        before, draws = Surroundings(step.f), Draws(step.f).start()
        results = step(carries, rows)
        if draws.have_happened():
            TRACING.get().give_up("a scan's body draws random numbers; draw them before, and pass them in xs")
        if Surroundings(step.f).signature != before.signature:
            TRACING.get().give_up(CHANGED_SURROUNDINGS)
        return results

    return watched


def _harmless_row(x: Any) -> Any:
    """For a step that only shows what the ys are like: no singular matrix, and no index out of range."""
    row = np.zeros(x.shape[1:], x.dtype)
    if x.dtype.kind in "fc":
        row[...] = np.eye(*row.shape[-2:]) if row.ndim > 1 else 1
    return row[()]


def _tree(like: Any, arrays: Iterable[Any]) -> Any:
    """A pandas object is taken as its array, also where it is traced."""
    return with_leaves(like, arrays, bare=(Labelled,))


def _dense(tree: Any, name: str) -> Any:
    if type(tree) in CONTAINERS and type(tree) is not Labelled:
        raise TypeError(f"{name} is a {type(tree).__name__}, but each step needs one shape; pass .to_dense()")
    for key, child in keyed_children(tree).items():
        _dense(child, f"{name}[{key!r}]")
    return tree


def _length(arrays: dict[str, Any], length: int | None) -> int:
    if length is not None and (length := as_integer(length, "length")) < 0:
        raise ValueError(f"length must not be negative, as {length} is")
    source = f"length is {length}"
    for name, x in arrays.items():
        if not x.ndim:
            raise ValueError(f"{name} is a scalar, and has no axis to scan along")
        if length is None:
            length, source = len(x), f"{name} has shape {x.shape}"
        if len(x) != length:
            raise ValueError(f"{source}, but {name} has shape {x.shape}")
    if length is None:
        raise ValueError("scan needs xs or a length")
    return length


class _Promoted(BaseException):
    """A step has widened a Python number, so the loop starts again. `f` might catch an `Exception`."""


@dataclasses.dataclass
class _Leaf:
    """An array of the carry or of y. One that `is_weak` began as a Python number."""

    name: str
    shape: Shape
    dtype: np.dtype
    is_weak: bool

    def checked(self, x: Any) -> Any:
        """A copy in this dtype."""
        array = as_array(x, self.name)
        if array.shape == self.shape and not np.can_cast(array.dtype, self.dtype, "equiv"):
            is_number = x.__class__ in PYTHON_SCALARS
            common = (
                np.result_type(x if is_number else array.dtype, self.dtype)
                if self.is_weak or is_number
                else None
            )
            if self.is_weak and common != self.dtype:
                self.dtype = np.dtype(common)
                raise _Promoted
            array = array if common is None else array.astype(common)
        if array.shape != self.shape or not np.can_cast(array.dtype, self.dtype, "equiv"):
            raise TypeError(
                f"{self.name} must keep its shape and dtype from step to step, but was {self.dtype} of shape "
                f"{self.shape} and is now {array.dtype} of shape {array.shape}"
            )
        return array.astype(self.dtype) if array.ndim else array.astype(self.dtype, copy=False)[()]


class _FlatStep:
    """`f` on lists of arrays, with its results checked and copied, so that a write harms no other step."""

    def __init__(
        self, f: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any, arrays: list[Any]
    ) -> None:
        self.f, self._init, self._xs = f, init, xs
        dtypes = [
            x.dtype
            for x in (*leaves(init), *arrays)
            if x.__class__ not in PYTHON_SCALARS and hasattr(x, "dtype")
        ]
        self._precision = np.result_type(
            1.0, *(np.finfo(x).dtype for x in dtypes if getattr(x, "kind", "") in ("f", "c"))
        )
        self._carry = self._leaves(init, "carry")
        #: The first y.
        self.y: Any = None
        self._y: list[_Leaf] | None = None

    def _leaves(self, tree: Any, name: str) -> list[_Leaf]:
        def leaf(x: Any, path: str) -> _Leaf:
            array = as_array(x, path)
            dtype = np.result_type(x, self._precision) if x.__class__ in (float, complex) else array.dtype
            return _Leaf(path, array.shape, dtype.newbyteorder("="), x.__class__ in PYTHON_SCALARS)

        return list(map(leaf, leaves(tree), paths(tree, name)))

    def first_carries(self) -> list[Any]:
        return list(map(_Leaf.checked, self._carry, leaves(self._init)))

    def __call__(self, carries: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
        out = self.f(_tree(self._init, carries), _tree(self._xs, rows))
        if not isinstance(out, tuple | list) or len(out) != 2:
            raise TypeError(
                f"the function of a scan must return the pair (carry, y), not a {out.__class__.__name__}"
            )
        if self._y is None:
            self.y, self._y = out[1], self._leaves(_dense(out[1], "y"), "y")
        new, ys = matching_leaves(self._init, out[0], "the carry"), matching_leaves(self.y, out[1], "y")
        return list(map(_Leaf.checked, self._carry, new)), list(map(_Leaf.checked, self._y, ys))
