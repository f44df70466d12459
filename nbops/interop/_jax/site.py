"""One program on arrays of fixed shapes, in XLA's executables: what it is compiled to, and when.

It is compiled when it first runs, not when JAX lowers it, since a trace needs true values.
"""

import ctypes
import dataclasses
import functools
import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbops._compiler import program as compiled
from nbops._compiler.function import MOST_VARIANTS_FOR_A_KEY, Dispatcher
from nbops._compiler.trace import Uncompilable
from nbops._core import Spec
from nbops.interop._jax import handler
from nbops.interop._jax.narrowing import results_of
from nbops.interop._jax.tickets import AnyProgram, Keeping, Reusing

# On more elements than this even a quick loop takes about 0.1 ms, beside which Python's 20 µs matter little.
_MOST_NATIVE_ELEMENTS = 2**16
# A longer loop gains more from the threads, which must be woken, than it loses to Python.
_LONGEST_NATIVE_NS = 240_000
# A longer trace, as of a second derivative or at an odd point, takes a second or more to compile.
_MOST_STEPS_AT_ONCE = 200
# For an element of a function. A compiled derivative repeats work; beyond this, a tape's copies cost less.
_DEAREST_REPEATED_NS = 10
# JAX lowers a call again for each function that has it. So many are kept beyond their executables' lives.
_MOST_CACHED = 256


@dataclasses.dataclass
class _Compiler:
    """What a site's trace becomes. Native code has only XLA's thread, so a long loop is run from Python."""

    is_small: bool
    most_fused_ns: float
    has_waited: bool = False

    def __call__(self, steps: Sequence[Any], *variables: Any) -> compiled.Program:
        if len(steps) > _MOST_STEPS_AT_ONCE and not self.has_waited:
            self.has_waited = True  # the dispatcher tries again after some hundreds of runs
            raise Uncompilable("it has not yet run often enough")
        if self.is_small:
            native = compiled.NativeProgram(steps, *variables)
            if all(loop.parts * loop.part_ns < _LONGEST_NATIVE_NS for loop in native.loops):
                return native
        if self.most_fused_ns:
            threaded = compiled.Program(steps, *variables)
            if not threaded.calls and threaded.cost_ns <= self.most_fused_ns:
                return threaded
        raise Uncompilable("its kernels run as they are")


def _most_fused_ns(program: AnyProgram, size: int) -> float:
    """The longest that fused loops on threads may take, and still gain something on the plain call."""
    if program.plan.is_member or isinstance(program, Reusing):
        return math.inf
    if isinstance(program, Keeping):
        return _DEAREST_REPEATED_NS * size
    return math.inf if program.derivatives else 0  # a function has a tuned loop of its own


class Site:
    """The handler calls it when no native variant takes the values, as always if the call needs Python."""

    def __init__(self, program: AnyProgram, operands: tuple[Spec, ...], results: tuple[Spec, ...]) -> None:
        self._program, self._count = program, len(operands)
        self._buffers: list[Any] = [
            (*x, ctypes.c_char * (x.size * x.dtype.itemsize)) for x in operands + results
        ]
        self._run = functools.partial(results_of, program, [y.dtype for y in results])
        size = max(x.size for x in operands + results)
        is_small, most_fused_ns = size <= _MOST_NATIVE_ELEMENTS, _most_fused_ns(program, size)
        self._dispatcher = Dispatcher(self._run, _Compiler(is_small, most_fused_ns))
        self._call = self._dispatcher.call if is_small or most_fused_ns else self._run
        self._natives: list[compiled.NativeProgram] = []
        self._adding = threading.Lock()
        self.key = handler.claim_row(self)

    def __call__(self, addresses: Any) -> None:
        arrays = [
            np.ndarray(shape, dtype, memory.from_address(address))
            for (shape, dtype, memory), address in zip(self._buffers, addresses[: len(self._buffers)])
        ]
        operands = arrays[: self._count]
        has_tape = type(self._program) is Reusing and self._program.has_tape(operands)
        results = (self._run if has_tape else self._call)(*operands)
        for output, result in zip(arrays[self._count :], results, strict=True):
            output[...] = result
        for variants in list(self._dispatcher.variants.values()):
            self._hand_over([variant.program for variant in variants])

    def _hand_over(self, programs: Sequence[compiled.Program]) -> None:
        with self._adding:
            new = [x for x in programs if isinstance(x, compiled.NativeProgram) and x not in self._natives]
            for native in new[: MOST_VARIANTS_FOR_A_KEY - len(self._natives)]:
                handler.set_variant(self.key, len(self._natives), native.entry)
                self._natives.append(native)


site_for = functools.lru_cache(_MOST_CACHED)(Site)
