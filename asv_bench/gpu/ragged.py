import cupy
import numpy as np
import torch

import nbops
from asv_bench.gpu import Row
from nbops import ragged

TARGET = "70% of a copy"


def arguments(values, lengths):
    """Each side has what it needs ready made: we a Ragged, and the peers values, splits and lengths."""
    r = ragged.from_row_lengths(values, lengths)
    return r, values, r.row_splits, lengths


def rows(count, longest, *inner, dtype=cupy.float64):
    def make(rng):
        lengths = rng.integers(0, longest + 1, count)
        return arguments(rng.standard_normal((int(lengths.sum()), *inner), dtype), lengths)

    return make


def one_giant_row(rng):
    lengths = cupy.zeros(10**6, int)
    lengths[300_000] = 3 * 10**8
    return arguments(rng.standard_normal(3 * 10**8), lengths)


def to_dense(label, count, longest, dtype=cupy.float64):
    def by_mask(r, values, splits, lengths):
        out = cupy.zeros((count, longest), dtype)
        out[cupy.arange(longest) < lengths[:, None]] = values
        return out

    def jagged(r, values, splits, lengths):
        return torch.ops.aten._jagged_to_padded_dense_forward(values[:, None], [splits], [longest])[..., 0]

    def moved(r, values, splits, lengths):
        return values.nbytes + splits.nbytes + count * longest * values.itemsize

    return Row(
        label, rows(count, longest, dtype=dtype), lambda r, *_: r.to_dense(), by_mask, jagged, moved, TARGET
    )


def reduction(label, make, name="sum"):
    def segments(r, values, splits, lengths):
        return torch.segment_reduce(values, name, offsets=splits, unsafe=True)

    def moved(r, values, splits, lengths):
        return values.nbytes + splits.nbytes + len(lengths) * values[0].nbytes

    return Row(label, make, lambda r, *_: getattr(np, name)(r, axis=1), None, segments, moved)


def softmax_by_segments(r, values, splits, lengths):
    def spread(x, name):
        reduced = torch.segment_reduce(x, name, offsets=splits, unsafe=True)
        return reduced.repeat_interleave(lengths, output_size=len(x))

    terms = torch.exp(values - spread(values, "max"))
    return terms / spread(terms, "sum")


def dense_with_lengths(rng):
    return rng.standard_normal((10**7, 32)), rng.integers(0, 33, 10**7)


USUAL = rows(10**7, 32)
ROWS = [
    to_dense("ragged to_dense, 1e7 rows of 0 to 32", 10**7, 32),
    to_dense("ragged to_dense, 8e6 rows of 0 to 45", 8 * 10**6, 45),
    to_dense("ragged to_dense, 2e7 rows of 0 to 32, float32", 2 * 10**7, 32, cupy.float32),
    Row(
        "ragged from_dense, 1e7 rows of 0 to 32",
        dense_with_lengths,
        lambda x, lengths: ragged.from_dense(x, lengths).flat_values,
        lambda x, lengths: x[cupy.arange(32) < lengths[:, None]],
        lambda x, lengths: x[torch.arange(32, device=x.device) < lengths[:, None]],
        lambda x, lengths: 2 * (8 * int(lengths.sum()) + lengths.nbytes),
    ),
    reduction("ragged row sums, 1e7 rows of 0 to 32", USUAL),
    reduction("ragged row sums, 1e6 rows of 0 to 32, items of 16", rows(10**6, 32, 16)),
    reduction("ragged row sums, a row of 3e8 among 1e6 empty ones", one_giant_row),
    reduction("ragged row maxima, 1e7 rows of 0 to 32", USUAL, "max"),
    Row(
        "ragged softmax, 1e7 rows of 0 to 32",
        USUAL,
        lambda r, *_: nbops.special.softmax(r, axis=1).flat_values,
        None,
        softmax_by_segments,
        lambda r, values, splits, lengths: 2 * values.nbytes + splits.nbytes,
    ),
]
