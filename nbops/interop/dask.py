"""Dask arrays, for data that outgrows one machine.

nbops's functions take Dask arrays as they are, and give lazy ones. `value_and_grad` sums a function and its
gradient over chunks.
"""

from nbops.interop._dask.gradient import value_and_grad

__all__ = ["value_and_grad"]

value_and_grad.__module__ = __name__
