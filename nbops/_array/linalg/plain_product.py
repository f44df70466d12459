"""The matrix product of plain arrays: our kernel for batches of small matrices, and else NumPy's BLAS."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nbops._array._cpu.matmul import multiply
from nbops._array._cpu.tiny_matmul import LONGEST_UNROLLED_SIDE, unrolled_multiply
from nbops._backend import run_chunks
from nbops._backend.simd.packs import PACK_BYTES
from nbops._core import Shape, batch_shape, members, unrepeated
from nbops._core.op import Example

# NumPy takes about 40 ns for each member, and our call 8 µs in all.
_FEWEST_MEMBERS = 200
# Fewer pay too if they are work for several threads: OpenBLAS's own do little for so small a product.
_FEWEST_LARGE_MEMBERS = 16
_FEWEST_MULTIPLICATIONS = 1 << 23
# On two Zen 4 cores the kernel was twice as fast as OpenBLAS at 180, and level with it at 256.
_LONGEST_SIDE = 224
# A tile of a thin product is mostly padding: up to so many multiplications of packs, it is still faster.
_MOST_PADDED_WORK = 256
# An operand in another layout has to be copied for the kernel; NumPy reads a larger one in place.
_MOST_BYTES_TO_COPY = 1 << 22
# A kernel for one shape is up to twice as fast, but takes a quarter of a second to compile.
_FEWEST_UNROLLED_MEMBERS = 10_000
# OpenBLAS keeps a matrix-vector product of up to this many elements on one thread.
_MOST_SERIAL_ELEMENTS = 96 * 96


def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`np.matmul` of operands that have at least two axes, and whose inner ones agree."""
    if not (a.size and b.size):
        # NumPy would count through the empty members one by one. It still chooses the dtype.
        batch = batch_shape("matmul", (a.shape, b.shape), (2, 2))
        dtype = np.matmul(np.empty((0, 0), a.dtype), np.empty((0, 0), b.dtype)).dtype
        return np.zeros((*batch, a.shape[-2], b.shape[-1]), dtype)
    if (a.ndim == 2 or 0 not in a.strides) and (b.ndim == 2 or 0 not in b.strides):
        return _by_best_method(a, b)
    # NumPy would expand a broadcast view to cast it.
    batch = batch_shape("matmul", (a.shape, b.shape), (2, 2))
    out = _by_best_method(unrepeated(a, a.ndim - 2), unrepeated(b, b.ndim - 2))
    return out if out.shape[:-2] == batch else np.broadcast_to(out, batch + out.shape[-2:]).copy()


def examples(dtype: np.dtype) -> Iterator[Example]:
    """Each tiny shape has a kernel. These are square matrices times their like and times vectors."""
    a = np.ones((_FEWEST_UNROLLED_MEMBERS, 6, 6), dtype)
    return (((a[:, :n, :n], a[:, :n, :k]), {}) for n in range(2, 7) for k in (1, n))


def _by_best_method(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.shape[:-2] == b.shape[:-2] and math.prod(a.shape[:-2]) < _FEWEST_LARGE_MEMBERS:
        return np.matmul(a, b)
    batch = batch_shape("matmul", (a.shape, b.shape), (2, 2))
    count, (m, depth), n = math.prod(batch), a.shape[-2:], b.shape[-1]
    if a.dtype.char not in "fdFD" or b.dtype.char not in "fdFD":
        return np.matmul(a, b)
    is_much = count >= _FEWEST_LARGE_MEMBERS and count * m * depth * n >= _FEWEST_MULTIPLICATIONS
    if (is_much or count >= _FEWEST_MEMBERS) and max(m, depth, n) <= _LONGEST_SIDE:
        dtype = np.result_type(a.dtype, b.dtype)
        lanes = PACK_BYTES // np.finfo(dtype).dtype.itemsize
        work = max(m, 4) * depth * -(-n // lanes)
        if (work <= _MOST_PADDED_WORK or min(m, n) >= 4) and _is_readable(a) and _is_readable(b):
            return _by_kernel(a, b, batch, dtype, lanes, work)
    if 1 in (m, n) and m * depth * n <= _MOST_SERIAL_ELEMENTS and a.shape[:-2] == b.shape[:-2]:
        return _by_blas_in_threads(a, b)
    if n == 1 and m > 1:
        return _by_blas(b.mT, a.mT, batch).mT
    return _by_blas(a, b, batch)


def _is_transposed(x: np.ndarray) -> bool:
    return x.strides[-2] == x.itemsize and x.strides[-1] > x.itemsize and 1 not in x.shape[-2:]


def _is_readable(x: np.ndarray) -> bool:
    return x.nbytes <= _MOST_BYTES_TO_COPY or (x.mT if _is_transposed(x) else x).flags.c_contiguous


def _by_kernel(
    a: np.ndarray, b: np.ndarray, batch: Shape, dtype: np.dtype, lanes: int, work: int
) -> np.ndarray:
    (m, depth), n = a.shape[-2:], b.shape[-1]
    out = np.empty((math.prod(batch), m, n), dtype)
    operands: list[Any] = []
    for x in (a, b):
        transposed = _is_transposed(x)
        operands += [*members(x.mT if transposed else x, 2, batch, dtype), transposed]
    operands.append(out)
    is_tiny = max(m, depth, n) <= LONGEST_UNROLLED_SIDE and len(out) >= _FEWEST_UNROLLED_MEMBERS
    if is_tiny and dtype.kind == "f" and not _is_transposed(b):
        unrolled = unrolled_multiply(m, depth, n, _is_transposed(a))
        run_chunks(unrolled, len(out), 1 + 0.3 * m * depth, *[*operands[:2], *operands[3:5], out])
        return out.reshape(*batch, m, n)

    def loop(start: int, stop: int) -> None:
        multiply(start, stop, np.empty((depth + lanes + 1) * lanes, dtype), *operands)

    run_chunks(loop, len(out), (5 + 0.4 * work) * (4 if dtype.kind == "c" else 1))
    return out.reshape(*batch, m, n)


def _by_blas_in_threads(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    out = np.empty((*a.shape[:-1], b.shape[-1]), np.result_type(a.dtype, b.dtype))

    def loop(start: int, stop: int) -> None:
        # As in our kernels: the caller's errstate does not reach the pool's threads.
        with np.errstate(all="ignore"):
            np.matmul(a[start:stop], b[start:stop], out=out[start:stop])

    run_chunks(loop, len(out), 0.3 * (a.size + b.size) / len(out))
    return out


def _by_blas(a: np.ndarray, b: np.ndarray, batch: Shape) -> np.ndarray:
    """Members that share `b` become the rows of one product, where a view can do that."""
    (m, depth), n = a.shape[-2:], b.shape[-1]
    if b.size == depth * n and a.flags.c_contiguous:
        return np.matmul(a.reshape(-1, depth), b.reshape(depth, n)).reshape(*batch, m, n)
    a, b = (x.reshape((1,) * (len(batch) + 2 - x.ndim) + x.shape) for x in (a, b))
    shared = [axis for axis, extent in enumerate(batch) if b.shape[axis] < extent]
    if m > 1 or not shared:
        return np.matmul(a, b)
    axis, out = max(shared, key=batch.__getitem__), np.empty((*batch, m, n), np.result_type(a.dtype, b.dtype))
    np.matmul(a.swapaxes(axis, -2), b, out=out.swapaxes(axis, -2))
    return out
