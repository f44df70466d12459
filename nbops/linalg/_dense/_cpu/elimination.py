"""The rounding of an LU update, on which it depends whether a singular matrix meets an exact zero."""

import numpy as np

from nbops._backend import inline, simd
from nbops._backend.simd import packs

#: Up to so many columns are one panel in every dtype, so that both layouts can round alike.
MOST_COLUMNS_UNFUSED = 8


@inline
def updated(
    work: np.ndarray, old: simd.Value, multiplier: simd.Value, above: simd.Value, fused: bool
) -> simd.Value:
    """`old + multiplier · above`, in packs of `work`; unless `fused`, the product is rounded first.

    A fused 2 - (1 / 3) · 6 keeps the error of the third, so [[1, 2], [3, 6]] would get an inverse. Of
    small whole matrices with two proportional rows, fusing finds a third singular; LAPACK and this, 95%.
    """
    if fused:
        return packs.muladd(multiplier, above, old)
    return packs.muladd(1.0, packs.muladd(multiplier, above, packs.negated(packs.zeros(work))), old)
