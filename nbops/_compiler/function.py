"""`jit`: which program a call runs, when another is compiled, and when the function runs as it is."""

import contextvars
import dataclasses
import itertools
import operator
import os
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from nbops._compiler.arguments import contents, is_immutable, is_run_time_value, key_of, map_leaves
from nbops._compiler.staged import Staged
from nbops._compiler.trace import CHANGED_SURROUNDINGS, DRAWS, Guard, Trace, Uncompilable, Variable
from nbops._core import is_staged, on_first_use
from nbops._core.bridge import is_compiling
from nbops._core.dispatch import TRACING
from nbops.autodiff.draws import Draws
from nbops.autodiff.tape import is_in_grad_or_vmap
from nbops.autodiff.transformed import Transformed

#: For one function, and for one key of its arguments.
MOST_TRACES, MOST_VARIANTS_FOR_A_KEY = 32, 8
# After so many traces that came to nothing, the next waits for so many misses, and each further one for four
# times as many. That keeps the time for compiling a small share of the whole.
_MOST_WASTED, _PATIENCE = 3, 256
# A line search visits an odd point once or twice, which is not worth a further variant.
_FEWEST_MISSES = 4
# A variant for odd points may pass at any, so now and then the quicker ones go first.
_CALLS_BETWEEN_RETRIES = 16
# After a run of misses, up to so many calls go straight to the function.
_LONGEST_PAUSE = 64

# NumPy keeps `seterr`'s settings in this context variable, which is twenty times as quick to read.
(_context := contextvars.Context()).run(np.seterr, all="raise")
(_ERROR_STATE,) = _context
_tracing = TRACING.get
_program = on_first_use("nbops._compiler.program:Program")
native_program = on_first_use("nbops._compiler.program:NativeProgram")
_compiled = on_first_use("nbops._compiler.compiled:Compiled")
_describe = on_first_use("nbops._compiler.explain:describe")


class Variant:
    """A program, and how its flat results become the function's."""

    def __init__(
        self,
        f: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        program: Callable[..., Any] = _program,
    ) -> None:
        trace, arguments = Trace(), []

        def staged(x: Any) -> Any:
            if not is_run_time_value(x):
                return x
            value = np.asarray(x).view() if isinstance(x, np.ndarray) else x
            if type(value) is np.ndarray and not value.dtype.isnative:
                value = value.astype(value.dtype.newbyteorder("="))
            arguments.append(Variable.like(value))
            return Staged(trace, value, arguments[-1], is_writable=False)

        draws, token = Draws(f).start(), TRACING.set(trace)
        try:
            args, kwargs = map_leaves(staged, (args, kwargs))
            before = contents((*args, *kwargs.values()))[1:]
            with np.errstate(all="ignore"):
                out = f(*args, **kwargs)
        finally:
            trace.has_ended = True
            TRACING.reset(token)
            if draws.have_happened():
                trace.failure = trace.failure or DRAWS
        if trace.failure:
            raise Uncompilable(trace.failure)
        if list(map(id, before)) != list(map(id, contents((*args, *kwargs.values()))[1:])):
            raise Uncompilable("it changes a list or a dict among its arguments; return a new one")
        results: list[Variable] = []

        def noted(y: Any) -> Any:
            if is_staged(y) and y.owner is trace:
                results.append(y.variable)
            elif type(y) is np.ndarray:
                results.append(trace.constant(y))
            elif is_immutable(y):
                return y
            else:
                raise Uncompilable(f"a result holds a {type(y).__name__}; return arrays")
            return np.broadcast_to(np.zeros((), y.dtype), y.shape)

        #: The result, with an empty shell for each array that the program gives.
        self.outline = map_leaves(noted, out)
        self.rebuild = _builder(self.outline)
        self.guards = [step for step in trace.steps if isinstance(step, Guard)]
        self.program = program(trace.steps, arguments, results)
        self.is_used = False


def _builder(like: Any) -> Callable[[list[Any]], Any]:
    """The function that puts results where `like` has arrays."""
    if type(like) is np.ndarray:
        return operator.itemgetter(0)
    if type(like) is tuple and all(type(y) is np.ndarray for y in like):
        return tuple

    def build(results: list[Any]) -> Any:
        supply = iter(results)
        return map_leaves(lambda y: next(supply) if type(y) is np.ndarray else y, like)

    return build


class Dispatcher:
    """Its counts are only a guide to speed, so threads may race on them."""

    def __init__(self, f: Callable[..., Any], program: Callable[..., Any] = _program) -> None:
        self.f, self._program = f, program
        #: Names it in other processes.
        self.token = os.urandom(16)
        #: By key, with the last one that was used first.
        self.variants: dict[Hashable, list[Variant]] = {}
        #: By key, why the last trace gave no variant.
        self.failures: dict[Hashable, str] = {}
        self.last_failure = "another thread is compiling it"
        self._calls = itertools.count()
        self._compiling = threading.Lock()
        self._traces = self._failed_traces = self._misses = self._misses_in_a_row = self._pause = 0

    def call(self, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or is_in_grad_or_vmap() or _tracing():
            return self.f(*args, **kwargs)
        if _ERROR_STATE.get(None) is not None and "raise" in np.geterr().values():
            return self.f(*args, **kwargs)
        arrays: list[np.ndarray] = []
        try:
            key = key_of(args, kwargs, arrays)
        except Uncompilable:
            key = None
        if key is None or self._pause > 0:
            self._pause, self._misses = max(self._pause - 1, 0), self._misses + 1
            return self.f(*args, **kwargs)
        variants = self.variants.get(key, [])
        if len(variants) > 1 and not next(self._calls) % _CALLS_BETWEEN_RETRIES:
            variants = sorted(variants, key=lambda x: x.program.cost_ns)
        for variant in variants:
            if (results := variant.program.run(arrays)) is not None:
                variant.is_used, self._misses_in_a_row = True, 0
                if len(variants) > 1:
                    self.variants[key] = [variant, *(other for other in variants if other is not variant)]
                return variant.rebuild(results)
        self._misses += 1
        is_due = self._misses >= _FEWEST_MISSES or not variants
        if is_due and self.why_no_trace(key) is None and (new := self.trace(key, args, kwargs)):
            if (results := new.program.run(arrays)) is not None:
                return new.rebuild(results)
        elif variants and is_due:
            self._misses_in_a_row += 1
            self._pause = min(self._misses_in_a_row**2 // 4, _LONGEST_PAUSE)
        return self.f(*args, **kwargs)

    def why_no_trace(self, key: Hashable) -> str | None:
        if self._traces >= MOST_TRACES:
            return f"it was traced {MOST_TRACES} times; keep shapes and other settings fixed, as by padding"
        if len(self.variants.get(key, ())) >= MOST_VARIANTS_FOR_A_KEY:
            return f"it has {MOST_VARIANTS_FOR_A_KEY} variants for these shapes, and the guards of all failed"
        unused = sum(not variant.is_used for variants in list(self.variants.values()) for variant in variants)
        wasted = unused + self._failed_traces
        if self._misses >= _PATIENCE * 4 ** max(wasted - _MOST_WASTED, 0) or (
            wasted < _MOST_WASTED and key not in self.failures
        ):
            return None
        return self.failures.get(
            key, f"{wasted} of its traces were never used again; keep shapes and branches fixed"
        )

    def trace(self, key: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Variant | None:
        """One thread compiles, while the others run the function."""
        if not self._compiling.acquire(blocking=False):
            return None
        try:
            variant = Variant(self.f, args, kwargs, self._program)
        except Uncompilable as error:
            self._fail(key, str(error), is_lasting=not str(error).startswith((CHANGED_SURROUNDINGS, DRAWS)))
            return None
        except Exception as error:  # if it is the function's own, the plain call that follows raises it too
            self._fail(key, f"tracing it raised {type(error).__name__}: {error}", is_lasting=False)
            return None
        finally:
            self._traces, self._misses = self._traces + 1, 0
            self._compiling.release()
        self.variants[key] = [variant, *self.variants.get(key, ())]
        self.failures.pop(key, None)
        return variant

    def _fail(self, key: Hashable, reason: str, is_lasting: bool = True) -> None:
        self._failed_traces += 1
        if is_lasting or self._failed_traces >= _MOST_WASTED:
            self.failures[key] = reason
        self.last_failure = reason


class Jitted(Transformed):
    __slots__ = ("_dispatcher", "_of_instances")

    def __init__(self, f: Callable[..., Any]) -> None:
        self._dispatcher = Dispatcher(f)
        self._of_instances: dict[int, Dispatcher] = {}
        super().__init__(self._dispatcher.call, jit, f)

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """What a call with these arguments does: its loops, calls and guards, or why it is not compiled."""
        return _describe(self._dispatcher, args, kwargs)

    def compile(self, *example: Any) -> Any:
        """A function for the example's shapes and dtypes, which Python and `@njit` code can both call.

        From `@njit` it runs no Python while its guards hold, unless `explain()` of the result says so.
        An argument of another shape raises `ValueError`.
        """
        return _compiled(self, self._dispatcher, example)

    def __set_name__(self, owner: type, name: str) -> None:
        self.__name__ = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """A method captures its instance, and each instance has variants of its own."""
        if instance is None or not hasattr(instance, "__weakref__"):
            return super().__get__(instance, owner)
        if id(instance) not in self._of_instances:
            f, reference = self.__wrapped__, weakref.ref(instance)
            self._of_instances[id(instance)] = Dispatcher(
                lambda *args, **kwargs: f(reference(), *args, **kwargs)
            )
            weakref.finalize(instance, self._of_instances.pop, id(instance), None)
        return _Method(self._of_instances[id(instance)], instance, self.__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class _Method:
    _dispatcher: Dispatcher
    __self__: object
    __name__: str

    explain, compile = Jitted.explain, Jitted.compile

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._dispatcher.call(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.__self__, self.__name__)


def token_of(f: object) -> bytes | None:
    """None unless `f` is jitted."""
    return f._dispatcher.token if isinstance(f, Jitted | _Method) else None


def jit(f: Callable[..., Any]) -> Jitted:
    """Compile `f` into fused SIMD loops, with the same results, to rounding, and the same exceptions.

    The first call for each set of shapes and dtypes traces `f` and compiles what it did. Python's `if` and
    `while` need no rewriting. What cannot be compiled runs as it does without `jit`; the result's
    `explain(*args)` says what happened. Its `compile(*example)` gives a function that `@njit` code can call.

    Parameters
    ----------
    f
        A pure function: what it captures is read when it is traced, so data that changes must be an
        argument. Arrays and floats among its arguments are run-time values, also in tuples, lists, dicts and
        `Ragged` arrays. Any other argument selects a variant.

    Returns
    -------
    callable
        With the arguments of `f`.

    Raises
    ------
    TypeError
        If `f` is not callable.

    Examples
    --------
    >>> y = np.array([1.0, 2.0, 6.0])
    >>> loss = nbops.jit(nbops.value_and_grad(lambda centre: np.sum((y - centre) ** 2)))
    >>> loss(2.0)
    (np.float64(17.0), np.float64(-6.0))
    """
    if not callable(f):
        raise TypeError(f"jit takes a function, not a {type(f).__name__}")
    return Jitted(f)
