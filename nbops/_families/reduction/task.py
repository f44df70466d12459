"""One call of a reduction, and what the places where it may run have in common."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbops._core import Array, Axes
from nbops._families.reduction.record import Reduction

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


class Task(NamedTuple):
    """The inputs are read as `work`, which is float32 or float64, and the outputs are of `dtype`.

    `on_flag()` warns or raises if a result is flagged. `name` is for errors.
    """

    name: str
    reduction: Reduction
    work: np.dtype
    dtype: np.dtype
    parameters: tuple[float, ...] = ()
    on_flag: Callable[[], None] | None = None

    @property
    def state_dtype(self) -> np.dtype:
        return FLOAT64 if self.reduction.wide or self.reduction.element else self.work

    @property
    def stored_dtype(self) -> np.dtype:
        """What a loop writes, to be cast if it is not `dtype`."""
        return work_dtype(self.dtype)

    @property
    def unfinished(self) -> "Task":
        """The task whose outputs are the planes of this one's states."""
        return Task(self.name, self.reduction.unfinished, self.work, self.state_dtype)

    @property
    def unmapped(self) -> "Task":
        """The task whose outputs are the results that this normalisation maps its elements with."""
        return self._replace(reduction=self.reduction._replace(element=None), dtype=FLOAT64)


def work_dtype(dtype: np.dtype) -> np.dtype:
    return FLOAT32 if dtype.char == "f" else FLOAT64


def widest(dtype: np.dtype) -> np.dtype:
    """The 64-bit type of a real dtype's kind."""
    return FLOAT64 if dtype.kind == "f" else np.dtype(np.uint64 if dtype.kind == "u" else np.int64)


def per_result(function: Callable[[Any], Any], results: Any) -> Any:
    """An op returns one result, or a tuple of them."""
    return tuple(map(function, results)) if type(results) is tuple else function(results)


class Target(NamedTuple):
    """How the CPU, a GPU or Dask does three things. Outputs keep the reduced axes, with length 1.

    reduce(task, inputs, axes)
        The outputs of a task, for inputs that broadcast.
    fold(ufunc, x, axes, dtype, initial)
        A ufunc's own reduction, for the dtypes that no kernel takes. `initial` may be taken in many times.
    apply(function, dtype, *arrays)
        An elementwise function that is written in NumPy.
    """

    reduce: Callable[[Task, Sequence[Array], Axes], list[Array]]
    fold: Callable[..., Array]
    apply: Callable[..., Array]
