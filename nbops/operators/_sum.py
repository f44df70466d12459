"""Sums of operators that have no common structure."""

from functools import reduce
from typing import NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from nbops._core import Array, takes
from nbops.operators._algebra import as_terms
from nbops.operators._base import LinearOperator
from nbops.operators._composite import INSTEAD, Composite, as_operator


class Sum(Composite):
    """What `+` gives for operators whose sum has no structure. It multiplies term by term.

    Its `solve`, `solvevec` and `slogdet` raise `NotImplementedError`, and say what to call instead.

    Parameters
    ----------
    *terms : LinearOperator or array_like, shape (..., m, n)
        Batch axes broadcast.

    Raises
    ------
    ValueError
        If there is no term, or the terms differ in shape.

    Examples
    --------
    >>> from nbops.operators import Diagonal, Toeplitz
    >>> (Toeplitz([2, 1]) + Diagonal([10, 20])) @ [1, 1]
    array([13., 23.])
    """

    @takes("*terms(m,n)")
    def __init__(self, *terms: LinearOperator | ArrayLike) -> None:
        if not terms:
            raise ValueError("Sum needs at least one term")
        given = [as_operator("Sum", x, "each term") for x in terms]
        flat = as_terms(*(y for x in given for y in (x._parameters if type(x) is Sum else [x])))
        self._set_parts(tuple(flat), 2, flat[0].shape[-2:])

    @property
    def T(self) -> Self:
        return self._with_parameters(*(x.T for x in self._parameters))

    def to_dense(self) -> Array:
        return reduce(np.add, (x.to_dense() for x in self._parameters))

    @classmethod
    def _sum(cls, a: LinearOperator, b: LinearOperator) -> Self:
        return cls(a, b)

    def _scaled(self, c: Array) -> Self:
        return self._with_parameters(*(x._scaled(c) for x in self._parameters))

    def _bits(self) -> Array:
        return reduce(np.maximum, (x._bits() for x in self._parameters))

    def _matmul(self, x: Array) -> Array:
        return reduce(np.add, (term._matmul(x) for term in self._parameters))

    def _solve(self, b: Array) -> NoReturn:
        self._refuse("solve")

    def _slogdet(self) -> NoReturn:
        self._refuse("determinant")

    def _diagonal(self) -> Array:
        return reduce(np.add, (x._diagonal() for x in self._parameters))

    def _refuse(self, what: str) -> NoReturn:
        kinds = list(dict.fromkeys(type(x).__name__ for x in self._parameters))
        hint = ". A constant diagonal keeps the structure if add_diagonal gets it as one number"
        may_help = len(kinds) == 2 and "Diagonal" in kinds and "Permutation" not in kinds
        raise NotImplementedError(
            f"a sum of {' and '.join(kinds)} operators has no structured {what}. {INSTEAD}{hint * may_help}"
        )
