"""The rules for steps that only move elements: views, indexing, joining, and their adjoints."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._compiler.tasks import Buffer, View
from nbops._compiler.terms import INT64, Term, Terms
from nbops._compiler.trace import Variable, found_in, substitute
from nbops._compiler.values import Value, Values, objects, stored
from nbops._core import Array, Shape

Results = Sequence[Variable]
Index = tuple[Any, ...]

#: Each element of their result is one of their first argument's.
FUNCTIONS = (
    *(np.reshape, np.ravel, np.transpose, np.matrix_transpose, np.swapaxes, np.moveaxis, np.expand_dims),
    *(np.squeeze, np.broadcast_to, np.flip, np.diagonal, np.roll, np.tile, np.repeat, np.real),
)


def _constants_in(tree: Any) -> Any:
    """Arguments with arrays for their values, or None if one is known only at run time."""
    if any(x.constant is None for x in found_in(tree, Value)):
        return None
    return substitute(tree, lambda x: np.asarray(x.constant)[()] if type(x) is Value else x)


def _view_by(function: Callable[[Array], Any], view: View) -> View | None:
    """What `function` makes of a view, if that is a view. It runs on memory that is never touched."""
    base = np.empty(view.buffer.size, np.uint8)
    result = function(view.on(base))
    return View.of(view.buffer, result, base) if np.may_share_memory(result, base) else None


def rearrange(
    function: Callable[..., Any], v: Values, results: Results, x: Any, *args: Any, **kwargs: Any
) -> Any:
    if type(x) is not Value or (known := _constants_in((args, kwargs))) is None:
        return None
    return moved(v, x, lambda array: function(array, *known[0], **known[1]), results[0].shape)


def reshaped(v: Values, x: Value, shape: Shape) -> Value:
    return moved(v, x, lambda array: array.reshape(shape), shape)


def moved(v: Values, x: Value, move: Callable[[Array], Any], shape: Shape) -> Value:
    if (
        x.view is not None
        and (view := _view_by(move, x.view))
        and (x.terms is None or x.constant is not None)
    ):
        return stored(view)
    if not v.long_axes(x.shape) and not v.long_axes(shape):
        return v.of_terms(shape, move(v.terms(x)))
    if (view := _view_by(move, View.whole(Buffer(x.shape, x.dtype)))) is None:
        return _gathered(v, x, v.constant(move(np.arange(math.prod(x.shape)).reshape(x.shape))))
    if x.terms is not None and len(set(x.terms.flat)) == 1 and not x.terms.flat[0].varies:
        return v.of_terms(shape, x.terms.flat[0])
    if x.terms is not None and (places := _places(v, view)) is not None:
        return v.of_terms(shape, x.terms.ravel()[places])
    return stored((x.view and _view_by(move, x.view)) or view._replace(buffer=v.contiguous(x).buffer))


def _places(v: Values, view: View) -> Any:
    """Where a view's terms are among those of its whole buffer, if it takes the long axes as they are."""
    whole = View.whole(view.buffer)
    own, steps = ([(x.shape[i], x.strides[i]) for i in v.long_axes(x.shape)] for x in (whole, view))
    if steps != own and (own or any(stride for _, stride in steps)):
        return None
    grid = np.indices(v.unrolled(view.shape), sparse=True)
    flat = view.offset + sum((i * stride for i, stride in zip(grid, view.strides)), np.zeros((), int))
    position = np.unravel_index(flat, whole.shape or (1,))
    if any(position[axis].any() for axis in v.long_axes(whole.shape)):
        return None
    return np.ravel_multi_index(position, v.unrolled(whole.shape) or (1,))


def _gathered(v: Values, x: Value, positions: Value) -> Value:
    if v.avoids_calls and x.view is None and not v.long_axes(x.shape) and not v.long_axes(positions.shape):
        return v.of_terms(
            positions.shape, objects(functools.partial(_chosen, v.t, v.terms(x)), v.terms(positions))
        )
    source = v.contiguous(x)

    def gather(index: Term) -> Term:
        if index.op == "constant":
            return v.load(View(source.buffer, int(np.frombuffer(index.detail, index.dtype)[0]), (), ()))
        return v.t.make("gather", x.dtype, index, detail=source)

    return v.of_terms(positions.shape, objects(gather, v.terms(positions)))


def _chosen(t: Terms, terms: Array, index: Term) -> Term:
    """A gather with no memory, which keeps the body of a scan in registers."""
    chosen = terms.flat[0]
    for i in range(1, terms.size):
        chosen = t.where(t.compare(index, "==", i), terms.flat[i], chosen)
    return chosen


def _is_basic(index: Index) -> bool:
    return not found_in(index, Value)


def _positions(v: Values, shape: Shape, index: Index) -> Value | None:
    """The flat positions that an index picks. One that is out of range fails a guard, and is taken as 0."""
    t, known = v.t, _constants_in(index)
    first = len(list(itertools.takewhile(lambda x: type(x) is slice and x == slice(None), index)))
    index = tuple(v.constant(np.int64(x)) if type(x) is int else x for x in index[first:])
    count = len(list(itertools.takewhile(lambda x: type(x) is Value and x.dtype.kind in "iu", index)))
    lead, rest = shape[:first], shape[first + count :]
    are_together = count and all(x is ... or x == slice(None) for x in index[count:])
    if known is not None and not (are_together and math.prod(lead + rest) > 1):
        return v.constant(np.arange(math.prod(shape)).reshape(shape)[known])
    if not are_together or any(x.dtype == np.uint64 for x in index[:count]):
        return None
    picked = np.broadcast_shapes(*(x.shape for x in index[:count]))
    result = lead + picked + rest
    rows = np.arange(math.prod(lead)).reshape(lead + (1,) * len(picked + rest)) * math.prod(shape[first:])
    total = v.terms(v.constant(rows + np.arange(math.prod(rest)).reshape(rest)), result)
    for axis, x in enumerate(index[:count], first):
        n, stride, spread = shape[axis], math.prod(shape[axis + 1 :]), x.shape + (1,) * len(rest)

        def offset(term: Term, n: int = n, stride: int = stride) -> Term:
            term = t.cast(term, INT64)
            term = t.where(t.compare(term, "<", 0), t.add(term, n), term)
            is_outside = t.compare(t.cast(term, np.dtype(np.uint64)), ">=", n)
            v.forbid(is_outside, v.domain(result))
            return t.multiply(t.where(is_outside, t.constant(0, INT64), term), stride)

        if (constant := x.constant) is not None:
            part = v.terms(v.constant((constant.astype(INT64) % n * stride).reshape(spread)), result)
        else:
            part = objects(offset, v.terms(reshaped(v, x, spread), result))
        total = objects(t.add, total, part)
    return v.of_terms(result, total)


def _as_view(index: Index) -> Callable[[Array], Array]:
    """With `...`, even one element is a view."""
    return lambda array: array[index if any(x is ... for x in index) else (*index, ...)]


def get_items(v: Values, results: Results, x: Value, index: Index) -> Value | None:
    if _is_basic(index):
        return moved(v, x, _as_view(index), results[0].shape)
    if (
        (known := _constants_in(index)) is not None
        and not v.long_axes(x.shape)
        and not v.long_axes(results[0].shape)
    ):
        return v.of_terms(results[0].shape, v.terms(x)[known])
    positions = _positions(v, x.shape, index)
    return positions and _gathered(v, x, positions)


def _converted(v: Values, x: Value, dtype: np.dtype) -> Value:
    return (
        x
        if x.dtype == dtype
        else v.of_terms(x.shape, objects(lambda term: v.t.cast(term, dtype), v.terms(x)))
    )


def add_items(v: Values, results: Results, x: Value, index: Index, shape: Shape) -> Value | None:
    zeros = v.of_terms(shape, v.t.constant(0, x.dtype))
    if _is_basic(index):
        return set_items(v, results, zeros, x, index)
    if x.dtype.kind != "f" or (positions := _positions(v, shape, index)) is None:
        return None
    if (
        v.avoids_calls
        and not v.long_axes(positions.shape)
        and math.prod(shape + positions.shape) <= v.limits.whole
    ):
        t, pairs = v.t, list(zip(v.terms(positions).flat, v.terms(x, positions.shape).flat))
        parts = (
            [t.where(t.compare(index, "==", i), term, 0) for index, term in pairs]
            for i in range(math.prod(shape))
        )
        return v.of_terms(shape, np.reshape([functools.reduce(t.add, part) for part in parts], shape))
    return _converted(v, v.scatter(shape, positions, x), x.dtype)


def set_items(v: Values, results: Results, x: Value, new: Any, index: Index) -> Value | None:
    if type(new) is not Value:
        if type(new) not in (bool, int, float):
            return None
        new = v.constant(np.array(new, x.dtype))
    if not np.can_cast(new.dtype, x.dtype, "safe" if x.dtype.kind in "iu" else "same_kind"):
        return None
    new, (first, *others) = _converted(v, new, x.dtype), index or (...,)
    if (
        type(first) is Value
        and first.dtype == bool
        and first.shape == x.shape
        and not others
        and not new.shape
    ):
        return v.of_terms(x.shape, objects(v.t.where, v.terms(first), v.terms(new, x.shape), v.terms(x)))
    is_small = not v.long_axes(x.shape) and not v.long_axes(new.shape)
    if is_small and not _is_basic(index) and (known := _constants_in(index)) is not None:
        (terms := v.terms(x).copy())[known] = v.terms(new)[()]
        return v.of_terms(x.shape, terms)
    lead, rest = x.shape[: len(index)], x.shape[len(index) :]
    are_scalars = all(type(i) is int or (type(i) is Value and not i.shape and i.dtype != bool) for i in index)
    if (
        not _is_basic(index)
        and are_scalars
        and len(new.shape) <= len(rest)
        and (row := _positions(v, lead, index))
    ):
        rows = v.constant(np.arange(math.prod(lead)).reshape(lead + (1,) * len(rest)))
        is_hit = objects(lambda i: v.t.compare(i, "==", v.element(row, 0)), v.terms(rows, x.shape))
        return v.of_terms(x.shape, objects(v.t.where, is_hit, v.terms(new, x.shape), v.terms(x)))
    if not _is_basic(index):
        return None
    part = _view_by(_as_view(index), View.whole(Buffer(x.shape, x.dtype)))
    if part is None or len(new.shape) > len(part.shape):
        return None
    if part.is_whole and part.shape == x.shape:
        return new if new.shape == x.shape else v.of_terms(x.shape, v.terms(new, x.shape))
    if (places := _places(v, part)) is not None:
        terms = v.terms(x).flatten()
        terms[places] = v.terms(new, part.shape)[()]
        return v.of_terms(x.shape, terms.reshape(v.unrolled(x.shape)))
    whole = v.copy(x)
    v.store(new, part._replace(buffer=whole.buffer), overwrites=True)
    return stored(whole)


def join(
    function: Callable[..., Any], v: Values, results: Results, parts: Any, axis: Any = 0, **options: Any
) -> Value | None:
    shape, dtype = results[0].shape, results[0].dtype
    if options or type(axis) is not int or type(parts) is Value or not all(type(x) is Value for x in parts):
        return None
    axis %= len(shape)
    shapes = [
        (*shape[:axis], x.shape[axis] if function is np.concatenate else 1, *shape[axis + 1 :]) for x in parts
    ]
    parts = [reshaped(v, _converted(v, x, dtype), to) for x, to in zip(parts, shapes)]
    if all(v.long_axes(x.shape) == v.long_axes(shape) for x in parts) and axis not in v.long_axes(shape):
        return v.of_terms(shape, np.concatenate([v.terms(x) for x in parts], axis))
    whole = View.whole(Buffer(shape, dtype))
    for x, start in zip(parts, itertools.accumulate((x.shape[axis] for x in parts), initial=0)):
        v.store(x, whole._replace(offset=start * whole.strides[axis], shape=x.shape))
    return stored(whole)
