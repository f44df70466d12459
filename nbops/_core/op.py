"""The record that declares an op. The tape, the array types and the generic tests all read it."""

import functools
import math
import pkgutil
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from nbops._core.dispatch import ARRAY_TYPES, Array, Shape, is_mapped
from nbops._core.signature import ELEMENTWISE, OPAQUE, Signature

#: For each input of an op, whether its gradient is needed.
Wanted = tuple[bool, ...]
#: For each input of an op, its gradient; None stands for zero or for not wanted.
Gradients = tuple[Array | None, ...]
Reads = Literal["both", "inputs", "output", "neither"]
Kink = Literal["absolute", "maximum", "minimum", "cone"]
#: The inputs and the parameters of a call.
Example = tuple[tuple[Any, ...], dict[str, Any]]


class Spec(NamedTuple):
    """All of an array but its elements."""

    shape: Shape
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def _module_being_imported() -> str:
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "<module>")
    return next((frame.f_globals.get("__name__", "") for frame in frames), "")


@dataclass(frozen=True, eq=False, slots=True)
class Op:
    """A primitive, called as `op(*inputs, **params)`. Only inputs may be traced or of a foreign type.

    Attributes
    ----------
    cpu
        Computes an array, or a tuple of them, from NumPy inputs, which it leaves unchanged.
    adjoint
        `adjoint(g, out, wanted, *inputs, **params)` gives `Gradients`, computed with ops, so that it
        can itself be differentiated. With several results, `g` is a tuple in which an unused one has
        None. The caller sums each gradient to its input's shape and casts it to its dtype; one that
        lacks axes is broadcast. None declares results that are constant almost everywhere.
    result
        `result(*inputs, **params)` gives the `Spec` of the result, or a tuple of them, from the
        inputs' shapes and dtypes alone. None where `cpu` is one call into NumPy or SciPy, and where
        the shape depends on the data.
    signature
        Which axes of each input and result are the op's own. The others broadcast, and may be mapped.
    reads
        The values that the adjoint needs. The tape keeps only the shape and dtype of the others.
    cuda
        As `cpu`, when some input is a device array. None where `cpu` is NumPy's call, which a device
        array hands to CuPy, and where there is no kernel for a GPU.
    njit
        As `cpu`, on the symbols that stand for a compiled function's values.
    dask
        The `dask` of `portable`, for an op that must combine chunks.
    kernel
        The mathematics, from which a family made the functions above: a `Formula` or a `Reduction`.
    examples
        For a dtype, calls that between them reach each of the op's loops. `precompile` makes them.
    module
        Where the op is declared.
    kink
        The kind of point at which the op has no derivative, and its adjoint follows a convention: the 0
        of an absolute value, a tie in an extremum, or the tip of a cone such as a norm's.
    """

    name: str
    cpu: Callable[..., Any]
    adjoint: Callable[..., Gradients] | None
    result: Callable[..., Any] | None = None
    signature: Signature = OPAQUE
    reads: Reads = "both"
    cuda: Callable[..., Any] | None = None
    njit: Callable[..., Any] | None = None
    dask: Callable[..., Any] | None = None
    kernel: Any = None
    kink: Kink | None = None
    examples: Callable[[np.dtype], Iterable[Example]] | None = None
    module: str = field(default_factory=_module_being_imported)

    def __post_init__(self) -> None:
        if OPS.setdefault(self.name, self) is not self:
            raise ValueError(f"there is already an op named {self.name}")

    def __call__(self, *inputs: Any, **params: Any) -> Any:
        outermost = None
        for x in inputs:
            if type(x) in ARRAY_TYPES:
                kind = ARRAY_TYPES[type(x)]
                if outermost is None or kind.nesting > outermost.nesting:
                    outermost = kind
        if outermost is not None:
            return outermost.apply(self, inputs, params)
        return self.cpu(*inputs, **params) if params else self.cpu(*inputs)


OPS: dict[str, Op] = {}


def on_first_use(name: str, *args: Any) -> Callable[..., Any]:
    """The function "module:name", with `args` first. A CUDA kernel's module is imported on first use."""
    resolved = functools.cache(lambda: pkgutil.resolve_name(name))
    return lambda *inputs, **params: resolved()(*args, *inputs, **params)


def no_further_derivative(what: str) -> Callable[..., Gradients]:
    """The adjoint of an op that computes the highest derivative that is supported."""

    def adjoint(*args: Any, **params: Any) -> Gradients:
        raise NotImplementedError(f"nbops has no {what}")

    return adjoint


#: An array's values, cut off from every tape, to check or to choose a method by. Not a copy.
untraced = Op("untraced", lambda x: x, None, signature=ELEMENTWISE)


def all_members(x: Any) -> Any:
    """Under `vmap`, the values of `x` in the whole batch, to choose a way that is right for any member."""
    while is_mapped(x):
        x = untraced(x).value
    return x
