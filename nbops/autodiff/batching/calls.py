"""One call for each member of a batch: all at once by a rule, or else in a loop."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._core import all_members, is_mapped, untraced
from nbops._core.scale import CLASHES
from nbops.autodiff.batching.batch import Batch
from nbops.autodiff.box import level_of
from nbops.autodiff.tree import leaves, map_leaves, with_leaves

#: `rule(function, batch, *args, **kwargs)` gets the call's arguments, which have one member's shapes. It
#: gives the results with the batch as their first axis, or NotImplemented.
Rule = Callable[..., Any]


def call(
    batch: Batch,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    rule: Rule | None,
    composite: Callable[..., Any] | None = None,
) -> Any:
    """`function(*args, **kwargs)`. A `composite` does the same through other calls on mapped arrays."""
    batch.check_open()
    clashes: Any = CLASHES.get()
    known = len(clashes or ())
    try:
        result = rule(function, batch, *args, **kwargs) if rule else NotImplemented
        if result is NotImplemented:
            if composite:
                return composite(*args, **kwargs)
            result = _looped(function, batch, args, kwargs)
    except Exception:
        # It may be one member's, which the mapped function must not catch on behalf of them all.
        batch.diverge(batch.halves())
    if clashes and clashes is not batch.outer_clashes:
        shape = getattr(result, "shape", None)
        clashes[known:] = [
            batch.wrap(mask) if mask.shape == shape else mask.any() for mask in clashes[known:]
        ]
    if result is None or isinstance(result, tuple | list):
        return map_leaves(batch.wrap, result)
    for x in args:
        if batch.owns(x) and x.value is result:
            return x
    return batch.wrap(result)


def for_each_member(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """This one call in a loop, so that the rest of a mapped function stays batched. Nothing may be traced."""
    top = max(leaves((args, kwargs)), key=level_of)
    if not is_mapped(top):
        return function(*args, **kwargs)
    return call(top.batch, functools.partial(for_each_member, function), args, kwargs, None)


def _looped(function: Callable[..., Any], batch: Batch, args: Any, kwargs: dict[str, Any]) -> Any:
    given = leaves((args, kwargs))
    # Read-only, so that a function which writes to an argument raises.
    arrays = [_read_only(batch.unwrap(x)) for x in given]
    results = []
    for i in range(batch.size):
        members = [array[i] if batch.owns(x) else array for x, array in zip(given, arrays)]
        member_args, member_kwargs = with_leaves((args, kwargs), members)
        results.append(function(*member_args, **member_kwargs))
    if not results or results[0] is None:
        batch.diverge()
    columns = list(zip(*map(leaves, results), strict=True))
    shapes = [str([np.shape(y) for y in leaves(result)]) for result in results]
    if len(set(shapes)) > 1:
        batch.diverge(np.unique(shapes, return_inverse=True)[1])
    if not all(hasattr(y, "dtype") or type(y) is bool for y, *_ in columns):  # a Python number is weak
        batch.diverge()
    if any(shares_memory(y, x) for y, *_ in columns for x in arrays):
        batch.untied.append(None)
    return with_leaves(results[0], map(np.stack, columns))


def _read_only(x: Any) -> Any:
    if type(x) is np.ndarray:
        (x := x.view()).flags.writeable = False
    return x


def shares_memory(x: Any, y: Any, max_work: Any = None) -> bool:
    x, y = all_members(untraced(x)), all_members(untraced(y))
    return isinstance(x, np.ndarray) and isinstance(y, np.ndarray) and np.may_share_memory(x, y)
