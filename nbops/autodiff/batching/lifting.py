"""A function that works elementwise already, run once on the whole batch.

Its checks, masks and loops then see ordinary arrays, even under `vmap(grad(...))`. There the tape records
two more ops, which expose the batch's axis and hide it again. Each is the other's adjoint.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbops._core import Array, Op, is_mapped, shape_of
from nbops._core.dispatch import MAPPING
from nbops.autodiff.batching.batch import Batch, padded
from nbops.autodiff.batching.rules import batches
from nbops.autodiff.box import level_of, raw

is_in_batch = MAPPING.get


def across_members(function: Callable[..., Array], *operands: Any) -> Array:
    """`function(*operands)`, which broadcasts them and treats each element on its own."""
    top = max(map(raw, operands), key=level_of)
    if not is_mapped(top):
        return function(*operands)
    batch, ndim = top.batch, max(len(shape_of(x)) for x in operands)
    batch.check_open()
    # What an inner tape traces is exposed even if the members share it, since each has its own gradient.
    arrays = [
        padded(_exposed(x, of=batch), 1, ndim + 1) if level_of(x) >= batch.level else x for x in operands
    ]
    shape = np.broadcast_shapes(*map(shape_of, arrays))
    try:
        with batch.suspended():
            result = across_members(function, *arrays)
    except Exception:
        batch.diverge(batch.halves())
    return _hidden(result if shape_of(result) == shape else np.broadcast_to(result, shape).copy(), of=batch)


class _Crossing(Op):
    """Only the tapes and batches inside the one that it crosses see this op."""

    def __call__(self, x: Any, *, of: Batch) -> Any:
        return Op.__call__(self, x, of=of) if level_of(x) > of.level else self.cpu(x, of)


_exposed: Op = _Crossing(
    "exposed", lambda x, of: of.whole(x), lambda g, *_, of: (_hidden(g, of=of),), reads="neither"
)
_hidden: Op = _Crossing(
    "hidden", lambda x, of: of.wrap(x), lambda g, *_, of: (_exposed(g, of=of),), reads="neither"
)


@batches(_exposed)
def _exposed_behind(op: Op, batch: Batch, x: Any, of: Batch) -> Array:
    return np.swapaxes(op(x.value, of=of), 0, 1)


@batches(_hidden)
def _hidden_behind(op: Op, batch: Batch, x: Any, of: Batch) -> Array:
    return op(np.swapaxes(x.value, 0, 1), of=of)
