"""Masks, reductions over segments, gathers and scatters, selection and exact casts."""

from nbops.indexing._cast import cast_exact
from nbops.indexing._gather import gather_nd, scatter_nd
from nbops.indexing._mask import sequence_mask
from nbops.indexing._permutation import invert_permutation
from nbops.indexing._segment import segment_logsumexp, segment_max, segment_mean, segment_min, segment_sum
from nbops.indexing._top_k import top_k

__all__ = [
    "cast_exact",
    "gather_nd",
    "invert_permutation",
    "scatter_nd",
    "segment_logsumexp",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_sum",
    "sequence_mask",
    "top_k",
]
