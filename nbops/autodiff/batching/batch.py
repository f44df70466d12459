"""One run of a function for many members at once, and how it ends if they cannot stay together."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NoReturn, Self, TypeAlias

import numpy as np

from nbops._core import Array, all_members, as_array, is_mapped, is_staged, untraced
from nbops._core.dispatch import MAPPING
from nbops._core.scale import CLASHES
from nbops.autodiff.tape import ACTIVE, new_key

#: An argument of a rule, with one member's shape: a `Mapped`, or whatever the members share.
Member: TypeAlias = Any


class Diverged(BaseException):
    """The members must go separate ways. Not an `Exception`, which the function might catch."""


class Batch:
    """A level of `vmap`, which nests with tapes as they do with each other. Use it in a `with` statement."""

    #: The type of its arrays.
    array: ClassVar[Callable[[Array, "Batch"], Any]]

    def __init__(self, size: int) -> None:
        self.size, self.level = size, new_key()
        #: Once the run has diverged, a label for each member. Those with equal labels may try again together.
        self.labels: np.ndarray | None = None
        #: Arrays that for one member would share their memory with another, and here do not. None is any.
        self.untied: list[Array | None] = []
        #: Those of the backward pass that the batch runs inside, if any.
        self.outer_clashes = CLASHES.get()
        self._is_open = self._is_suspended = False

    def __enter__(self) -> Self:
        self._is_open, self._tokens = True, (ACTIVE.set((*ACTIVE.get(), self)), MAPPING.set(self))
        return self

    def __exit__(self, *error: object) -> None:
        self._is_open = False
        for token in self._tokens:
            token.var.reset(token)

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """For work on the whole arrays, beside which a mapped one would get the batch's axis twice."""
        before, self._is_suspended = self._is_suspended, True
        try:
            yield
        finally:
            self._is_suspended = before

    def check_open(self) -> None:
        if self._is_suspended or not self._is_open:
            self.diverge()

    def diverge(self, labels: np.ndarray | None = None) -> NoReturn:
        """By default each member goes alone. The labels are kept, since C code may swallow the exception."""
        if not self._is_open:
            raise TypeError("a mapped array was used outside the function that vmap was running; return it")
        if self.labels is None:
            self.labels = np.arange(self.size) if labels is None else labels
        raise Diverged

    def check_write(self, target: Any) -> None:
        if any(x is None or np.may_share_memory(all_members(untraced(target)), x) for x in self.untied):
            self.diverge()

    def halves(self) -> np.ndarray:
        """The labels with which to look for the member that raises an exception."""
        return np.arange(self.size) >= self.size // 2

    def owns(self, x: Any) -> bool:
        return is_mapped(x) and x.batch is self

    def wrap(self, value: Array) -> Any:
        """The mapped array whose members lie along the first axis of `value`."""
        return Batch.array(value, self)

    def unwrap(self, x: Any) -> Any:
        return x.value if self.owns(x) else x

    def whole(self, x: Any) -> Array:
        """`x` with the batch as its first axis, even if all the members share it."""
        if self.owns(x):
            return x.value
        x = as_array(x, "an operand")
        return np.broadcast_to(x, (self.size, *x.shape))

    def aligned(self, x: Any, ndim: int) -> Any:
        """`x`, ready to broadcast against members of `ndim` axes behind the batch's."""
        return padded(x.value, 1, ndim + 1) if self.owns(x) else x


def padded(x: Array, levels: int, ndim: int) -> Array:
    """Broadcasting lines up the last axes, so a short shape gets its 1s behind the `levels` mapped axes."""
    return x[(slice(None),) * levels + (None,) * (ndim - x.ndim)] if x.ndim < ndim else x


def one_member(x: Any) -> np.ndarray:
    """A plain view of the first member of `x`, for its layout in memory."""
    plain = all_members(untraced(x))
    plain = plain.peek() if is_staged(plain) else plain
    return plain[(0,) * (plain.ndim - x.ndim) + (...,)] if plain.size else np.empty(x.shape, x.dtype)


def batch_outermost(x: Array, strides: Sequence[int] | None = None) -> Array:
    """A copy in which each member is contiguous, with its axes in the order of their `strides`.

    Only then is a member's `reshape` a view wherever it would be without `vmap`.
    """
    strides = strides or one_member(x).strides[1:]
    order = [0, *sorted(range(1, x.ndim), key=lambda axis: -(abs(strides[axis - 1]) or np.inf))]
    return x.copy() if order == sorted(order) else x.transpose(order).copy().transpose(np.argsort(order))
