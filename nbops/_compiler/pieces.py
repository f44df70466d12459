"""Machine code for a module, and for the pieces that it calls: functions in the SIMD vocabulary.

Numba compiles each piece once, and the disk cache keeps its object code for every later program.
"""

import contextlib
import ctypes
import functools
import hashlib
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core.errors import TypingError

from nbops._backend import simd
from nbops._backend.cache import KernelCache
from nbops._backend.compile import cache_for, sheltered
from nbops._backend.simd.lanes import FEATURES, Lanes

#: Lanes in a vector. Two registers of float64 hide much of the latency, and leave enough of the others.
WIDTH = 2 * simd.REGISTER_BYTES // 8

#: A function takes a frame. A loop that runs on threads also takes the range of its parts.
WHOLE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.py_object)
IN_PARTS = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.py_object, ctypes.c_int64, ctypes.c_int64)
ON_ADDRESSES = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)


class Piece(NamedTuple):
    """`results` is the length of the tuple that it gives, or 0 for one vector; `dtype` is theirs."""

    name: str
    results: int
    dtype: str
    instructions: int
    object_code: bytes


@functools.cache
def _processor() -> tuple[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_name() if numba.config.CPU_NAME is None else numba.config.CPU_NAME, FEATURES


def _machine(level: int = 2) -> Any:
    cpu, features = _processor()
    return llvm.Target.from_default_triple().create_target_machine(cpu, features, opt=level, jit=True)


class _PieceCache(KernelCache):
    """It needs no Numba context, which takes longer to load than a program takes to compile."""

    def _target(self, context: Any) -> Any:
        return _processor()

    def _reduce(self, result: Any) -> Any:
        return tuple(result.piece)

    def _rebuild(self, context: Any, state: Any) -> Any:
        return Piece(*state)


@functools.cache
def piece_of(function: Callable[..., Any], arguments: tuple[int, ...], dtype: np.dtype) -> Piece | None:
    """Each argument is a tuple of so many vectors, or for 0 one. None unless it gives floats."""

    def piece(args: Any) -> Any:
        return function(*args)

    cache, key = cache_for(piece, _PieceCache), (arguments, dtype.char, WIDTH)
    if (found := cache.load_overload(key, SimpleNamespace(refresh=tuple))) is None:
        found = sheltered(_compile, piece, arguments, Lanes(numba.from_dtype(dtype), WIDTH))
        cache.save_overload(key, SimpleNamespace(piece=found, target_context=None))
    return found if found.name else None


def _compile(piece: Callable[..., Any], arguments: tuple[int, ...], lanes: Lanes) -> Piece:
    kinds = numba.types.Tuple([numba.types.UniTuple(lanes, count) if count else lanes for count in arguments])
    dispatcher = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)(piece)
    with contextlib.suppress(TypingError):
        dispatcher.compile((kinds,))
    result = dispatcher.overloads.get((kinds,))
    kind = result and result.signature.return_type
    vector = kind.dtype if type(kind) is numba.types.UniTuple else kind
    if type(vector) is not Lanes or vector.width != WIDTH or not isinstance(vector.dtype, numba.types.Float):
        return Piece("", 0, "", 0, b"")
    module = llvm.parse_assembly(text := dispatcher.inspect_llvm((kinds,)))
    entry, machine = module.get_function(result.fndesc.llvm_func_name), _machine()
    entry.name = name = f"piece.{hashlib.sha256(text.encode()).hexdigest()[:24]}"
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration:
            value.linkage = "external" if value.name == name else "internal"
    _optimise(module, machine, "global_dead_code_eliminate")
    size = sum(1 for f in module.functions for block in f.blocks for _ in block.instructions)
    return Piece(name, getattr(kind, "count", 0), vector.dtype.name, size, machine.emit_object(module))


def _optimise(module: Any, machine: Any, *names: str) -> None:
    passes = llvm.create_new_module_pass_manager()
    for name in names:
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)))


def link(text: str, names: list[str], pieces: Iterable[Piece], level: int) -> tuple[Any, dict[str, int]]:
    """An engine, and the addresses of the named functions, which live as long as it does.

    `level` is LLVM's level of optimisation.
    """
    return sheltered(_link, text, names, pieces, level)


def _link(text: str, names: list[str], pieces: Iterable[Piece], level: int) -> tuple[Any, dict[str, int]]:
    module, machine = llvm.parse_assembly(text), _machine(level)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    if level:
        _optimise(module, machine, "sroa", "instruction_combine", "simplify_cfg")
    engine = llvm.create_mcjit_compiler(module, machine)
    for piece in pieces:
        engine.add_object_file(llvm.ObjectFileRef.from_data(piece.object_code))
    engine.finalize_object()
    return engine, {name: engine.get_function_address(name) for name in names}
