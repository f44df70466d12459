"""Arrays whose rows differ in length: fast, differentiable, and at home in NumPy's functions."""

from nbops.ragged import _dispatch  # noqa: F401  (it registers Ragged with the ops and with grad)
from nbops.ragged._broadcast import broadcast_to
from nbops.ragged._construction.constant import constant
from nbops.ragged._construction.constructors import from_row_ids, from_row_lengths, from_row_splits
from nbops.ragged._construction.dense import from_dense, to_dense
from nbops.ragged._construction.group import group_by
from nbops.ragged._construction.interchange import from_arrow, from_sparse
from nbops.ragged._construction.join import stack, unstack
from nbops.ragged._construction.range import range
from nbops.ragged._indexing.gather_default import gather_with_default
from nbops.ragged._indexing.select import boolean_mask, gather, selection_mask
from nbops.ragged._ragged import Ragged

__all__ = [
    "Ragged",
    "boolean_mask",
    "broadcast_to",
    "constant",
    "from_arrow",
    "from_dense",
    "from_row_ids",
    "from_row_lengths",
    "from_row_splits",
    "from_sparse",
    "gather",
    "gather_with_default",
    "group_by",
    "range",
    "selection_mask",
    "stack",
    "to_dense",
    "unstack",
]
