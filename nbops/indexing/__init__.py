"""Masks, reductions over segments, gathers and scatters, selection and exact casts."""

from nbops.indexing._cast import cast_exact
from nbops.indexing._mask import sequence_mask
from nbops.indexing._permutation import invert_permutation

__all__ = ["cast_exact", "invert_permutation", "sequence_mask"]
