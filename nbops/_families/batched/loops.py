"""What the driver runs: loops over a range of members, written by hand or made from one member's kernel."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Sequence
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

    The arrays are the `Members` of the inputs, and then the results to fill, each with one batch axis.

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
    for_shape
        `for_shape(dtype, *inputs)` gets each input's `Form`. It may give a loop that is compiled for these
        shapes alone, and its `cost_ns`. That gives the same bits, and needs no scratch space.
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
    for_shape: Callable[..., tuple[Callable[..., int], float] | None] | None = None
    member: Callable[..., bool | None] | None = None

    @functools.cached_property
    def places(self) -> list[int]:
        """Where each of `*arrays, *params` goes among the loop's arguments."""
        names = [*re.findall(r"(\w*)\(", self.takes.text), *self.params]
        given = [x if type(x) is str else None for x in self.arguments]
        return list(map(given.index, names) if given else range(len(names)))

    def arranged(self, arrays: Sequence[Any], params: Iterable[Any]) -> list[Any]:
        args = list(self.arguments or self.places)
        for place, x in zip(self.places, (*arrays, *params)):
            args[place] = x
        return args


@functools.cache
def member_reader(inputs: int, count: int, find: Callable[..., int]) -> Callable[..., tuple[Any, ...]]:
    """For one member of each of `count` arrays, the `inputs` first. Numba builds a tuple piece by piece."""
    last = count - 1
    before: Any = member_reader(inputs, last, find) if last else _no_arrays

    def read_input(arrays: Any, member: int) -> tuple[Any, ...]:
        return before(arrays, member) + (arrays[last][0][np.uint64(find(arrays[last][1], member))],)

    def read_result(arrays: Any, member: int) -> tuple[Any, ...]:
        return before(arrays, member) + (arrays[last][np.uint64(member)],)

    return inline(read_input if last < inputs else read_result)


@inline
def _no_arrays(arrays: Any, member: int) -> tuple[()]:
    return ()


def each_member(function: Callable[..., bool | None], signature: Signature, cost_ns: float) -> Loops:
    """The loops of a kernel for one member, which may give True to say that it failed."""
    count = len(signature.inputs) + len(signature.results)
    read = member_reader(len(signature.inputs), count, locate)
    params = list(inspect.signature(function).parameters.values())[count:]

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
