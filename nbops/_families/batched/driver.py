"""A call from Python: checks, broadcasting, allocation, threads, rounding and errors."""

import functools
import inspect
import itertools
import math
import operator
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbops._backend import run_chunks
from nbops._core import IN_ORDER, Array, Shape, Spec, kernel_input, on_device_of, unrepeated
from nbops._core.batch import member_steps
from nbops._core.signature import present_axes
from nbops._families.batched.loops import Loops
from nbops._families.batched.protocol import NO_FAILURE, NOT_FINITE
from nbops._families.batched.results import ResultRule, shape_and_dtype, specs_for

#: From the words that locate a member, such as " at batch index 3", to its exception or to a warning.
Failure = Callable[[str], Exception]

_INT32 = np.dtype(np.int32)
_strides = operator.attrgetter("strides")


@dataclass(slots=True)
class Form:
    """The input or result at `position`, as the loop's argument at `place`. `stacked` has one batch axis."""

    position: int
    place: int
    shape: Shape
    dtype: np.dtype
    stacked: Shape
    steps: np.ndarray


class Task:
    """All that follows from the shapes and dtypes of a call. `batch` is that of the inputs that are read."""

    def __init__(self, driver: "Driver", function: str, sizes: Shape, *given: tuple[Shape, np.dtype]) -> None:
        (outer, specs), (loops, read) = specs_for(driver, function, sizes, *given), driver.select(len(given))
        work, *dtypes = driver.work_dtypes([Spec(*x) for x in given], [y.dtype for y in specs])
        owns, places = driver.batch_shapes([shape for shape, _ in given]), iter(loops.places)
        batch = np.broadcast_shapes(*(owns[i] for i in read), (1,) * len(outer))
        self.loops, self.batch, self.dtype, self.results = loops, batch, work, specs

        self.inputs, self.outputs = list[Form](), list[Form]()
        for i, expected, dtype in zip(read, loops.takes.inputs.values(), dtypes):
            own, core = owns[i], padded(given[i][0][len(owns[i]) :], len(expected))
            stacked, steps = (math.prod(own), *core), member_steps(own, batch)
            self.inputs.append(Form(i, next(places), own + core, dtype, stacked, steps))
        for i, (expected, dtype) in enumerate(zip(loops.takes.results, dtypes[len(read) :])):
            core = specs[i].shape[len(batch) :]
            stacked = math.prod(batch), *padded(core, len(expected) or 1)
            self.outputs.append(Form(i, next(places), batch + core, dtype, stacked, IN_ORDER))
        self.places = dict(zip(loops.params, places))
        self.defaults = loops.arranged(self.inputs + self.outputs, loops.params.values())

        shapes = self.inputs[0].stacked, self.outputs[0].stacked
        first, result = ((x[0], math.prod(x[1:2]), math.prod(x[2:])) for x in shapes)
        self.items = result[0] * (result[2] if loops.by_columns else 1) * any(y.size for y in specs)
        self.schedule = loops.schedule(first, result, work.itemsize, 1 + (work.kind == "c"), True)
        self.loop = loops.in_lanes if self.schedule.in_lanes else loops.general
        if loops.for_shape and (special := loops.for_shape(work, *self.inputs)):
            self.loop, self.schedule = special[0], self.schedule._replace(cost_ns=special[1], work=0, iwork=0)
        self.needs_finishing = any((x.shape, x.dtype) != y for x, y in zip(self.outputs, specs))
        self.scalars = [i for i, y in enumerate(specs) if not y.shape]

    def on_cpu(self, inputs: Sequence[Array], params: dict[str, Any]) -> list[Any]:
        """The outputs, and then the status. It has plain loops, since comprehensions slow a small call."""
        if self.schedule.for_library:
            return self.delegated(self.loops.library, inputs, params)
        args, schedule = self.defaults.copy(), self.schedule
        outputs: list[Any] = []
        for form in self.inputs:
            x = inputs[form.position]
            x = x if x.dtype is form.dtype and x.flags.carray else kernel_input(x, form.dtype)
            args[form.place] = x.reshape(form.stacked), form.steps
        for form in self.outputs:
            outputs.append(y := np.empty(form.shape, form.dtype))
            args[form.place] = y.reshape(form.stacked)
        for name in params:
            args[self.places[name]] = params[name]
        if self.items <= schedule.grain:
            outputs.append(self._run_chunk(0, self.items, args))
        else:
            statuses = run_chunks(self._run_chunk, self.items, schedule.cost_ns, args, grain=schedule.grain)
            outputs.append(min(statuses))
        return outputs

    def _run_chunk(self, start: int, stop: int, args: Sequence[Any]) -> int:
        schedule = self.schedule
        work, iwork = np.empty(schedule.work, self.dtype), np.empty(schedule.iwork, _INT32)
        return self.loop(start, stop, work, iwork, schedule.settings, *args)

    def delegated(self, function: Any, inputs: Sequence[Array], params: dict[str, Any]) -> list[Any]:
        arrays = [_shaped(inputs[form.position], form.shape) for form in self.inputs]
        *outputs, status = function(self, *arrays, **self.loops.params | params)
        return [*(_shaped(y, form.shape) for y, form in zip(outputs, self.outputs)), status]


task_for = functools.lru_cache(1024)(Task)


class Driver(ResultRule):
    """Runs the first of `kernels` whose inputs the call has. See `batched`."""

    kernels: Sequence[Loops]
    failure: Failure | None
    finite: Sequence[str]
    indices: Sequence[str]

    def select(self, count: int) -> tuple[Loops, list[int]]:
        """The loops for so many inputs, and the positions of those that they read."""
        names = list(self.signature.inputs)[:count]
        loops = next(x for x in self.kernels if x.takes.inputs.keys() <= set(names))
        return loops, list(map(names.index, loops.takes.inputs))

    def batch_shapes(self, shapes: Sequence[Shape]) -> list[Shape]:
        cores = zip(shapes, self.signature.cores(len(shapes)))
        return [shape[: len(shape) - len(present_axes(core, len(shape)))] for shape, core in cores]

    def work_dtypes(self, inputs: Sequence[Any], results: Sequence[np.dtype]) -> list[np.dtype]:
        """That of the computation, those of the inputs that it reads, and those of the results."""
        loops, read = self.select(len(inputs))
        is_index = [name in self.indices for name in loops.takes.inputs]
        work = np.result_type(results[0], *(inputs[i].dtype for i, skip in zip(read, is_index) if not skip))
        if work.kind in "fc" and (loops.in_double or work.char not in "fdFD"):
            work = np.dtype(complex if work.kind == "c" else float)
        by_kind = {"c": work, "f": np.dtype(work.char.lower())}
        return [work, *(_INT32 if x else work for x in is_index), *(by_kind.get(x.kind, x) for x in results)]

    def run(
        self, *inputs: Array, function: str = "", strict: bool = True, on_gpu: bool = False, **params: Any
    ) -> Any:
        sizes = tuple(map(params.pop, self.sizes)) if self.sizes else ()
        task = whole = task_for(self, function, sizes, *map(shape_and_dtype, inputs))
        if not task.items:
            results = [on_device_of(np.empty(*spec), *inputs) for spec in task.results]
            return tuple(results) if len(results) > 1 else results[0]
        if task.batch and 0 in sum(map(_strides, inputs), ()):
            # What a broadcast view repeats is neither copied nor, if all the inputs repeat, computed again.
            inputs = tuple(map(unrepeated, inputs, map(len, self.batch_shapes([x.shape for x in inputs]))))
            task = task_for(self, function, sizes, *map(shape_and_dtype, inputs))
        results = task.delegated(task.loops.cuda, inputs, params) if on_gpu else task.on_cpu(inputs, params)
        status = results.pop()
        # The host waits for a GPU only if it asks for the status.
        if ((strict and self.failure) or params.get("check")) and int(status) != NO_FAILURE:
            self._report(int(status), strict, function or self.name, task.batch, inputs)
        if task.needs_finishing or task is not whole:
            results = list(map(_finished, results, whole.results))
        for i in task.scalars if not on_gpu else ():
            results[i] = results[i][()]
        return tuple(results) if len(results) > 1 else results[0]

    def _report(
        self, status: int, strict: bool, function: str, batch: Shape, inputs: Sequence[Array]
    ) -> None:
        if status == NOT_FINITE:
            checked = ((name, x) for name, x in zip(self.signature.inputs, inputs) if name in self.finite)
            name, x = next((name, x) for name, x in checked if not np.isfinite(x).all())
            index = tuple(map(int, np.unravel_index(int(np.isfinite(x).argmin()), x.shape)))
            raise ValueError(
                f"{function}: {name} must not contain infs or NaNs, but has {x[index]} at {index}"
            )
        if strict and self.failure:
            error = self.failure(at_index(status, batch))
            if not isinstance(error, Warning):
                raise error
            _warn_caller(error)


def _shaped(x: Array, shape: Shape) -> Array:
    return x if x.shape == shape else x.reshape(shape)


def _finished(y: Array, spec: Spec) -> Any:
    """Rounded and broadcast. What is too large for the result's dtype becomes inf, as in the kernels."""
    if y.dtype is not spec.dtype:
        with np.errstate(all="ignore"):
            y = y.astype(spec.dtype, copy=False)
    return y if y.shape == spec.shape else np.broadcast_to(y, spec.shape).copy()


def padded(core: tuple[Any, ...], ndim: int) -> tuple[Any, ...]:
    return core + (1,) * (ndim - len(core))


def at_index(status: int, batch: Shape) -> str:
    index = tuple(map(int, np.unravel_index(status, batch)))
    return f" at batch index {index[0] if len(index) == 1 else index}" if batch else ""


def _warn_caller(warning: Warning) -> None:
    """Warn from the line that called into nbops, which is further away behind a bridge or a tape."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    inside = itertools.takewhile(lambda name: name.partition(".")[0] == "nbops", modules)
    warnings.warn(warning, stacklevel=1 + len(list(inside)))
