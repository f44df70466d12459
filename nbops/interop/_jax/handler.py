"""The function that XLA calls through its FFI, and the table in which it finds a call's machine code.

It tries each compiled variant of the call in turn. Only if none takes these values does it call Python.
"""

import ctypes
import secrets
import string
import threading
import weakref
from typing import Any, Protocol

import jax
import numpy as np

from nbops._compiler.function import MOST_VARIANTS_FOR_A_KEY
from nbops._compiler.pieces import link
from nbops.interop._jax import float_mode

TARGET = "nbops"
#: What the handler takes from jaxlib's `xla/ffi/api/c_api.h`, as C expressions. A test holds them to it.
ABI = {
    "major_version": ("XLA_FFI_API_MAJOR", 0),
    "is_metadata": ("XLA_FFI_Extension_Metadata", 1),
    "internal_error": ("XLA_FFI_Error_Code_INTERNAL", 13),
    "frame_extension": ("offsetof(XLA_FFI_CallFrame, extension_start)", 8),
    "frame_api": ("offsetof(XLA_FFI_CallFrame, api)", 16),
    "frame_operand_count": ("offsetof(XLA_FFI_CallFrame, args.size)", 56),
    "frame_operands": ("offsetof(XLA_FFI_CallFrame, args.args)", 72),
    "frame_result_count": ("offsetof(XLA_FFI_CallFrame, rets.size)", 96),
    "frame_results": ("offsetof(XLA_FFI_CallFrame, rets.rets)", 112),
    "frame_attributes": ("offsetof(XLA_FFI_CallFrame, attrs.attrs)", 160),
    "scalar_value": ("offsetof(XLA_FFI_Scalar, value)", 8),
    "buffer_data": ("offsetof(XLA_FFI_Buffer, data)", 24),
    "extension_type": ("offsetof(XLA_FFI_Metadata_Extension, extension_base.type)", 8),
    "extension_metadata": ("offsetof(XLA_FFI_Metadata_Extension, metadata)", 24),
    "metadata_version": ("offsetof(XLA_FFI_Metadata, api_version)", 8),
    "metadata_traits": ("offsetof(XLA_FFI_Metadata, traits)", 32),
    "version_size": ("XLA_FFI_Api_Version_STRUCT_SIZE", 24),
    "api_minor_version": ("offsetof(XLA_FFI_Api, api_version.minor_version)", 36),
    "api_create_error": ("offsetof(XLA_FFI_Api, XLA_FFI_Error_Create)", 48),
    "version_major": ("offsetof(XLA_FFI_Api_Version, major_version)", 16),
    "error_message": ("offsetof(XLA_FFI_Error_Create_Args, message)", 16),
    "error_size": ("XLA_FFI_Error_Create_Args_STRUCT_SIZE", 28),
}

# A row has a site's key, the addresses of its variants, and a 0. Pages that hold no row take no memory.
_ROWS, _ROW_WORDS = 2**16, MOST_VARIANTS_FOR_A_KEY + 2
_TABLE = np.zeros((_ROWS, _ROW_WORDS), np.uint64)
_MESSAGE_BYTES = 4096
# Ctrl-C may strike before any `try`, and ctypes swallows it. So a call has failed until Python says not.
_UNANSWERED = "KeyboardInterrupt"

_IR = string.Template("""
%Version = type {i64, ptr, i32, i32}  ; XLA_FFI_Api_Version: size, extension, major, minor
%Error = type {i64, ptr, ptr, i32}    ; XLA_FFI_Error_Create_Args: size, extension, message, code

define private ptr @field(ptr %record, i64 %offset) {
  %at = getelementptr i8, ptr %record, i64 %offset
  %value = load ptr, ptr %at
  ret ptr %value
}

; Of each of a frame's operands or results, the address of its data.
define private void @gather(ptr %buffers, i64 %count, ptr %addresses) {
start:
  br label %test
test:
  %i = phi i64 [0, %start], [%next, %copy]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %copy, label %done
copy:
  %offset = mul i64 %i, 8
  %buffer = call ptr @field(ptr %buffers, i64 %offset)
  %data = call ptr @field(ptr %buffer, i64 $buffer_data)
  %at = getelementptr ptr, ptr %addresses, i64 %i
  store ptr %data, ptr %at
  %next = add i64 %i, 1
  br label %test
done:
  ret void
}

; Whether some variant's guards all held. The row may be another site's, if this one's was never made here.
define private i1 @run_variants(i64 %key, ptr %addresses) {
start:
  %index = urem i64 %key, $rows
  %row = getelementptr [$row_words x i64], ptr inttoptr (i64 $table to ptr), i64 %index
  %owner = load atomic i64, ptr %row acquire, align 8
  %is_ours = icmp eq i64 %owner, %key
  br i1 %is_ours, label %find, label %missed
find:
  %last = phi ptr [%row, %start], [%at, %run]
  %at = getelementptr ptr, ptr %last, i64 1
  %variant = load atomic ptr, ptr %at acquire, align 8
  %is_end = icmp eq ptr %variant, null
  br i1 %is_end, label %missed, label %run
run:
  %status = call i32 %variant(ptr %addresses)
  %held = icmp eq i32 %status, 0
  br i1 %held, label %done, label %find
done:
  ret i1 true
missed:
  ret i1 false
}

; XLA asks this when the handler is registered, with a frame that has no buffers. A minor version only adds
; fields, so the answer is XLA's own. It refuses another major version.
define private ptr @answer_metadata(ptr %api, ptr %extension) {
  %metadata = call ptr @field(ptr %extension, i64 $extension_metadata)
  %minor.at = getelementptr i8, ptr %api, i64 $api_minor_version
  %minor = load i32, ptr %minor.at
  %version = insertvalue %Version {i64 $version_size, ptr null, i32 $major_version, i32 0}, i32 %minor, 3
  %version.at = getelementptr i8, ptr %metadata, i64 $metadata_version
  store %Version %version, ptr %version.at
  %traits.at = getelementptr i8, ptr %metadata, i64 $metadata_traits
  store i32 0, ptr %traits.at
  ret ptr null
}

define private ptr @run_in_python(ptr %api, i64 %key, ptr %addresses) {
  %message = alloca [$message_bytes x i8]
  %details = alloca %Error
  store $unanswered, ptr %message
  call void inttoptr (i64 $python to ptr)(i64 %key, ptr %addresses, ptr %message)
  %first = load i8, ptr %message
  %is_empty = icmp eq i8 %first, 0
  br i1 %is_empty, label %done, label %failed
done:
  ret ptr null
failed:
  %filled = insertvalue %Error {i64 $error_size, ptr null, ptr null, i32 $internal_error}, ptr %message, 2
  store %Error %filled, ptr %details
  %create = call ptr @field(ptr %api, i64 $api_create_error)
  %error = call ptr %create(ptr %details)
  ret ptr %error
}

define ptr @handler(ptr %frame) {
start:
  %their_mode = alloca [$environment_words x i64]
  %api = call ptr @field(ptr %frame, i64 $frame_api)
  %extension = call ptr @field(ptr %frame, i64 $frame_extension)
  %is_plain = icmp eq ptr %extension, null
  br i1 %is_plain, label %execute, label %extended
extended:
  %type.at = getelementptr i8, ptr %extension, i64 $extension_type
  %type = load i32, ptr %type.at
  %is_query = icmp eq i32 %type, $is_metadata
  br i1 %is_query, label %query, label %execute
query:
  %answer = call ptr @answer_metadata(ptr %api, ptr %extension)
  ret ptr %answer
execute:
  %attributes = call ptr @field(ptr %frame, i64 $frame_attributes)
  %attribute = load ptr, ptr %attributes
  %key.at = call ptr @field(ptr %attribute, i64 $scalar_value)
  %key = load i64, ptr %key.at
  %operands = call ptr @field(ptr %frame, i64 $frame_operands)
  %results = call ptr @field(ptr %frame, i64 $frame_results)
  %m.at = getelementptr i8, ptr %frame, i64 $frame_operand_count
  %n.at = getelementptr i8, ptr %frame, i64 $frame_result_count
  %m = load i64, ptr %m.at
  %n = load i64, ptr %n.at
  %count = add i64 %m, %n
  %addresses = alloca ptr, i64 %count
  %of_results = getelementptr ptr, ptr %addresses, i64 %m
  call void @gather(ptr %operands, i64 %m, ptr %addresses)
  call void @gather(ptr %results, i64 %n, ptr %of_results)
  call i32 inttoptr (i64 $fegetenv to ptr)(ptr %their_mode)
  call i32 inttoptr (i64 $fesetenv to ptr)(ptr inttoptr (i64 $usual_mode to ptr))
  %ran = call i1 @run_variants(i64 %key, ptr %addresses)
  br i1 %ran, label %done, label %python
python:
  %raised = call ptr @run_in_python(ptr %api, i64 %key, ptr %addresses)
  br label %done
done:
  %error = phi ptr [null, %execute], [%raised, %python]
  call i32 inttoptr (i64 $fesetenv to ptr)(ptr %their_mode)
  ret ptr %error
}
""")


class Site(Protocol):
    def __call__(self, addresses: Any) -> None:
        """Make the call in Python. `addresses` points to those of its operands and then its results."""


_SITES: weakref.WeakValueDictionary[int, Site] = weakref.WeakValueDictionary()
_CLAIMING = threading.Lock()


def claim_row(site: Site) -> int:
    """The key by which the handler finds a site while that lives.

    The key is in XLA's program, which can be sent to another process. There an address would crash it.
    """
    first = 1 + secrets.randbits(62)
    with _CLAIMING:
        for key in range(first, first + _ROWS):
            if not (row := _TABLE[key % _ROWS]).any():
                _SITES[key], row[0] = site, key
                weakref.finalize(site, row.fill, 0).atexit = False
                return key
    raise MemoryError(f"{_ROWS} different calls of nbops are compiled; drop some with jax.clear_caches()")


def set_variant(key: int, index: int, address: int) -> None:
    """`address` is that of a `NativeProgram`'s entry, which must live as long as the site."""
    _TABLE[key % _ROWS, 1 : _ROW_WORDS - 1][index] = address


@ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.POINTER(ctypes.c_size_t), ctypes.POINTER(ctypes.c_char))
def _run_in_python(key: int, addresses: Any, message: Any) -> None:
    try:
        if (site := _SITES.get(key)) is None:
            raise LookupError("this executable calls nbops, and was compiled in another process")
        site(addresses)
        message[0] = 0
    except BaseException as error:
        text = f"{type(error).__name__}: {error}".encode("ascii", "backslashreplace")
        ctypes.memmove(message, text[: _MESSAGE_BYTES - 1] + b"\0", min(len(text) + 1, _MESSAGE_BYTES))


def _address(function: Any) -> Any:
    return ctypes.cast(function, ctypes.c_void_p).value


_ENGINE, _FUNCTIONS = link(
    _IR.substitute(
        {name: value for name, (_, value) in ABI.items()},
        rows=_ROWS,
        row_words=_ROW_WORDS,
        table=_TABLE.ctypes.data,
        python=_address(_run_in_python),
        message_bytes=_MESSAGE_BYTES,
        unanswered=f'[{len(_UNANSWERED) + 1} x i8] c"{_UNANSWERED}\\00"',
        environment_words=len(float_mode.USUAL),
        usual_mode=ctypes.addressof(float_mode.USUAL),
        fegetenv=_address(float_mode.C_LIBRARY.fegetenv),
        fesetenv=_address(float_mode.C_LIBRARY.fesetenv),
    ),
    ["handler"],
    (),
    level=2,
)
jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(ctypes.c_void_p(_FUNCTIONS["handler"])), platform="cpu")
