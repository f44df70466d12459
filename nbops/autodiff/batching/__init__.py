"""`vmap`: a function of one member, run once on arrays that stand for every member of a batch."""

from nbops.autodiff.batching.batch import Batch
from nbops.autodiff.batching.calls import for_each_member
from nbops.autodiff.batching.lifting import across_members, is_in_batch
from nbops.autodiff.batching.rules import batches, by_rows, distinct_ids
from nbops.autodiff.batching.transform import vmap

__all__ = [
    "Batch",
    "across_members",
    "batches",
    "by_rows",
    "distinct_ids",
    "for_each_member",
    "is_in_batch",
    "vmap",
]
