"""Batches of structured matrices that multiply, solve and give determinants without being written out."""

from nbops.operators._base import LinearOperator
from nbops.operators._circulant import Circulant
from nbops.operators._covariance import exponential_power_kernel
from nbops.operators._dense import Dense
from nbops.operators._diagonal import Diagonal
from nbops.operators._kronecker import Kronecker
from nbops.operators._low_rank import LowRankUpdate
from nbops.operators._permutation import Permutation
from nbops.operators._sum import Sum
from nbops.operators._toeplitz import Toeplitz
from nbops.operators._tridiagonal import Tridiagonal

__all__ = [
    "Circulant",
    "Dense",
    "Diagonal",
    "Kronecker",
    "LinearOperator",
    "LowRankUpdate",
    "Permutation",
    "Sum",
    "Toeplitz",
    "Tridiagonal",
    "exponential_power_kernel",
]
