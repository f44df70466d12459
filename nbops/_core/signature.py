"""Which axes of each array belong to one member of a batch, and which broadcast.

The notation is that of NumPy's generalised ufuncs, with a name for each input: `a(n,n), b(n,k?) -> (n,k?)`.

=================  =====================================================================================
`x()`              no core axis
`a(m,n)`           the last two axes; lengths of one name are equal, and `n-1` is one less than `n`
`b(n,k?)`          an axis that an array of too few axes lacks, as do the results then
`x(axis)`          the axis that the argument `axis` names; `x(axes)` for any number of them
`x(...)`           all the axes, so that there is no batch
`x(batch_dims:)`   all but so many first axes
`*x()`             any number of inputs
`pair[0](n)`       an element of an argument that is a tuple
`-> (k)`           a length that no input has is the argument of that name, or found from the data
=================  =====================================================================================
"""

import functools
import re
from collections.abc import Mapping, Sequence

import numpy as np

from nbops._core.axes import Shape

#: The names of an array's core axes.
Core = tuple[str, ...]

_ARRAY = re.compile(r"([^\s(),]*)\(([^()]*)\)")
_LENGTH = re.compile(r"(\w+)(-\d+)?\??")


class Signature:
    """`inputs` has the core of each array by its name, and `results` that of each result."""

    def __init__(self, text: str) -> None:
        left, _, right = text.partition("->")
        self.text = text
        self.inputs: dict[str, Core] = dict(_arrays(left))
        self.results: tuple[Core, ...] = tuple(core for _, core in _arrays(right))
        cores = [*self.inputs.values(), *self.results]
        self.is_elementwise = not any(cores)
        #: Whether there are core axes, and they are the last ones of each array.
        self.is_batched = any(cores) and all(map(is_trailing, cores))

    def __repr__(self) -> str:
        return f"Signature({self.text!r})"

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Signature, (self.text,)

    def cores(self, count: int) -> list[Core]:
        """Of the first `count` inputs."""
        cores = list(self.inputs.values())
        return (cores + cores[-1:] * count)[:count]

    @functools.lru_cache(1024)  # noqa: B019  (signatures live as long as their ops)
    def match(self, function: str, shapes: tuple[Shape, ...]) -> tuple[Shape, Mapping[str, int]]:
        """The batch shape, and the length of each core axis that is there. All cores must be trailing."""
        lengths: dict[str, int] = {}
        batches = []
        for i, (core, shape) in enumerate(zip(self.cores(len(shapes)), shapes)):
            core = present_axes(core, len(shape))
            if len(shape) < len(core) or not _bind(core, shape[len(shape) - len(core) :], lengths):
                raise self.mismatch(function, shapes, i)
            batches.append(shape[: len(shape) - len(core)])
        try:
            return np.broadcast_shapes(*batches), lengths
        except ValueError:
            raise self.mismatch(function, shapes, None) from None

    def result_shapes(self, batch: Shape, lengths: Mapping[str, int]) -> list[Shape]:
        return [
            batch + tuple(_length(axis, lengths) for axis in core if axis[-1] != "?" or axis[:-1] in lengths)
            for core in self.results
        ]

    def mismatch(self, function: str, shapes: Sequence[Shape], culprit: int | None) -> ValueError:
        """The error for an input whose core does not fit, or with None for batches that do not broadcast."""
        if culprit is None:
            listed = " and ".join(map(str, shapes))
            return ValueError(f"{function} cannot broadcast the batch axes of the shapes {listed}")
        names, core = list(self.inputs), self.cores(len(shapes))[culprit]
        lengths = self.match(function, tuple(shapes[:culprit]))[1]
        wanted = f"(..., {', '.join(_spelled(axis, lengths) for axis in core)})"
        if (fewest := present_axes(core, 0)) != core:
            wanted = f"({', '.join(_spelled(axis, lengths) for axis in fewest)},) or {wanted}"
        others = " and ".join(f"{name} of shape {shape}" for name, shape in zip(names, shapes[:culprit]))
        return ValueError(
            f"{function} needs {names[min(culprit, len(names) - 1)]} to have shape {wanted}"
            f"{others and ' beside ' + others}, not {shapes[culprit]}"
        )


def _arrays(text: str) -> list[tuple[str, Core]]:
    return [(name, tuple(core.replace(",", " ").split())) for name, core in _ARRAY.findall(text)]


def is_trailing(core: Core) -> bool:
    """Whether a core is a fixed number of last axes."""
    return all(_LENGTH.fullmatch(axis) and axis not in ("axis", "axes") for axis in core)


def present_axes(core: Core, ndim: int) -> Core:
    return core if ndim >= len(core) else tuple(axis for axis in core if axis[-1] != "?")


def length_of(axis: str) -> tuple[str, int]:
    """The name of an axis's length, and what is added to it."""
    name, offset = _LENGTH.findall(axis)[0]
    return name, int(offset or 0)


def _length(axis: str, lengths: Mapping[str, int]) -> int:
    name, offset = length_of(axis)
    return max(lengths[name] + offset, 0)


def _bind(core: Core, shape: Shape, lengths: dict[str, int]) -> bool:
    """Note the lengths that are new, and say whether the others agree. `n-1` must come after an `n`."""
    for axis, length in zip(core, shape):
        lengths.setdefault(length_of(axis)[0], length)
    return shape == tuple(_length(axis, lengths) for axis in core)


def _spelled(axis: str, lengths: Mapping[str, int]) -> str:
    return str(_length(axis, lengths)) if length_of(axis)[0] in lengths else axis.removesuffix("?")


ELEMENTWISE = Signature("*x() -> ()")
#: Of an op that takes its arrays whole.
OPAQUE = Signature("*x(...) -> (...)")
