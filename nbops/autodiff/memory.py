"""What keeps a tape's large arrays cheap."""

import numpy as np

from nbops._backend import run_chunks

# Below this size, a copy ends before another thread has started.
_FEWEST_SHARED_BYTES = 1 << 21
_NS_PER_BYTE = 0.1

# A tape frees its arrays all at once. glibc would hand that memory back to the system, and the next gradient
# would spend half its time in page faults. It keeps twice the largest block that it has seen freed, up to
# 32 MB, so this does what any array of that size does. No page is touched.
np.empty(31 << 20, np.uint8)


def copy_of(x: np.ndarray) -> np.ndarray:
    """`x.copy("K")`, on all the threads if it is large."""
    if x.nbytes < _FEWEST_SHARED_BYTES or not x.flags.forc or x.dtype.hasobject:
        return x.copy("K")
    out = np.empty_like(x)
    source, target = x.ravel("K"), out.ravel("K")
    run_chunks(lambda i, j: np.copyto(target[i:j], source[i:j]), x.size, _NS_PER_BYTE * x.itemsize)
    return out
