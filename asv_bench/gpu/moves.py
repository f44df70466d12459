"""repeat, masks, and reductions along axes and by segment."""

import cupy
import torch
from cupyx.scipy import special as theirs

import nbops.numpy as nnp
from asv_bench.gpu import Row
from nbops import indexing, special


def repeat(label, size, most, target=""):
    return Row(
        f"repeat, {label} values, counts 0 to {most}",
        lambda rng: (rng.standard_normal(size), rng.integers(0, most + 1, size)),
        nnp.repeat,
        torch=torch.repeat_interleave,
        moved=lambda x, counts: x.nbytes + counts.nbytes + x.itemsize * int(counts.sum()),
        target=target,
    )


def nanmean(axis):
    def make(rng):
        shape = 20_000, 20_000
        return cupy.where(rng.random(shape, cupy.float32) < 0.1, cupy.nan, rng.random(shape)), axis

    label = f"nanmean, 20000², axis {axis}"
    return Row(label, make, nnp.nanmean, cupy.nanmean, torch.nanmean, lambda x, axis: x.nbytes)


def slicewise(name, shape, dtype=cupy.float64):
    return Row(
        f"{name}, {shape[0]}×{shape[1]}, {dtype.__name__}",
        lambda rng: (rng.standard_normal(shape, dtype), 1),
        getattr(special, name),
        getattr(theirs, name),
        getattr(torch, name),
        lambda x, axis: x.nbytes * (1 if name == "logsumexp" else 2),
        tolerance=1e-6,
    )


def add_at(data, ids, segments):
    out = cupy.zeros((segments, *data.shape[1:]))
    cupy.add.at(out, ids, data)
    return out


def segment_sum(label, shape, segments, order=lambda ids: ids):
    return Row(
        f"segment_sum, {label} into {segments}",
        lambda rng: (rng.standard_normal(shape), order(rng.integers(0, segments, shape[0])), segments),
        indexing.segment_sum,
        add_at,
        lambda data, ids, segments: data.new_zeros((segments, *data.shape[1:])).index_add_(0, ids, data),
        lambda data, ids, segments: data.nbytes + ids.nbytes,
    )


ROWS = [
    repeat("1e8", 10**8, 7, "70% of a copy"),
    repeat("2e6", 2 * 10**6, 500),
    Row(
        "sequence_mask, 1.5e7×64",
        lambda rng: (rng.integers(0, 65, 15 * 10**6), 64),
        indexing.sequence_mask,
        lambda lengths, maxlen: cupy.arange(maxlen) < lengths[:, None],
        lambda lengths, maxlen: torch.arange(maxlen, device="cuda") < lengths[:, None],
        lambda lengths, maxlen: lengths.nbytes + lengths.size * maxlen,
    ),
    segment_sum("3e7", (3 * 10**7,), 1000),
    segment_sum("1e8 sorted", (10**8,), 1000, cupy.sort),
    segment_sum("5e6×64", (5 * 10**6, 64), 50_000),
    nanmean(0),
    nanmean(1),
    slicewise("softmax", (200_000, 1000)),
    slicewise("softmax", (4_000_000, 64), cupy.float32),
    slicewise("log_softmax", (4000, 50_000), cupy.float32),
    slicewise("logsumexp", (200_000, 1000)),
]
