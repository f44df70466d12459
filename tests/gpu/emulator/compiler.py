"""From a kernel to NVVM IR, by numba-cuda, and from that IR to an object file for this CPU."""

import functools
import re
from types import SimpleNamespace
from typing import NamedTuple

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba.cuda import cgutils, compiler, dispatcher
from numba.cuda.np import arrayobj

from nbops._backend.simd import memory
from nbops._backend.simd.lanes import is_for_gpu

_CAPABILITY = 8, 0
_LETTERS = {"ptr": "P", "i64": "q", "i32": "i", "i16": "h", "i8": "b", "double": "d", "float": "f"}
_INDEX_CHECK = re.compile(r'^.*@"check_index".*\n', re.MULTILINE)
_FOR_NVVM_ALONE = re.compile(r'^(?:target |@"llvm\.used"|!nvvm).*', re.MULTILINE)
_SHARED_ARRAY = re.compile(r'^(@".*") = addrspace\(3\) global (\[.*\])', re.MULTILINE)
_BARRIER = re.compile(r'^declare .*@"nvvm_(?:bar|shfl).*', re.MULTILINE)
_CHECK_INDEX = """
declare void @out_of_bounds(i64, i64) noreturn cold
define void @check_index(i64 %index, i64 %extent) alwaysinline {
    %is_inside = icmp ult i64 %index, %extent
    br i1 %is_inside, label %inside, label %outside
inside:
    ret void
outside:
    call void @out_of_bounds(i64 %index, i64 %extent)
    unreachable
}
"""


class Compiled(NamedTuple):
    #: The modules from which NVVM makes the PTX.
    nvvm_ir: list[str]
    #: It defines `run_thread` and `poison_shared_memory`.
    object_file: bytes
    has_barriers: bool
    #: The kernel's parameters, in the letters of `struct`.
    layout: str


def install():
    """Have numba-cuda compile with no device, and call `check_index` before each use of an array."""
    dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=_CAPABILITY)
    index_array, address_of = arrayobj.basic_indexing, memory._Access.address
    arrayobj.basic_indexing = lambda *args, boundscheck=None: index_array(*args, boundscheck=True)
    cgutils.do_boundscheck = lambda context, builder, index, extent, axis: _check(builder, index, extent)

    def checked_address(access, mask=None):
        if is_for_gpu(access.builder):
            index = access.context.cast(access.builder, access.index, access.index_kind, numba.intp)
            _check(access.builder, index, access.array.nitems)
        return address_of(access, mask)

    memory._Access.address = checked_address


def _check(builder, index, extent):
    kind = ir.FunctionType(ir.VoidType(), [index.type, extent.type])
    builder.call(cgutils.get_or_insert_function(builder.module, kind, "check_index"), [index, extent])


def compile_kernel(function, types, launch_bounds):
    library, _ = compiler._compile_pyfunc_with_fixup(
        function, types, device=False, abi="numba", cc=_CAPABILITY, launch_bounds=launch_bounds
    )
    modules = list(map(_text, dict.fromkeys(library.modules)))
    ported = list(map(_ported, modules))
    kernel = library.get_function(library._entry_name)
    kinds = ["ptr" if isinstance(x.type, ir.PointerType) else str(x.type) for x in kernel.args]
    entry = _entry_points(kernel.name, kinds, _SHARED_ARRAY.findall("".join(modules)))
    return Compiled(
        [_INDEX_CHECK.sub("", text) for text in modules],
        _object_file(entry, ported),
        any(map(_BARRIER.search, ported)),
        "".join(_LETTERS[kind] for kind in kinds),
    )


# Kernels share their pieces.
_text = functools.cache(str)


@functools.cache
def _ported(text):
    text = _FOR_NVVM_ALONE.sub("", text).replace(" addrspace(3)", "").replace(" addrspace(4)", "")
    text = text.replace(" addrspacecast ", " bitcast ")
    text = re.sub(r'@"llvm\.(nvvm\.[\w.]+)', lambda name: '@"' + name[1].replace(".", "_"), text)
    text = re.sub(r'@"__nv_(?=is|finite)', '@"nv_', text).replace('@"__nv_', '@"')
    # NVVM fuses a product into a sum wherever it can.
    text = re.sub(r" = (fmul|fadd|fsub) ", r" = \1 contract ", text)
    text = re.sub(r'(?m)^declare .*@"nvvm_(?:read|mul).*', r"\g<0> memory(none) nounwind willreturn", text)
    # A barrier is known by its address, so it must be neither copied nor merged with another.
    return _BARRIER.sub(r"\g<0> convergent nomerge", text)


def _entry_points(kernel, kinds, shared_arrays):
    """`run_thread` takes the kernel's parameters in a C struct, as the driver does."""
    parameters = ", ".join(kinds)
    lines = [f'declare void @"{kernel}"({parameters})', "define void @run_thread(ptr %buffer) {"]
    for i, kind in enumerate(kinds):
        lines.append(f"%at{i} = getelementptr {{{parameters}}}, ptr %buffer, i32 0, i32 {i}")
        lines.append(f"%x{i} = load {kind}, ptr %at{i}")
    arguments = ", ".join(f"{kind} %x{i}" for i, kind in enumerate(kinds))
    lines += [f'call void @"{kernel}"({arguments})', "ret void }"]
    lines += [f"{name} = external global {kind}" for name, kind in shared_arrays]
    lines += ["declare ptr @memset(ptr, i32, i64)", "define void @poison_shared_memory() {"]
    for name, kind in shared_arrays:
        size = f"ptrtoint (ptr getelementptr ({kind}, ptr null, i64 1) to i64)"
        lines.append(f"call ptr @memset(ptr {name}, i32 255, i64 {size})")  # a NaN of any width
    return "\n".join([*lines, "ret void }"])


@functools.cache
def _machine():
    return llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=1, reloc="pic"
    )


def _object_file(entry, modules):
    context = llvm.create_context()
    program = llvm.parse_assembly(entry + _CHECK_INDEX, context)
    for text in modules:
        program.link_in(llvm.parse_assembly(text.replace("define linkonce_odr", "define weak_odr"), context))
    program.triple, program.data_layout = _machine().triple, str(_machine().target_data)
    for function in program.functions:
        if not function.is_declaration and function.name not in ("run_thread", "poison_shared_memory"):
            function.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    builder = llvm.create_pass_builder(_machine(), llvm.create_pipeline_tuning_options(speed_level=1))
    passes.run(program, builder)
    builder.getModulePassManager().run(program, builder)
    return _machine().emit_object(program)
