"""A ragged array as text. From a GPU, only the elements that are shown are fetched."""

import math

import numpy as np

from nbops._core import Array, on_host, untraced
from nbops.ragged._ragged import Ragged, assemble, parts

# A repr with more rows and elements than this shows only the ends of each axis.
_MOST_SHOWN = 64


def represent(r: Ragged) -> str:
    flat, partitions = parts(r)
    entries = sum(rows.count for rows in partitions) + math.prod(filter(None, flat.shape))
    edge = _MOST_SHOWN if entries <= _MOST_SHOWN else max(5 - r.ndim, 1)
    place = f", device='cuda:{partitions[0].splits.device}'" if partitions[0].on_gpu else ""
    return f"Ragged({_abridged(assemble(untraced(flat), partitions), edge)}, dtype={r.dtype}{place})"


def _abridged(x: Array, edge: int) -> str:
    count = len(x)
    shown = range(count) if count <= 2 * edge else [*range(edge), None, *range(count - edge, count)]

    def text(i: int) -> str:
        if x.ndim > 1:
            return _abridged(x[i], edge)
        precision = min(np.get_printoptions()["precision"], 6)
        return np.array2string(on_host(x[i : i + 1]), precision=precision)[1:-1]

    return "[" + ", ".join("..." if i is None else text(i) for i in shown) + "]"
