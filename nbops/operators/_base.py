"""What all operators share: checks, vectors, adjoints, broadcasting and SciPy's interface."""

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from nbops import operators
from nbops._core import (
    Array,
    Portable,
    Shape,
    as_array,
    as_shape,
    batch_shape,
    is_device_array,
    lies_on_gpu,
    takes,
    unrepeated,
    untraced,
)
from nbops._core.bridge import load_bridge
from nbops.linalg._dense.adjoints import conjugate
from nbops.linalg._dense.checks import working_dtype
from nbops.linalg._dense.determinant import SlogdetResult
from nbops.linalg._structured import as_columns
from nbops.operators._algebra import Algebra

Result = TypeVar("Result")


def _larger_batch(own: Shape, batch_shape: Shape | int) -> Shape:
    batch = as_shape(batch_shape, "batch_shape")
    if len(own) > len(batch) or any(n not in (1, wanted) for n, wanted in zip(own[::-1], batch[::-1])):
        raise ValueError(f"cannot broadcast the batch shape {own} to batch_shape={batch}")
    return batch


class LinearOperator(Algebra, Portable, ABC):
    """A batch of matrices, held as the few arrays that define them: the base of every operator.

    Every method is differentiable in those arrays and in its argument, and batch axes broadcast.
    `c * op`, `op / c`, `-op`, `op + other` and `op - other` are operators too; an array `c` has a number
    for each member of a batch. Subclassing is not supported.
    """

    # Makes `array @ operator` come here.
    __array_ufunc__ = None
    __pandas_priority__ = 10_000

    def __init__(
        self, parameters: tuple[Array, ...], core_ndim: int, matrix_shape: Shape, dtype: np.dtype
    ) -> None:
        """Each parameter has batch axes, and then `core_ndim` axes of its own."""
        self._parameters: tuple[Any, ...] = parameters
        self._core_ndim, self._dtype = core_ndim, dtype
        shapes = [x.shape for x in parameters]
        self._shape = batch_shape(type(self).__name__, shapes, [core_ndim] * len(shapes)) + matrix_shape
        self._computed: dict[Hashable, Any] = {}

    @property
    @takes("-> ()")
    def shape(self) -> Shape:
        """The batch shape, then the numbers of rows and of columns."""
        return self._shape

    @property
    @takes("-> ()")
    def batch_shape(self) -> Shape:
        """The shape without its last two axes."""
        return self._shape[:-2]

    @property
    @takes("-> ()")
    def dtype(self) -> np.dtype:
        """float32, float64, complex64 or complex128."""
        return self._dtype

    @property
    @abstractmethod
    @takes("-> (n,m)")
    def T(self) -> Self:
        """The transpose of each member, as an operator of the same kind."""

    @property
    @takes("-> (n,m)")
    def H(self) -> Self:
        """The conjugate transpose of each member."""
        return self.T._conjugate() if self.dtype.kind == "c" else self.T

    @abstractmethod
    @takes("-> (m,n)")
    def to_dense(self) -> Array:
        """The matrices, written out in a new array."""

    @takes(lambda arguments: "x(k,n) -> (m,k)" if arguments.get("adjoint_arg") else "x(n,k?) -> (m,k?)")
    def matmul(self, x: ArrayLike, adjoint: bool = False, adjoint_arg: bool = False) -> Array:
        """The product `self @ x`.

        Parameters
        ----------
        x : (n,) or (..., n, k) array_like
            A vector only if it has one axis; `matvec` takes a batch of them.
        adjoint, adjoint_arg : bool
            First take the conjugate transpose of the operator, or of `x`.

        Returns
        -------
        (..., m) or (..., m, k) ndarray
        """
        operator, x = self.H if adjoint else self, self._as_argument(x, "x")
        if adjoint_arg:
            x = conjugate(x.mT if x.ndim > 1 else x)
        x, is_vector = as_columns("matmul", x, "x", operator._shape, "matvec")
        y = operator._matmul(x)
        return y[..., 0] if is_vector else y

    @takes("x(n) -> (m)")
    def matvec(self, x: ArrayLike) -> Array:
        """The product with a batch of vectors.

        Parameters
        ----------
        x : (..., n) array_like

        Returns
        -------
        (..., m) ndarray
        """
        return self._matmul(self._as_vectors("matvec", x, "x"))[..., 0]

    @takes("b(n,k?) -> (n,k?)")
    def solve(self, b: ArrayLike) -> Array:
        """Solve `self @ x = b`.

        Parameters
        ----------
        b : (n,) or (..., n, k) array_like
            A vector only if it has one axis; `solvevec` takes a batch of them.

        Returns
        -------
        x : (..., n) or (..., n, k) ndarray

        Raises
        ------
        LinAlgError
            If the operator is not square, or a member is singular. The message has its batch index.
        """
        self._require_square("solve")
        b, is_vector = as_columns("solve", self._as_argument(b, "b"), "b", self._shape, "solvevec")
        x = self._solve(b)
        return x[..., 0] if is_vector else x

    @takes("b(n) -> (n)")
    def solvevec(self, b: ArrayLike) -> Array:
        """Solve `self @ x = b` for a batch of vectors.

        Parameters
        ----------
        b : (..., n) array_like

        Returns
        -------
        x : (..., n) ndarray

        Raises
        ------
        LinAlgError
            If the operator is not square, or a member is singular. The message has its batch index.
        """
        self._require_square("solvevec")
        return self._solve(self._as_vectors("solvevec", b, "b"))[..., 0]

    @takes("-> (), ()")
    def slogdet(self) -> SlogdetResult:
        """The sign and the logarithm of the size of each determinant.

        Returns
        -------
        sign, logabsdet : (...) ndarray
            0 and -inf for a singular member.

        Raises
        ------
        LinAlgError
            If the operator is not square.
        """
        self._require_square("slogdet")
        return SlogdetResult(*self._slogdet())

    @takes("-> (n)")
    def diagonal(self) -> Array:
        """The main diagonals, of shape (..., n), in a new array."""
        return np.broadcast_to(self._diagonal(), (*self.batch_shape, min(self.shape[-2:]))).copy()

    @takes("-> ()")
    def trace(self) -> Array:
        """The sum of each main diagonal."""
        return np.sum(self.diagonal(), axis=-1)

    @takes(None, batch=_larger_batch)
    def broadcast_to(self, batch_shape: Shape | int) -> Self:
        """This operator with a larger batch, at no cost in memory.

        Parameters
        ----------
        batch_shape : int or tuple of int

        Returns
        -------
        LinearOperator
            Of the same kind.

        Raises
        ------
        ValueError
            If the batch does not broadcast to `batch_shape`.
        """
        return self._broadcast(_larger_batch(self.batch_shape, batch_shape))

    def to_scipy(self) -> Any:
        """An unbatched operator as a `scipy.sparse.linalg.LinearOperator`, for its iterative methods.

        Raises
        ------
        ValueError
            If the operator has batch axes.
        NotImplementedError
            If it is on a GPU.
        """
        from scipy.sparse.linalg import LinearOperator

        if self.batch_shape:
            raise ValueError(f"to_scipy needs one matrix, but the batch shape is {self.batch_shape}")
        if any(map(lies_on_gpu, self._arrays())):
            raise NotImplementedError("to_scipy needs an operator on the host, as SciPy has no GPU solvers")
        forward, adjoint = self.matmul, self.H.matmul
        return LinearOperator(self.shape, forward, adjoint, matmat=forward, rmatmat=adjoint, dtype=self.dtype)

    @takes("x(n,k?) -> (m,k?)")
    def __matmul__(self, x: ArrayLike) -> Array:
        return self.matmul(x)

    @takes("x(k?,m) -> (k?,n)")
    def __rmatmul__(self, x: ArrayLike) -> Array:
        x = self._as_argument(x, "x")
        if x.shape[-1:] != self.shape[-2:-1]:
            raise ValueError(f"matmul cannot multiply the shapes {x.shape} and {self.shape}")
        return self.T.matmul(x) if x.ndim == 1 else self.T.matmul(x.mT).mT

    @property
    def __torch_function__(self) -> Callable[..., Any] | None:
        """A property, since the bridge must be loaded by the time that torch.compile has seen it."""
        return load_bridge("torch").product if "torch" in sys.modules else None

    def __array__(self, dtype: object = None, copy: bool | None = None) -> np.ndarray:
        raise TypeError(
            f"a {type(self).__name__} operator is not an array; call its methods, or pass .to_dense()"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._parameters

    def __repr__(self) -> str:
        return f"<{type(self).__name__} operator of shape {self.shape} and dtype {self.dtype}>"

    @abstractmethod
    def _matmul(self, x: Array) -> Array:
        """The product with matrices whose shape has been checked."""

    @abstractmethod
    def _solve(self, b: Array) -> Array: ...

    @abstractmethod
    def _slogdet(self) -> tuple[Array, Array]: ...

    @abstractmethod
    def _diagonal(self) -> Array:
        """What broadcasts to the main diagonals."""

    @classmethod
    def _sum(cls, a: "LinearOperator", b: "LinearOperator") -> "LinearOperator":
        """Of operators that fit each other and have one dtype. Most are linear in their parameters."""
        return a._with_parameters(*map(np.add, a._parameters, b._parameters))

    def _scaled(self, c: Array) -> "LinearOperator":
        """`c` has the operator's dtype, and only batch axes."""
        return self._with_parameters(*(c[(..., *[None] * self._core_ndim)] * x for x in self._parameters))

    def _shifted(self, shift: Array) -> "LinearOperator":
        """Plus a multiple of the identity, given as `c` is."""
        return self + operators.Diagonal(
            np.broadcast_to(np.copy(shift)[..., None], (*shift.shape, self._shape[-1]))
        )

    def _astype(self, dtype: np.dtype) -> Self:
        """In a dtype that is no narrower."""
        if dtype == self._dtype:
            return self
        widened = (
            x.astype(np.result_type(x.dtype, dtype)) if x.dtype.kind in "fc" else x for x in self._parameters
        )
        return self._with_parameters(*widened, dtype=dtype)

    def _broadcast(self, batch: Shape) -> Self:
        return self._with_parameters(
            *(np.broadcast_to(x, batch + x.shape[-self._core_ndim :]) for x in self._parameters)
        )

    def _copy(self) -> Self:
        return self._with_parameters(*map(private_copy, self._parameters))

    def _arrays(self) -> list[Array]:
        return list(self._parameters)

    def _bits(self) -> Array:
        """For each member, roughly the binary exponent of its largest element."""
        sizes = (peak_bits(x, self._core_ndim) for x in self._parameters if x.dtype.kind in "fc")
        return functools.reduce(np.maximum, sizes)

    def _conjugate(self) -> Self:
        return self._with_parameters(*map(conjugate, self._parameters))

    def _with_parameters(self, *parameters: Array, dtype: np.dtype | None = None) -> Self:
        """An operator like this one, from parameters that need no checks."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        dtype = self._dtype if dtype is None else dtype
        LinearOperator.__init__(other, parameters, self._core_ndim, self._shape[-2:], dtype)
        return other

    def _cached(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """`compute()`, run once. Only for operators that own their parameters, which then never change."""
        if key not in self._computed:
            self._computed[key] = compute()
        return self._computed[key]

    def _require_square(self, method: str) -> None:
        if self._shape[-2] != self._shape[-1]:
            raise np.linalg.LinAlgError(f"{method} needs square matrices, not the shape {self.shape}")

    def _as_argument(self, x: ArrayLike, name: str) -> Array:
        x = as_array(x, name)
        return x.astype(working_dtype(type(self).__name__, self._dtype, x.dtype), copy=False)

    def _as_vectors(self, method: str, x: ArrayLike, name: str) -> Array:
        x = self._as_argument(x, name)
        if x.shape[-1:] != self._shape[-1:]:
            raise ValueError(
                f"{method} needs {name} of shape (..., {self.shape[-1]}) for matrices of shape {self.shape}, "
                f"not {x.shape}"
            )
        batch_shape(method, (self._shape, x.shape), (2, 1))
        return x[..., None]


def as_parameter(operator: str, x: ArrayLike, name: str, core_ndim: int = 1) -> Array:
    """`x` as floats or complex numbers, with at least `core_ndim` axes."""
    x = as_array(x, name)
    if x.ndim < core_ndim:
        raise ValueError(f"{operator} needs {name} with at least {core_ndim} axes, not of shape {x.shape}")
    return x.astype(working_dtype(operator, x.dtype), copy=False)


def peak_bits(x: Array, core_ndim: int) -> Array:
    """The logarithm to base 2 of each member's largest element."""
    with np.errstate(all="ignore"):
        return np.log2(abs(untraced(x)).max(axis=tuple(range(-core_ndim, 0)), initial=0))


def private_copy(x: Array) -> Array:
    """A copy that the caller's later writes do not reach. A broadcast view stays one."""
    if (isinstance(x, np.ndarray) or is_device_array(x)) and 0 in x.strides:
        return np.broadcast_to(unrepeated(x).copy(), x.shape)
    return x.copy()
