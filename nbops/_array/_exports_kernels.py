from nbops._array.average import average
from nbops._array.nan_reductions import nanmax, nanmean, nanmin, nanprod, nanstd, nansum, nanvar
from nbops._array.repeat import repeat
from nbops._array.tile import tile

__all__ = [
    "average",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanprod",
    "nanstd",
    "nansum",
    "nanvar",
    "repeat",
    "tile",
]
