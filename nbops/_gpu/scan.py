"""Running sums of counts that come from a user, and so may be negative or absurd."""

from typing import Any

import numpy as np

from nbops._backend import inline
from nbops._gpu.array import DeviceArray
from nbops._gpu.kernels import kernel
from nbops._gpu.memory import dense, empty, full, on_device
from nbops._gpu.threads import WARP, first_item, item_step, lane, shuffle, warp_running_sum

#: No memory holds this many elements.
TOO_MANY = 2**52
#: A warp scans a tile of counts at once: each lane packs four, WARP apart, into the fields of one word.
FIELDS, _FIELD_BITS = 4, 16
TILE = FIELDS * WARP
# A warp's sum of such counts stays clear of a field's top bit.
_LARGEST_SHORT_COUNT = 1023
# One warp works through all that a tile counts, which for this many takes some 20 µs.
_LARGEST_SHORT_TILE = 8192


def prefix_sums(counts: Any) -> tuple[DeviceArray, int | None]:
    """0 and the running sums of a vector of integers, as int64, and the last of them.

    That is None if a count is negative or the sum reaches `TOO_MANY`. The host waits once.
    """
    sums = full(counts.size + 2, 0, np.int64)
    if counts.size == 0:
        return sums[:-1], 0
    np.cumsum(on_device(counts), dtype=np.int64, out=sums[1:-1])
    _check_ascent.over(counts.size, sums)
    total, is_bad = sums[-2:].to_host().tolist()
    return sums[:-1], None if is_bad else total


@kernel()
def _check_ascent(sums: Any) -> None:
    """A sum that has wrapped around cannot both ascend and stay in range. The last entry is the verdict."""
    for i in range(first_item(), sums.size - 2, item_step()):
        if not sums[i] <= sums[i + 1] < TOO_MANY:
            sums[-1] = 1


def scan_short_counts(counts: Any) -> tuple[DeviceArray, DeviceArray, int] | None:
    """As `prefix_sums` with a quarter of its memory traffic, or None unless all counts are valid and small.

    It gives the running sums within each tile, to be read by `field`; the sum before each tile and after
    the last; and the total.
    """
    counts = dense(counts, np.int32 if counts.dtype == np.int32 else np.int64)
    tiles = -(-counts.size // TILE)
    ends, sizes = empty(tiles * WARP, np.int64), full(tiles + 2, 0, np.int64)
    _scan_tiles.over(ends.size, counts, ends, sizes)
    starts = sizes.cumsum()
    total, total_and_verdict = starts[-2:].to_host().tolist()
    return (ends, starts, total) if total == total_and_verdict else None


@inline
def field(packed: int, k: int) -> int:
    return (packed >> (_FIELD_BITS * k)) & (2**_FIELD_BITS - 1)


@kernel()
def _scan_tiles(counts: Any, ends: Any, sizes: Any) -> None:
    i = first_item()
    while i < ends.size:
        tile, packed, large = i >> 5, np.int64(0), np.int64(0)
        for k in range(FIELDS):
            at = tile * TILE + k * WARP + lane()
            count = np.int64(counts[np.uint64(at)] if at < counts.size else 0)
            large |= count & ~_LARGEST_SHORT_COUNT
            packed |= (count & _LARGEST_SHORT_COUNT) << (_FIELD_BITS * k)
        packed = warp_running_sum(packed)
        sums = shuffle(packed, WARP - 1)
        ends[np.uint64(i)] = (
            packed + (sums << _FIELD_BITS) + (sums << 2 * _FIELD_BITS) + (sums << 3 * _FIELD_BITS)
        )
        size = field(sums, 0) + field(sums, 1) + field(sums, 2) + field(sums, 3)
        if lane() == 0:
            sizes[np.uint64(tile + 1)] = size
        if size > _LARGEST_SHORT_TILE or large:
            sizes[-1] = 1
        i += item_step()
