"""Ops on batches: the last axes of each array belong to one member, and the others broadcast."""

from nbops._families.batched.results import ResultRule

__all__ = ["ResultRule"]
