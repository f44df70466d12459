"""Multiples and sums of operators, and the kind of operator that each gives."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from nbops import operators
from nbops._core import PYTHON_SCALARS, Call, as_array, as_operand, batch_shape, dtype_of, shape_of, takes
from nbops._core.bridge import all_native, bridge_for
from nbops._core.deferred import keeping_call, member_of
from nbops.linalg._dense.checks import working_dtype

if TYPE_CHECKING:
    from nbops.operators._base import LinearOperator


class Algebra:
    """The methods of `LinearOperator` that make an operator of a kind that depends on their arguments.

    Beside another library's arrays the result is deferred, so the kind follows from classes and shapes alone.
    """

    @takes("d(n) -> (n,n)")
    def add_diagonal(self: Any, d: ArrayLike) -> "LinearOperator":
        """This operator plus the diagonal matrix with the elements `d`.

        Parameters
        ----------
        d : scalar or array_like, shape (..., 1) or (..., n)
            The first two add a multiple of the identity, which keeps the structure of more operators.

        Returns
        -------
        LinearOperator
            Of the same kind where there is one, and otherwise a `Sum`.

        Raises
        ------
        ValueError
            If the operator is not square, or `d` does not fit it.
        """
        shift: Any = d if hasattr(d, "shape") else as_operand(d, "d")
        if shift.__class__ not in PYTHON_SCALARS and not shift.shape:
            shift = shift[None]  # a bridge may put batch axes before it
        if tuple(shape_of(shift)[-1:]) not in ((), (1,)):
            return self + operators.Diagonal(shift)
        if (
            deferred := _deferred(self._kind_of_multiple(operators.Sum), self, "add_diagonal", shift)
        ) is not None:
            return deferred
        self._require_square("add_diagonal")
        operator, shift = promoted_with("add_diagonal", self, shift, 1)
        return operator._shifted(shift[..., 0] if shift.ndim else shift)

    @takes("c() -> (m,n)")
    def __mul__(self: Any, c: ArrayLike) -> "LinearOperator":
        if isinstance(c, Algebra):
            raise TypeError("two operators do not multiply; apply one after the other, or use Kronecker")
        if (
            deferred := _deferred(self._kind_of_multiple(operators.Kronecker), self, "__mul__", c)
        ) is not None:
            return deferred
        operator, c = promoted_with("a multiple", self, c, 0)
        return operator._scaled(c)

    @takes("other(m,n) -> (m,n)")
    def __add__(self: Any, other: "LinearOperator") -> "LinearOperator":
        if type(other) is int and other == 0:  # where Python's `sum` starts
            return self
        if not isinstance(other, Algebra):
            raise TypeError(
                f"an operator can be added to another, not to a {type(other).__name__}; "
                "use add_diagonal for a number or a diagonal, and Dense for a matrix"
            )
        kind = _kind_of_sum({type(self), type(other)})
        if (deferred := _deferred(kind, self, "__add__", other)) is not None:
            return deferred
        return kind._sum(*as_terms(self, other))

    def __truediv__(self, c: Any) -> "LinearOperator":
        return self * (1 / (c if hasattr(c, "shape") else as_operand(c, "the divisor")))

    def __neg__(self) -> "LinearOperator":
        return self * -1

    def __sub__(self, other: "LinearOperator") -> "LinearOperator":
        return self + (-other if isinstance(other, Algebra) else other)

    def __rsub__(self, other: "LinearOperator") -> "LinearOperator":
        return -self + other

    __rmul__, __radd__ = __mul__, __add__

    def _kind_of_multiple(self, of_permutation: type) -> type:
        return of_permutation if isinstance(self, operators.Permutation) else type(self)


def _kind_of_sum(kinds: set[type]) -> Any:
    for absorbing in (operators.Dense, operators.LowRankUpdate):
        if absorbing in kinds:
            return absorbing
    if kinds == {operators.Diagonal, operators.Tridiagonal}:
        return operators.Tridiagonal
    is_closed = len(kinds) == 1 and not kinds & {operators.Permutation, operators.Kronecker}
    return kinds.pop() if is_closed else operators.Sum


def _deferred(kind: type, owner: Any, method: str, argument: Any) -> Any:
    """The result of the method as an operator that only keeps the call, if that has foreign arrays."""
    call = Call(member_of, (owner, method, argument), {})
    if all_native((owner, argument)) or (bridge := bridge_for(call)) is None:
        return None
    return keeping_call(object.__new__(kind), call, bridge)


def promoted_with(function: str, operator: "LinearOperator", c: Any, core_ndim: int) -> tuple[Any, Any]:
    """An operator and numbers for its members, in one dtype. A Python number does not widen it."""
    c = as_operand(c, "the number")
    is_weak = c.__class__ in PYTHON_SCALARS
    dtype = np.result_type(operator.dtype, dtype_of(c) if is_weak else working_dtype(function, c.dtype))
    c = as_array(c, "the number").astype(dtype, copy=False)
    batch_shape(function, (operator.shape, c.shape), (2, min(core_ndim, c.ndim)))
    return operator._astype(dtype), c


def as_terms(*terms: Any) -> list["LinearOperator"]:
    """Operators that can be added, in one dtype."""
    shapes = [x.shape for x in terms]
    if len({shape[-2:] for shape in shapes}) > 1:
        raise ValueError(f"cannot add operators of the shapes {' and '.join(map(str, shapes))}")
    batch_shape("a sum of operators", shapes, [2] * len(shapes))
    dtype = np.result_type(*(x.dtype for x in terms))
    return [x._astype(dtype) for x in terms]
