"""What the driver runs: loops over a range of members, written by hand or made from one member's kernel."""

import functools
import inspect
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nbops._backend import inline, kernel, locate
from nbops._backend.simd.rolled import rolled
from nbops._core import Signature, on_first_use
from nbops._families.batched.protocol import NO_FAILURE, borrowed

#: How many members there are, and the rows and columns of each. A vector is a column.
Sizes = tuple[int, int, int]
_on_gpu = on_first_use("nbops._families.batched.cuda:run")


class Schedule(NamedTuple):
    """How the loops take a batch of one shape. Each chunk gets its own scratch space, as in LAPACK."""

    cost_ns: float  # of one item
    in_lanes: bool
    for_library: bool
    grain: int  # chunks start at its multiples
    work: int  # numbers of scratch space
    iwork: int  # int32s of scratch space
    settings: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Loops:
    """A tuned kernel: `loop(start, stop, work, iwork, settings, *arrays, *params)` gives a `status`.

    The arrays are the `Members` of the inputs and then of the results. The loop fills those of the results.

    Attributes
    ----------
    takes
        The inputs that it reads, by their names in the op's signature, and the core axes that it expects.
        Any that an array lacks are added at its end, with length 1.
    general, in_lanes
        The loop for any shape, and one that gives each SIMD lane an item. A lone item never needs the second.
    schedule
        `schedule(first, result, itemsize, parts, may_use_lanes)` is `@inline`. It gets the `Sizes` of the
        first input and of the first result; a complex number has 2 parts.
    params
        The parameters, in order, with their defaults.
    arguments
        For a loop that several ops share, what it gets in place of `*arrays, *params`. A string is the name
        of an array in `takes`, or of a parameter; anything else is a constant.
    in_double
        Whether to compute in double precision, and round the results.
    by_columns
        Whether an item of the range is a column of the first result, and not a whole member.
    library, cuda
        `library(task, *inputs, **params)` gives the results and then a status. It gets the inputs with their
        batch axes, and in their own dtypes. Compiled code does not call it.
    member
        The kernel for one member, if the loops were made from one.
    """

    takes: Signature
    general: Callable[..., int]
    in_lanes: Callable[..., int]
    schedule: Callable[[Sizes, Sizes, int, int, bool], Schedule]
    params: dict[str, Any] = field(default_factory=dict)
    arguments: tuple[Any, ...] = ()
    in_double: bool = False
    by_columns: bool = False
    library: Callable[..., tuple[Any, ...]] | None = None
    cuda: Callable[..., tuple[Any, ...]] | None = None
    member: Callable[..., bool | None] | None = None

    @functools.cached_property
    def arrange(self) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
        """Picks the `arguments` from `(*arrays, *params, *arguments)`."""
        names = [*re.findall(r"(\w*)\(", self.takes.text), *self.params]
        places = [names.index(x) if type(x) is str else len(names) + i for i, x in enumerate(self.arguments)]
        return operator.itemgetter(*places) if places else tuple


@functools.cache
def member_reader(count: int, find: Callable[..., int]) -> Callable[..., tuple[Any, ...]]:
    """For one member of each of the first `count` arrays. Numba builds a tuple only piece by piece."""
    last = count - 1
    before = member_reader(last, find) if last else None

    def read_first(arrays: Any, member: int) -> tuple[Any, ...]:
        return (arrays[0][0][find(arrays[0][1], member)],)

    def read(arrays: Any, member: int) -> tuple[Any, ...]:
        return before(arrays, member) + (arrays[last][0][find(arrays[last][1], member)],)  # type: ignore[misc]

    return inline(read if last else read_first)


def each_member(function: Callable[..., bool | None], signature: Signature, cost_ns: float) -> Loops:
    """The loops of a kernel for one member, which may give True to say that it failed."""
    count = len(signature.inputs) + len(signature.results)
    read, params = member_reader(count, locate), list(inspect.signature(function).parameters.values())[count:]

    @kernel
    def loop(start: int, stop: int, work: np.ndarray, iwork: np.ndarray, settings: Any, *args: Any) -> int:
        status, given = NO_FAILURE, borrowed(args)
        for member in rolled(start, stop):
            if function(*(read(given, member) + given[count:])) is True and member < status:
                status = member
        return status

    @inline
    def schedule(first: Sizes, result: Sizes, itemsize: int, parts: int, may_use_lanes: bool) -> Schedule:
        return Schedule(cost_ns * (first[1] * first[2] + result[1] * result[2]), False, False, 1, 0, 0, (0,))

    return Loops(
        signature, loop, loop, schedule, {x.name: x.default for x in params}, cuda=_on_gpu, member=function
    )
