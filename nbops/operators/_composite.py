"""What the operators that are made of other operators share."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from nbops._core import Array, Shape, batch_shape
from nbops.linalg._dense.adjoints import conjugate
from nbops.operators._base import LinearOperator, as_parameter
from nbops.operators._dense import Dense

#: The end of the message for an operator that has no structured solve.
INSTEAD = (
    "Call Dense(op.to_dense()) for a solve or a determinant, "
    "or pass op.to_scipy() to an iterative solver of scipy.sparse.linalg"
)


class Composite(LinearOperator):
    """Its parameters are its constructor's arguments, in one dtype. Some are operators, and some arrays."""

    def _set_parts(self, parts: tuple[Any, ...], core_ndim: int, matrix_shape: Shape) -> None:
        self._dtype, self._core_ndim = np.result_type(*(x.dtype for x in parts)), core_ndim
        self._parameters, self._computed = parts, {}
        self._parameters = self._each(
            lambda x: x._astype(self._dtype), lambda x: x.astype(self._dtype, copy=False)
        )
        cores = [2 if isinstance(x, LinearOperator) else core_ndim for x in parts]
        self._shape = batch_shape(type(self).__name__, [x.shape for x in parts], cores) + matrix_shape

    def _each(self, of_operator: Callable[[Any], Any], of_array: Callable[[Array], Any]) -> tuple[Any, ...]:
        return tuple(
            (of_operator if isinstance(x, LinearOperator) else of_array)(x) for x in self._parameters
        )

    def _with_parameters(self, *parameters: Any, dtype: np.dtype | None = None) -> Self:
        constructor: Any = type(self)
        return constructor(*parameters)

    def _astype(self, dtype: np.dtype) -> Self:
        first, *others = self._parameters
        return self if dtype == self._dtype else self._with_parameters(first._astype(dtype), *others)

    def _broadcast(self, batch: Shape) -> Self:
        first, *others = self._parameters
        return self._with_parameters(first._broadcast(batch), *others)

    def _conjugate(self) -> Self:
        return self._with_parameters(*self._each(lambda x: x._conjugate(), conjugate))

    def _copy(self) -> Self:
        return self._with_parameters(*self._each(lambda x: x._copy(), np.copy))

    def _arrays(self) -> list[Array]:
        return [x for arrays in self._each(lambda x: x._arrays(), lambda x: [x]) for x in arrays]


def as_operator(function: str, x: Any, name: str) -> LinearOperator:
    return x if isinstance(x, LinearOperator) else Dense(as_parameter(function, x, name, 2))
