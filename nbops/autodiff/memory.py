"""What keeps a tape's large arrays cheap."""

import numpy as np

from nbops._array.raw import WORDS
from nbops._backend import run_chunks

# Below this size, a copy ends before another thread has started.
_FEWEST_SHARED_BYTES = 1 << 21
_NS_PER_BYTE = 0.1
#: A larger array always gets new pages from the system.
RECYCLED_BYTES = 31 << 20

# A tape frees its arrays all at once. glibc would hand that memory back to the system, and the next gradient
# would spend half its time in page faults. It keeps twice the largest block that it has seen freed, up to
# 32 MB, so this does what any array of that size does. No page is touched.
np.empty(RECYCLED_BYTES, np.uint8)


def copy_of(x: np.ndarray) -> np.ndarray:
    """`x.copy("K")`, on all the threads if it is large."""
    if x.nbytes < _FEWEST_SHARED_BYTES or not x.flags.forc or x.dtype.hasobject:
        return x.copy("K")
    out = np.empty_like(x)
    source, target = x.ravel("K"), out.ravel("K")
    run_chunks(lambda i, j: np.copyto(target[i:j], source[i:j]), x.size, _NS_PER_BYTE * x.itemsize)
    return out


def have_same_bits(x: np.ndarray, y: np.ndarray) -> bool:
    """Unlike `==`, this takes a NaN to equal itself. The two have one shape and dtype."""
    if x.dtype.kind == "c":
        return have_same_bits(x.real, y.real) and have_same_bits(x.imag, y.imag)
    if x.dtype.char in "efd":
        x, y = x.view(WORDS[x.itemsize]), y.view(WORDS[x.itemsize])
    if x.nbytes < _FEWEST_SHARED_BYTES:
        return np.array_equal(x, y)
    x, y = (x.T, y.T) if x.flags.f_contiguous else (x, y)
    return all(
        run_chunks(lambda i, j: np.array_equal(x[i:j], y[i:j]), len(x), _NS_PER_BYTE * x.nbytes / len(x))
    )
