"""A batched op inside `@njit`. Its loops run on the caller's thread.

The numbers of axes are known at compile time, so the signature becomes straight-line code on the lengths.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbops._backend import simd
from nbops._core import OPS, is_symbol
from nbops._core.signature import Core, present_axes, terms_of
from nbops._families.batched.driver import Driver, at_index, padded
from nbops._families.batched.loops import Loops
from nbops._families.batched.protocol import NO_FAILURE, NOT_FINITE
from nbops._families.batched.results import ResultRule
from nbops._njit.arguments import INT64, as_flag, as_integer, delivered, empty, rounded, shape_of, values_of
from nbops._njit.expressions import Call, Expression, entry
from nbops._njit.intrinsics import after, integers, item, view
from nbops._njit.operands import ZERO, kept, members
from nbops._njit.symbols import lengths_of

#: A shape whose lengths are known at run time.
Lengths = tuple[Expression, ...]


class Matched(NamedTuple):
    """A call's shapes. `check` raises unless they fit the signature."""

    batch: Lengths
    inputs: list[Lengths]
    results: list[Lengths]
    check: Call

    def allocate(self, result: int, dtype: np.dtype) -> Call:
        return empty(Call(after, self.check, _array(self.batch + self.results[result])), dtype)


def run(driver: Driver, *inputs: Any, function: str = "", strict: bool = True, **params: Any) -> Expression:
    """`inputs` are symbols, or have their `dtype`, `ndim` and `operand`."""
    function, (loops, read) = function or driver.name, driver.select(len(inputs))
    cores, dtypes = core_axes(driver, inputs), driver.dtypes(function, *inputs)
    work, *wide = driver.work_dtypes(inputs, dtypes)
    as_read = dict(zip(read, wide))
    operands = [x.operand(as_read.get(i), len(core)) for i, (x, core) in enumerate(zip(inputs, cores))]
    sizes = {name: as_integer(params.pop(name)) for name in driver.sizes}
    shapes = match(driver, function, inputs, operands, sizes)
    batch, results = shapes.batch, [shapes.allocate(i, dtype) for i, dtype in enumerate(wide[len(read) :])]

    arrays = [
        _members(operands[i], batch, shapes.inputs[i], len(core))
        for i, core in zip(read, loops.takes.inputs.values())
    ] + [
        _stack(y, product(batch), core, len(expected) or 1)
        for y, core, expected in zip(results, shapes.results, loops.takes.results)
    ]
    first, result = (
        (product(batch), product(x[:1]), product(x[1:])) for x in (shapes.inputs[read[0]], shapes.results[0])
    )
    items = Call(operator.mul, result[0], result[2] if loops.by_columns else 1)
    elements = functools.reduce(
        functools.partial(Call, operator.or_), (product(batch + x) for x in shapes.results)
    )
    values = [x.source if is_symbol(x) else x for x in (loops.params | params).values()]
    is_many = bool(batch) or (loops.by_columns and len(shapes.results[0]) > 1)
    numbers = work.itemsize, 1 + (work.kind == "c")
    status = Call(
        _runner(loops, is_many),
        elements,
        items,
        work,
        (first, result, *numbers),
        tuple(loops.arranged(arrays, values)),
    )
    # Nothing warns in compiled code.
    if not driver.failure or isinstance(driver.failure(""), Warning):
        strict = False
    if strict or driver.finite:
        status = Call(_check_status, status, as_flag(strict), driver.name, _array(batch))
    finished = [
        delivered(rounded(Call(after, status, y), computed, dtype), dtype, len(batch + core))
        for y, computed, dtype, core in zip(results, wide[len(read) :], dtypes, shapes.results)
    ]
    return tuple(finished) if len(finished) > 1 else finished[0]


def core_axes(rule: ResultRule, inputs: Sequence[Any]) -> list[Core]:
    cores = [present_axes(core, x.ndim) for x, core in zip(inputs, rule.signature.cores(len(inputs)))]
    for name, x, core in zip(rule.signature.inputs, inputs, cores):
        if x.ndim < len(core):
            raise TypeError(f"{name} must have at least {len(core)} ax{'ie'[len(core) > 1]}s, not {x.ndim}")
    return cores


def match(
    rule: ResultRule,
    function: str,
    inputs: Sequence[Any],
    operands: Sequence[Call],
    sizes: dict[str, Expression],
) -> Matched:
    """`Signature.match`, as expressions. `sizes` are the lengths that parameters give."""
    cores, lengths = core_axes(rule, inputs), dict(sizes)
    shapes = [lengths_of(y, x.ndim) for x, y in zip(inputs, operands)]
    batches = [shape[: len(shape) - len(core)] for shape, core in zip(shapes, cores)]
    found = [shape[len(own) :] for shape, own in zip(shapes, batches)]
    axes = [pair for core, shape in zip(cores, found) for pair in zip(core, shape)]
    for axis, length in axes:
        lengths.setdefault(axis.rstrip("?"), length)
    columns = [[own[i] for own in batches if len(own) >= -i] for i in range(-max(map(len, batches)), 0)]
    batch = tuple(functools.reduce(_stretched, column) for column in columns)
    pairs = [(length, _length(axis, lengths)) for axis, length in axes]
    pairs += [
        (_stretched(length, whole), whole) for column, whole in zip(columns, batch) for length in column
    ]
    fits = Call(operator.eq, *zip(*pairs)) if pairs else True
    check = Call(
        _check_shapes, fits, rule.name, function, _array(sum(shapes, ())), _array(tuple(map(len, shapes)))
    )
    results = [
        tuple(_length(axis, lengths) for axis in core if axis[-1] != "?" or axis[:-1] in lengths)
        for core in rule.signature.results
    ]
    return Matched(batch, found, results, check)


def _length(axis: str, lengths: dict[str, Expression]) -> Expression:
    first, sign, second, offset = terms_of(axis)
    length = int(first) if first.isdigit() else lengths[first]
    if sign:
        length = Call(operator.add if sign == "+" else simd.smaller, length, lengths[second])
    return Call(simd.larger, Call(operator.add, length, offset), 0) if offset else length


def _stretched(length: Expression, other: Expression) -> Call:
    return Call(simd.where, Call(operator.eq, length, 1), other, length)


def product(lengths: Lengths) -> Expression:
    return functools.reduce(functools.partial(Call, operator.mul), lengths) if lengths else 1


def _array(lengths: Lengths) -> Call:
    return Call(integers, lengths)


def _stack(x: Call, count: Expression, core: Lengths, ndim: int) -> Call:
    return Call(view, values_of(x), values_of(x), (count, *padded(core, ndim)))


def located(x: Call, batch: Lengths, core_ndim: int) -> tuple[Expression, Call]:
    """How many distinct members an operand has, and the steps by which `locate` finds them."""
    if not batch:
        return 1, Call(view, _array((1, 1)), INT64, (1, 2))
    found = Call(_find_members, (shape_of(x), Call(item, x, 2)), core_ndim, _array(batch))
    return Call(item, found, 0), Call(item, found, 1)


def _members(x: Call, batch: Lengths, core: Lengths, ndim: int) -> tuple[Call, Call]:
    count, steps = located(x, batch, len(core))
    return _stack(x, count, core, ndim), steps


@entry
def _find_members(
    axes: tuple[np.ndarray, np.ndarray], core_ndim: int, batch: np.ndarray
) -> tuple[int, np.ndarray]:
    return members(axes, core_ndim, batch)


@functools.cache
def _runner(loops: Loops, is_many: bool) -> Callable[..., int]:
    """A lone item spares the compilation of the loop for lanes."""
    general, in_lanes = loops.general, loops.in_lanes if is_many else loops.general
    choose = loops.schedule

    @entry
    def run_loop(elements: int, items: int, dtype: np.dtype, sizes: Any, args: Any) -> int:
        if not elements:
            return NO_FAILURE
        schedule = choose(*(sizes + (is_many,)))
        work, iwork = np.empty(schedule.work, dtype), np.empty(schedule.iwork, np.int32)
        given = (ZERO, items, work, iwork, schedule.settings) + args
        return in_lanes(*given) if schedule.in_lanes else general(*given)

    return run_loop


class _Mismatch(Exception):
    """As those of `_njit.errors`, it becomes the exception that Python raises."""

    def __new__(cls, name: str, function: str, lengths: np.ndarray, ndims: np.ndarray) -> Any:
        rule: Any = OPS[name].result
        shapes = [tuple(shape.tolist()) for shape in np.split(lengths, ndims.cumsum()[:-1])]
        try:
            rule.signature.match(function, shapes, rule.error)
        except ValueError as error:
            return error


class _Failed(Exception):
    def __new__(cls, name: str, status: int, batch: np.ndarray) -> Any:
        driver: Any = OPS[name].result
        if status == NOT_FINITE:
            return ValueError(f"{' and '.join(driver.finite)} must not contain infs or NaNs")
        return driver.failure(at_index(status, tuple(batch.tolist())))


@entry
def _check_shapes(fits: bool, name: str, function: str, lengths: np.ndarray, ndims: np.ndarray) -> None:
    if not fits:
        raise _Mismatch(name, function, kept(lengths), kept(ndims))


@entry
def _check_status(status: int, strict: bool, name: str, batch: np.ndarray) -> None:
    if status == NOT_FINITE or (strict and status != NO_FAILURE):
        raise _Failed(name, status, kept(batch))
