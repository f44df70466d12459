"""How a call on another library's arrays, which are called foreign, gets to that library's bridge.

A bridge takes a whole public call, not an op at a time. Checks and choices that depend on values then run
where the values are, also under `jit`, `torch.compile` and Dask's scheduler.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from nbops._core.classes import StandIn, is_pandas, redefines_arithmetic, require_positional
from nbops._core.dispatch import ARRAY_TYPES, Function, GradientLostError, Shape, is_wrapper
from nbops._core.op import Op
from nbops._core.signature import ELEMENTWISE, Signature

#: Every function and class that takes foreign arrays, by the `_portable_name` that a compiled graph uses.
PORTABLE: dict[str, Callable[..., Any]] = {}
#: Called with each portable function that is defined from now on. Numba must know a name before it meets it.
LISTENERS: list[Callable[[Callable[..., Any]], None]] = []
_NATIVE = frozenset(
    (np.ndarray, np.float64, np.float32, np.int64, float, int, bool, complex, str, type, type(None))
)
_ARRAY_CLASSES = (
    ("torch", "torch", "Tensor"),
    ("jax", "jax", "Array"),
    ("dask", "dask.array", "Array"),
    ("dask", "dask.array.core", "Array"),
)
_BRIDGES = {
    "jax": "nbops.interop._jax",
    "dask": "nbops.interop._dask",
    "gpu": "nbops._gpu",
    "labelled": "nbops.autodiff.labelled",
}
# A longer sequence is data, and too slow to search: only its first and last elements are looked at.
_LONGEST_SEARCHED = 8


class Call(NamedTuple):
    """A call that has not been made. With its foreign arrays replaced, `function` does the work itself."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def make(self, convert: Callable[[Any], Any]) -> Any:
        """Make the call with `convert(x)` for each argument x, also in sequences and in recipes."""

        def converted(x: Any) -> Any:
            if holds_foreign(x):
                return list(map(converted, x)) if type(x) is list else tuple(map(converted, x))
            return x._recipe.make(convert) if is_deferred(x) else convert(x)

        return self.function(*map(converted, self.args), **{k: converted(x) for k, x in self.kwargs.items()})

    def leaves(self) -> list[Any]:
        """The arguments, with short sequences and recipes opened."""
        return _leaves((*self.args, *self.kwargs.values()) if self.kwargs else self.args, whole=True)


class Bridge(Protocol):
    """A module that takes the calls on one library's arrays."""

    def run(self, call: Call) -> Any:
        """The call's result, in that library's arrays."""

    def inspect(self, call: Call) -> Any:
        """A result that holds no array, such as a shape. It raises for shapes that do not fit."""


class Deferrable:
    """An object that, if it is made from foreign arrays, keeps the call that makes it as its `_recipe`."""

    __slots__ = ()
    _recipe: Call | None = None


# By a call's function and the types of its arguments, where none of those holds arrays.
_BY_TYPES: dict[tuple[Any, ...], Bridge] = {}


def is_deferred(x: Any) -> bool:
    return isinstance(x, Deferrable) and x._recipe is not None


def _leaves(items: Sequence[Any], whole: bool = False) -> list[Any]:
    found = []
    for x in items if whole or len(items) <= _LONGEST_SEARCHED else (items[0], items[-1]):
        if not isinstance(x, (tuple, list, Deferrable)):
            found.append(x)
        elif isinstance(x, Deferrable):
            found += [x] if x._recipe is None else x._recipe.leaves()
        else:
            found += _leaves(x)
    return found


def holds_foreign(x: object) -> bool:
    """Whether `x` is a tuple or a list with foreign arrays in it."""
    return isinstance(x, (tuple, list)) and any(library_of(leaf) for leaf in _leaves(x))


def is_on_gpu(x: Any) -> bool:
    """Whether `x` is some library's CUDA array."""
    if type(x) in _NATIVE:
        return False
    if _is_instance(x, "torch", "Tensor"):
        return x.is_cuda  # the interface raises for a tensor that requires grad
    if is_pandas(x):  # which is slow to say that it lacks an attribute
        return False
    return hasattr(x, "__cuda_array_interface__")


def _is_instance(x: object, module: str, name: str) -> bool:
    """`isinstance` that imports nothing: no object has a class from a module that is not loaded."""
    return module in sys.modules and isinstance(x, getattr(sys.modules[module], name, ()))


def is_compiling() -> bool:
    """Whether torch.compile would trace what the caller calls, and replace its NumPy by torch's imitation.

    It does so also below a frame that it has given up on, which only its frame hook shows.
    """
    if "torch._dynamo" not in sys.modules:
        return False
    torch = sys.modules["torch"]
    try:
        return torch.compiler.is_dynamo_compiling() or bool(
            torch._C._dynamo.eval_frame.get_eval_frame_callback()
        )
    except AttributeError:  # a call on NumPy arrays must work beside any release of torch
        return False


def library_of(x: object) -> str | None:
    """The name of the bridge that `x` needs: "torch", "jax", "dask", "gpu", or None."""
    if type(x) in _NATIVE:
        return None
    for library, module, name in _ARRAY_CLASSES:
        if _is_instance(x, module, name):
            return library
    return "gpu" if type(x) not in ARRAY_TYPES and is_on_gpu(x) else None


def has_own_meaning(x: object) -> bool:
    """Whether `x` is of an array class that redefines arithmetic, and that no library's bridge takes."""
    kind: type = type(x)
    return redefines_arithmetic(kind) and library_of(x) is None


def load_bridge(library: str) -> Any:
    """The one place where a lower layer imports higher ones. torch.compile follows only literal imports."""
    if library == "torch":
        import nbops.interop._torch as bridge

        return bridge
    return importlib.import_module(_BRIDGES[library])


class _AsPlainData:
    """The bridge for a call that no other library can take over: their arrays are read as NumPy's."""

    @staticmethod
    def run(call: Call) -> Any:
        make = load_bridge("torch").make_eagerly if is_compiling() else Call.make
        return make(call, lambda x: np.asarray(x) if library_of(x) else x)

    inspect = run


def bridge_for(call: Call) -> Bridge | None:
    """The bridge that takes this call, or None if it has no foreign array."""
    kinds = (
        None if is_compiling() else (call.function, *map(type, call.args), *map(type, call.kwargs.values()))
    )
    if kinds and (known := _BY_TYPES.get(kinds)):
        return known
    leaves = call.leaves()
    libraries = sorted(filter(None, {library_of(x) for x in leaves}))
    if not libraries:
        return _AsPlainData if is_compiling() or (call.args and is_deferred(call.args[0])) else None
    ours = any(type(x) in ARRAY_TYPES or isinstance(x, StandIn) for x in leaves) or _is_for_ragged(call)
    if len(libraries) == 1 and not ours:
        bridge = load_bridge(libraries[0])
        given = (*call.args, *call.kwargs.values())
        if kinds and all(type(x) in _NATIVE or library_of(x) in ("torch", "jax") for x in given):
            _BY_TYPES[kinds] = bridge
        return bridge
    if len(libraries) > 1 and libraries != ["gpu", "torch"]:
        raise TypeError(f"one call cannot mix {' and '.join(libraries)} arrays; convert them to one library")
    if libraries == ["dask"]:
        raise TypeError(
            "a Dask array cannot go to nbops.ragged, or beside a ragged or traced array: .compute() it, "
            "or for a gradient over chunks use nbops.interop.dask.value_and_grad"
        )
    if any(map(is_recorded, leaves)):
        raise GradientLostError(
            f"a {libraries[-1]} array that is being differentiated or compiled cannot go to nbops.ragged, "
            "or beside a ragged, traced or CuPy array: its gradient would be lost. Detach it"
        )
    return load_bridge("gpu") if any(library_of(x) and is_on_gpu(x) for x in leaves) else _AsPlainData


def _is_for_ragged(call: Call) -> bool:
    if getattr(call.function, "__module__", "").startswith("nbops.ragged"):
        return True
    for x in (*call.args, *call.kwargs.values()) if call.kwargs else call.args:
        if isinstance(x, Deferrable) and x._recipe is not None and _is_for_ragged(x._recipe):
            return True
    return False


def is_recorded(x: Any) -> bool:
    """Whether a derivative, in either mode, may be lost by reading the values of `x`."""
    if library_of(x) != "torch":
        return _is_instance(x, "jax.core", "Tracer")
    return x.requires_grad or sys.modules["torch"].autograd.forward_ad.unpack_dual(x).tangent is not None


def all_native(args: Sequence[Any], kwargs: dict[str, Any] | None = None) -> bool:
    """Whether a call surely needs no bridge. This is the quick test that most calls pass."""
    for x in (*args, *kwargs.values()) if kwargs else args:
        kind = type(x)
        if kind in _NATIVE:
            continue
        if kind is list or kind is tuple:
            if not all_native(x if len(x) <= _LONGEST_SEARCHED else (x[0], x[-1])):
                return False
        elif isinstance(x, Deferrable):
            if x._recipe is not None:
                return False
        elif kind not in ARRAY_TYPES:
            return False
    return "torch._dynamo" not in sys.modules or not is_compiling()


def register(function: Any) -> None:
    """Users may make several classes of one name, which must stay apart."""
    name = function.__name__
    function._portable_name = f"{name}#{len(PORTABLE)}" if name in PORTABLE else name
    PORTABLE[function._portable_name] = function


#: A signature, its text, an op that has it, or a function from a call's arguments to its text. Of an
#: array among those it may read only the dtype and the number of axes.
Declared = Signature | str | Op | Callable[[Mapping[str, Any]], str] | None


def takes(
    declared: Declared, dask: Callable[..., Any] | None = None, batch: Callable[..., Shape] | None = None
) -> Callable[[Function], Function]:
    """Say which parameters of a public function or method are arrays, and which of their axes are core axes.

    `vmap`, Dask's chunks and the shapes of results follow from that. Any other parameter is a setting, which
    must be known in advance. With None nothing is known, and each array is taken whole.

    `dask(function, **arguments)` builds the graph of a call that reaches across chunks, or gives
    NotImplemented for one that does not. A method that only repeats its object over a larger batch has
    `batch(own_batch_shape, *arguments)`, which checks the arguments and gives that batch's shape.
    """
    if isinstance(declared, Op):
        dask, declared = dask or declared.dask, declared.signature

    def declare(function: Any) -> Any:
        function._signature = Signature(declared) if isinstance(declared, str) else declared
        function._dask, function._batch = dask, batch
        return function

    return declare


_parsed = functools.cache(Signature)


def signature_of(function: Any, arguments: Mapping[str, Any]) -> Signature | None:
    declared = getattr(function, "_signature", None)
    return _parsed(declared(arguments)) if callable(declared) else declared


def portable(declared: Declared, dask: Callable[..., Any] | None = None) -> Callable[[Function], Function]:
    """Let a public function take other libraries' arrays, and be called in `@njit`. See `takes`."""
    return lambda function: _with_bridges(takes(declared, dask)(function))


def _with_bridges(function: Function) -> Function:
    @functools.wraps(function)
    def entry(*args: Any, **kwargs: Any) -> Any:
        if all_native(args, kwargs):
            return function(*args, **kwargs)
        if (bridge := bridge_for(call := Call(entry, args, kwargs))) is not None:
            return bridge.run(call)
        leaves = call.leaves()
        if any(map(has_own_meaning, leaves)):
            if (signature := signature_of(function, {})) and signature.text == ELEMENTWISE.text:
                require_positional(function.__name__, (*args, *kwargs.values()))
            if any(is_wrapper(x) or isinstance(x, StandIn) for x in leaves):
                return load_bridge("labelled").run(Call(function, args, kwargs))
        return function(*args, **kwargs)

    register(entry)
    for announce in LISTENERS:
        announce(entry)
    return cast(Function, entry)
