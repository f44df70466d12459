"""Which axes of each array belong to one member of a batch, and which broadcast.

The notation is that of NumPy's generalised ufuncs, with a name for each input: `a(n,n), b(n,k?) -> (n,k?)`.

=================  =====================================================================================
`x()`              no core axis
`a(m,n)`           the last two axes; lengths of one name are equal, and `n-1` is one less than `n`
`-> (m+n-1, m&n)`  a sum of lengths, and the lesser of two
`b(n,k?)`          an axis that an array of too few axes lacks, as do the results then
`x(axis)`          the axis that the argument `axis` names; `x(axes)` for any number of them
`x(...)`           all the axes, so that there is no batch
`x(batch_dims:)`   all but so many first axes
`*x()`             any number of inputs: all of a function's parameters but its flags and `out`
`pair[0](n)`       an element of an argument that is a tuple
`-> (k)`           a length that no input has is the argument of that name, or found from the data
=================  =====================================================================================
"""

import inspect
import re
from collections.abc import Mapping, Sequence

import numpy as np

from nbops._core.dispatch import Shape

#: The names of an array's core axes.
Core = tuple[str, ...]
WHOLE: Core = ("...",)

_ARRAY = re.compile(r"([^\s(),]*)\(([^()]*)\)")
_LENGTH = re.compile(r"(\w+)(?:([+&])(\w+))?(-\d+)?\??")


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

    def cores_of(self, parameter: inspect.Parameter) -> dict[int | None, Core]:
        """A parameter's core under the key None, or those of its elements by index. Empty for a setting."""
        if "*x" in self.inputs:
            is_setting = parameter.name == "out" or type(parameter.default) is bool
            return {} if is_setting else {None: self.inputs["*x"]}
        found = ((name.lstrip("*").rstrip("]").partition("["), core) for name, core in self.inputs.items())
        return {int(i) if i else None: core for (name, _, i), core in found if name == parameter.name}

    def cores(self, count: int) -> list[Core]:
        """Of the first `count` inputs."""
        cores = list(self.inputs.values())
        return (cores + cores[-1:] * count)[:count]

    def match(
        self, function: str, shapes: Sequence[Shape], error: type[ValueError] = ValueError
    ) -> tuple[Shape, dict[str, int]]:
        """The batch shape, and the length of each core axis that is there. All cores must be trailing.

        An array that is wrong on its own raises `error`, and one that does not fit the others a `ValueError`.
        """
        cores, names = self.cores(len(shapes)), list(self.inputs)
        lengths: dict[str, int] = {}
        batches: list[Shape] = []
        fitting: list[str] = []
        # Those with plain axes set the lengths. A right side, which may be a vector, is blamed last.
        for i in sorted(range(len(cores)), key=lambda i: [mark in str(cores[i]) for mark in "?-"]):
            name, shape, known = names[min(i, len(names) - 1)], shapes[i], dict(lengths)
            core = present_axes(cores[i], len(shape))
            if (
                len(shape) < len(core)
                or None in shape
                or not _bind(core, shape[len(shape) - len(core) :], lengths)
            ):
                beside = " beside " + " and ".join(fitting) if fitting else ""
                wanted, hint = _spelled(cores[i], known), _hint(name, cores[i], shape, known)
                raise (ValueError if fitting else error)(
                    f"{function} needs {name} to have shape {wanted}{beside}, not {shape}{hint}"
                )
            batches.append(shape[: len(shape) - len(core)])
            fitting.append(f"{name} of shape {shape}")
        try:
            return np.broadcast_shapes(*batches), lengths
        except ValueError:
            listed = " and ".join(map(str, shapes))
            raise ValueError(f"{function} cannot broadcast the batch axes of the shapes {listed}") from None

    def result_shapes(self, batch: Shape, lengths: Mapping[str, int]) -> list[Shape]:
        return [
            batch
            + tuple(axis_length(axis, lengths) for axis in core if axis[-1] != "?" or axis[:-1] in lengths)
            for core in self.results
        ]


def _arrays(text: str) -> list[tuple[str, Core]]:
    return [(name, tuple(core.replace(",", " ").split())) for name, core in _ARRAY.findall(text)]


def is_trailing(core: Core) -> bool:
    """Whether a core is a fixed number of last axes."""
    return all(_LENGTH.fullmatch(axis) and axis not in ("axis", "axes") for axis in core)


def present_axes(core: Core, ndim: int) -> Core:
    return core if ndim >= len(core) else tuple(axis for axis in core if axis[-1] != "?")


def terms_of(axis: str) -> tuple[str, str, str, int]:
    """`m+n-1` as ("m", "+", "n", -1), and `n` as ("n", "", "", 0)."""
    first, sign, second, offset = _LENGTH.findall(axis)[0]
    return first, sign, second, int(offset or 0)


def optional_axis(core: Core) -> int | None:
    """The position, from the end, of the axis that an array may lack."""
    return next((i - len(core) for i, axis in enumerate(core) if axis[-1] == "?"), None)


def axis_length(axis: str, lengths: Mapping[str, int]) -> int:
    first, sign, second, offset = terms_of(axis)
    length = int(first) if first.isdigit() else lengths[first]
    if sign:
        length = length + lengths[second] if sign == "+" else min(length, lengths[second])
    return max(length + offset, 0)


def _bind(core: Core, shape: Shape, lengths: dict[str, int]) -> bool:
    """Note the lengths that are new, and say whether the others agree."""
    for axis, length in zip(core, shape):
        lengths.setdefault(terms_of(axis)[0], length)
    return shape == tuple(axis_length(axis, lengths) for axis in core)


def _spelled(core: Core, lengths: Mapping[str, int]) -> str:
    """The shapes that would do, as in "(3,) or (..., 3, k)"."""
    words = {x: str(axis_length(x, lengths)) if terms_of(x)[0] in lengths else x.rstrip("?") for x in core}
    whole, fewest = f"(..., {', '.join(map(words.__getitem__, core))})", present_axes(core, 0)
    return whole if fewest == core else f"({''.join(words[axis] + ',' for axis in fewest)}) or {whole}"


def _hint(name: str, core: Core, shape: Shape, lengths: Mapping[str, int]) -> str:
    are_vectors = len(core) == 2 and core[1][-1] == "?" and shape[-1:] == (lengths.get(core[0]),)
    return f"; for a batch of vectors, use {name}[..., None]" if are_vectors else ""


ELEMENTWISE = Signature("*x() -> ()")
#: Of an op that takes its arrays whole.
OPAQUE = Signature("*x(...) -> (...)")
