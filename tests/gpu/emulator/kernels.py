"""Stand-ins for numba-cuda's `jit`, and for the driver that loads and launches a kernel."""

import ctypes
import functools
import hashlib
import itertools
import json
import re
import struct
import subprocess
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import llvmlite.binding as llvm
import numba
import numba_cuda
import numpy as np

from nbops._backend.cache import KernelCache
from nbops._backend.compile import cache_for
from tests.gpu.devices import LAUNCHES
from tests.gpu.emulator import compiler
from tests.gpu.emulator.vendor import at

# So few that threads go round their grid-stride loops, and no power of two.
_FEW_BLOCKS = 3
# What these write for a bad input depends on which thread meets it. The call then raises, whichever did.
_HARMLESS_RACES = {"_cast", "_invert"}
# A shadow stack would not follow the fibers.
_C_OPTIONS = "-O2 -shared -fPIC -Wl,-Bsymbolic -fcf-protection=none"
_library_numbers = itertools.count()
# The fibers and a kernel's shared memory are global variables.
_one_at_a_time = threading.Lock()


class KernelFault(AssertionError):
    """A kernel did what on a GPU is undefined."""


@functools.cache
def _runtime():
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("threads.c"), Path(folder, "threads.so")
        subprocess.run(["gcc", *_C_OPTIONS.split(), source, "-o", library], check=True)
        launch = ctypes.CDLL(library, ctypes.RTLD_GLOBAL).launch
    pointer, flag, count = ctypes.c_void_p, ctypes.c_bool, ctypes.c_int
    launch.argtypes, launch.restype = [pointer, pointer, flag, pointer, count, count, flag], ctypes.c_char_p
    return SimpleNamespace(launch=launch, linker=llvm.create_lljit_compiler())


class _Cache(KernelCache):
    """It also serves as Numba's context, of which a cache asks nothing else."""

    _compiler = hashlib.sha256(Path(compiler.__file__).read_bytes()).hexdigest()

    def get(self, key, compile_now):
        if (compiled := self.load_overload(key, self)) is None:
            compiled = compile_now()
            self.save_overload(key, SimpleNamespace(compiled=compiled, target_context=self))
        return compiled

    def refresh(self):
        pass

    def _target(self, context):
        return self._compiler, numba_cuda.__version__, llvm.get_host_cpu_name()

    def _reduce(self, result):
        return result.compiled

    def _rebuild(self, context, state):
        return state


class Dispatcher:
    """What `toolkit.jit` gives. Its method `load` is `toolkit.load`."""

    def __init__(self, function, threads, resident):
        self.function, self.launch_bounds = function, (threads, resident)
        self.cache = cache_for(function, _Cache)

    def load(self, args):
        recipe = tuple(map(numba.typeof, args)), self.launch_bounds
        compiled = self.cache.get(recipe, lambda: compiler.compile_kernel(self.function, *recipe))
        if LAUNCHES and self.function.__module__.startswith("nbops."):
            _note(self.function, recipe[0], compiled)
        return _Function(self.function.__name__, compiled)


def _note(function, types, compiled):
    """The IR has a file of its own, which only the test that assembles it reads."""
    label = f"{function.__module__}.{function.__qualname__}{types}"
    path = Path(LAUNCHES, hashlib.sha256(label.encode()).hexdigest())
    path.write_text(json.dumps(compiled.nvvm_ir))
    note = {"name": f"{function.__module__}.{function.__name__}", "types": str(types), "ir": str(path)}
    path.with_suffix(".json").write_text(json.dumps(note))


class _Function:
    """A loaded kernel, which is its own handle."""

    def __init__(self, name, compiled):
        self.ptr, self.name = self, name
        self.has_barriers, self.layout = compiled.has_barriers, compiled.layout
        library = llvm.JITLibraryBuilder().add_object_img(compiled.object_file).add_current_process()
        library.export_symbol("run_thread").export_symbol("poison_shared_memory")
        with _one_at_a_time:
            self.library = library.link(_runtime().linker, str(next(_library_numbers)))

    def arrays(self, parameters):
        """An array's parameters begin with two unused pointers, its size, its item size and its address."""
        values = struct.unpack(self.layout, parameters)
        found = (values[slice(*match.span())] for match in re.finditer("PPqqP", self.layout))
        return [at(address, np.uint8, size * itemsize) for _, _, size, itemsize, address in found if size]

    def run(self, parameters, blocks, threads, is_reversed):
        code = self.library["run_thread"], self.library["poison_shared_memory"], self.has_barriers
        if fault := _runtime().launch(*code, parameters, blocks, threads, is_reversed):
            raise KernelFault(f"{self.name}: {fault.decode()}")


def launch_kernel(function, blocks, _y, _z, threads, _ty, _tz, shared_bytes, stream, pointers, extra):
    """The driver's launch. It runs the kernel twice, and wants the same bits from both runs.

    The second has few blocks, and takes blocks and threads in reverse order. That is how a race shows.
    """
    _, buffer, _, size, _ = at(extra, np.uintp, 5).tolist()
    parameters = ctypes.string_at(buffer, ctypes.c_size_t.from_address(size).value)
    arrays = function.arrays(parameters)
    with _one_at_a_time:
        before = [x.copy() for x in arrays]
        function.run(parameters, blocks, threads, False)
        after = [x.copy() for x in arrays]
        for x, contents in zip(arrays, before):
            x[:] = contents
        function.run(parameters, min(blocks, _FEW_BLOCKS), threads, True)
    if function.name not in _HARMLESS_RACES and not all(map(np.array_equal, arrays, after)):
        raise KernelFault(f"{function.name}: the result depends on the order of threads, or on the grid")
