"""What a loop takes and answers. It imports nothing of ours, so that kernels stay in the cache."""

import sys

import numpy as np

#: An array's distinct members along one leading axis, and the steps by which `locate` finds them.
Members = tuple[np.ndarray, np.ndarray]

# A status is the index of the first member that failed, or one of these. The least of several counts.
NOT_FINITE = -1
NO_FAILURE = sys.maxsize
