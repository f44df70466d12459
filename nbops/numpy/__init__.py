"""NumPy, differentiable: `import nbops.numpy as np`.

The functions imported below have kernels of our own, and `r_` and `c_` take traced arrays. Every other name
is NumPy's, the ufuncs included.
"""

from functools import partial as _partial

import numpy as _numpy

from nbops._array.linalg.matmul import matmul
from nbops._array.manipulation.repeat import repeat
from nbops._array.manipulation.tile import tile
from nbops._array.statistics.average import average
from nbops._array.statistics.nan_reductions import nanmax, nanmean, nanmin, nanprod, nanstd, nansum, nanvar
from nbops.numpy import _log_sums, fft, linalg
from nbops.numpy._forwarding import forwarded as _forwarded
from nbops.numpy._index_tricks import c_, r_

__all__ = list(_numpy.__all__)
__getattr__ = _partial(_forwarded, _numpy, globals())
__dir__ = _partial(dir, _numpy)
