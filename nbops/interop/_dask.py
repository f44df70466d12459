"""The bridge to Dask: the whole call once for each chunk of its batch, unless it declares its own graph."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from inspect import signature
from typing import Any

import dask.array as da
import numpy as np

from nbops import random
from nbops._core import OPAQUE, Call, Shape, Spec
from nbops._core.bridge import is_deferred, signature_of
from nbops._core.deferred import member_of
from nbops._core.signature import optional_axis
from nbops._dask import (
    Labels,
    Operand,
    advice,
    as_lazy,
    assemble,
    common_shape,
    each_block,
    from_the_right,
    holds_lazy,
    pick,
    uncut,
)
from nbops.interop._dry_run import describe, outline
from nbops.interop._plan import Plan, arrays_in, plan_of, without_out


class _Layout:
    """How the axes of a plan's arrays line up. The batch axes have the labels from 0, and each other its own.

    Attributes
    ----------
    specs
        For a dry run, with 1 for each unknown length.
    passed
        The rows of a left factor, and the columns of a right side, are as independent as members of a batch.
        These are their labels, by their position from the end.
    """

    def __init__(self, plan: Plan, arrays: Sequence[Any], *further_batches: Shape) -> None:
        self._name, self._arrays = plan.name, [as_lazy(x, "an argument") for x in arrays]
        ndims = [x.ndim for x in self._arrays]
        # A call of which nothing is known, such as a user's method, gets its arrays whole.
        cores = plan.core_ndims(ndims) or ndims
        batches = [x.shape[: x.ndim - core] for x, core in zip(self._arrays, cores)]
        self.batch = common_shape(plan.name, [*batches, *further_batches])
        self.own_rank, rank = max(map(len, batches), default=0), len(self.batch)
        self.specs = [Spec(tuple(1 if math.isnan(n) else n for n in x.shape), x.dtype) for x in self._arrays]
        self.passed: dict[int, int] = {}
        self._axes: list[tuple[Labels, list[int]]] = []
        self._unused = itertools.count(rank)
        for x, batch, core in zip(self._arrays, batches, plan.cores):
            whole = list(range(len(batch), x.ndim))
            labels = (*range(rank - len(batch), rank), *(next(self._unused) for _ in whole))
            if len(whole) == 2 and (at := optional_axis(core)) and plan.is_declared:
                self.passed[at] = labels[whole.pop(at)]
            if any(math.isnan(x.shape[axis]) for axis in whole):
                raise ValueError(
                    f"{plan.name} needs the last lengths of the shape {x.shape}{advice(x.shape)}"
                )
            self._axes.append((labels, whole))

    def operands(self) -> list[Operand]:
        """The arrays with their labels, and with each member of the batch in one chunk."""
        return [(uncut(self._name, x, whole), labels) for x, (labels, whole) in zip(self._arrays, self._axes)]

    def new_axes(self, lengths: Shape) -> dict[int, int]:
        return {next(self._unused): length for length in lengths}


def run(call: Call) -> Any:
    """The call's result as lazy arrays. Nothing is computed."""
    call, out = without_out(call)
    if out is not None:
        raise TypeError(
            "out cannot be filled lazily from Dask arrays; use the result, or dask.array.store it"
        )
    rule = getattr(call.function, "_dask", None)
    result = rule(call.function, **_by_name(call)) if rule else NotImplemented
    return _chunk_by_chunk(call) if result is NotImplemented else result


def _by_name(call: Call) -> dict[str, Any]:
    arguments = signature(call.function).bind(*call.args, **call.kwargs).arguments
    arguments.pop("out", None)
    function, arrays = call.function.__name__, (signature_of(call.function, arguments) or OPAQUE).inputs
    for name, x in arguments.items():
        if name not in arrays and holds_lazy(x):
            raise TypeError(f"{function} needs {name} before it builds a graph; pass {name}.compute()")
    return arguments


def _chunk_by_chunk(call: Call) -> Any:
    call, broadcasts = _without_broadcasts(call)
    plan, arrays = plan_of(call)
    if plan.draws and plan.is_declared:
        return _sample(plan, arrays)
    layout = _Layout(plan, arrays, *broadcasts)
    found, rank = outline(plan, layout.specs), len(layout.batch)
    # A larger batch that was asked for is an operand with no data, which gives each chunk its shape.
    like = from_the_right([da.empty(shape) for shape in broadcasts], rank)
    work = partial(_broadcast_results, plan, layout.own_rank) if like else partial(_results, plan)
    results, outputs = each_block(plan.name.strip("_"), work, like + layout.operands()), []
    for i, (shape, dtype) in enumerate(found.specs):
        new_axes = layout.new_axes(shape[layout.own_rank :])
        core = list(new_axes)
        for axis, label in layout.passed.items():
            at = axis if len(core) == 2 else 0  # the other factor may be a vector
            del new_axes[core[at]]
            core[at] = label
        outputs.append(assemble(results, partial(pick, i), (*range(rank), *core), dtype, new_axes))
    return found.rebuild(outputs)


def inspect(call: Call) -> Any:
    """A `shape`, `batch_shape` or `dtype`, in which an unknown length stays NaN."""
    call, broadcasts = _without_broadcasts(call)
    plan, arrays = plan_of(call)
    layout = _Layout(plan, arrays, *broadcasts)
    found = describe(plan, layout.specs)
    if plan.name == "dtype" or not (broadcasts or any(map(math.isnan, layout.batch))):
        return found
    return layout.batch + found[layout.own_rank :]


def _without_broadcasts(call: Call) -> tuple[Call, list[Shape]]:
    """The call without the methods that enlarge its object's batch, which fit no chunk; and that batch.

    If an argument of that object is broadcast too, the call stays as it is, and gets its arrays whole.
    """
    bare, batches = _strip_broadcasts(call)
    return (call, []) if batches and not plan_of(bare)[0].is_declared else (bare, batches)


def _strip_broadcasts(call: Call) -> tuple[Call, list[Shape]]:
    if call.function is not member_of or not is_deferred(instance := call.args[0]):
        return call, []
    inner, batches = _strip_broadcasts(instance._recipe)
    method = getattr(type(instance), inner.args[1]) if inner.function is member_of else None
    if rule := getattr(method, "_batch", None):
        owner = inner.args[0]
        batches = [_batch_asked(rule, batches[0] if batches else owner.batch_shape, inner)]
    elif batches:
        owner = object.__new__(type(instance))
        owner._recipe = inner
    else:
        return call, []
    return call._replace(args=(owner, *call.args[1:])), batches


def _batch_asked(rule: Callable[..., Shape], own: Shape, call: Call) -> Shape:
    _, method, *args = call.args
    for name, x in signature(rule).bind(own, *args, **call.kwargs).arguments.items():
        if holds_lazy(x):
            raise TypeError(f"{method} needs {name} before it builds a graph; compute its lengths")
    try:
        return rule(own, *args, **call.kwargs)
    except ValueError as error:
        raise ValueError(f"{error}{advice(own)}") from None


def _results(plan: Plan, *blocks: Any) -> tuple[Any, ...]:
    return arrays_in(plan(*blocks))


def _broadcast_results(plan: Plan, rank: int, like: Any, *blocks: Any) -> tuple[Any, ...]:
    return tuple(
        np.broadcast_to(y, np.broadcast_shapes(like.shape, y.shape[:rank]) + y.shape[rank:]).copy()
        for y in _results(plan, *blocks)
    )


def _sample(plan: Plan, arrays: Sequence[Any]) -> da.Array:
    key = arrays[-1] if plan.has_key else plan.setting("key")
    if not isinstance(key, da.Array):
        random.split(key, 0)  # checks it
    layout = _Layout(plan, arrays)
    ((shape, dtype),), batch = outline(plan, layout.specs).specs, range(len(layout.batch))
    draws = each_block("sample", partial(_draw, plan), layout.operands(), numbered=True)
    end = len(shape) - plan.draw_axes
    before, after = layout.new_axes(shape[: end - len(batch)]), layout.new_axes(shape[end:])
    return assemble(draws, partial(pick, 0), (*before, *batch, *after), dtype, before | after)


def _draw(plan: Plan, position: tuple[int, ...], *blocks: Any) -> Any:
    """Each chunk has a stream of its own, and draws the same again if its worker is lost."""
    *parameters, key = blocks
    seeds = np.random.SeedSequence(random.split(key, 1)[0], spawn_key=position)
    return plan(*parameters, seeds.generate_state(len(key)))
