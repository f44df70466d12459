"""A call, taken apart into its arrays and a description of all the rest."""

import functools
import inspect
import itertools
import json
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._core import PYTHON_SCALARS, Call, GradientLostError, Portable, as_array
from nbops._core.bridge import PORTABLE, holds_foreign, is_recorded, library_of
from nbops._core.deferred import member_of, recipe_of
from nbops.interop._axes import COLUMN, COUNTS, ROLES, ROW, SIZES, WHOLE, roles_in
from nbops.random import split

#: How many plans, and dry runs of them, are remembered. A Python scalar that changes makes a new one.
REMEMBERED = 1024


class Plan:
    """A public call as a function of its arrays. It is defined by its `text`, which is JSON: so it can be
    hashed, sent to a worker, and be an argument in a compiled graph.

    Attributes
    ----------
    name
        Of the function, method or attribute.
    roles
        Of each array, from `_axes`.
    listed
        Whether that table knows every function in the call.
    sized_by
        The parameter through which the shape of the result depends on the data, if there is one.
    has_key
        Whether the last array is the key of a `sample`.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._root, self.roles, self.listed, self.sized_by = json.loads(text)
        self.name: str = self._root.get("member") or PORTABLE[self._root["function"]].__name__
        self.has_key: bool = self.name == "sample" and self.roles[-1:] == [WHOLE]

    def __call__(self, *arrays: Any, **settings: Any) -> Any:
        """The call on these arrays, plain or traced, with `settings` in place of its own."""
        return _make(self._root, arrays, settings)

    def setting(self, name: str) -> Any:
        """The value of an argument that holds no array, or its default."""
        if name in self._root["arguments"]:
            return _build(self._root["arguments"][name], ())
        return _signature(PORTABLE[self._root["function"]]).parameters[name].default

    def cores(self, ndims: Sequence[int]) -> tuple[int, ...] | None:
        """For arrays of these ranks, how many trailing axes of each belong to one member of the batch.

        The other axes broadcast, and are the first axes of every result. None if the call is of another kind.
        """
        cores = [min(max(n, 1), 2) if role in (COLUMN, ROW) else role for role, n in zip(self.roles, ndims)]
        fit = all(type(core) is int and core <= n for core, n in zip(cores, ndims))
        return tuple(cores) if fit and self.listed and not self.sized_by else None

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (self.text,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plan) and other.text == self.text

    def __hash__(self) -> int:
        return hash(self.text)


@functools.lru_cache(REMEMBERED)
def parse(text: str) -> Plan:
    return Plan(text)


def _one_key(generator: np.random.Generator) -> Any:
    return split(generator, 1)[0]


def plan_of(call: Call, key_from: Callable[[np.random.Generator], Any] = _one_key) -> tuple[Plan, list[Any]]:
    """The plan, and its arrays: the foreign ones as they are, and all other data as ndarrays.

    A compiled graph or a worker cannot share a Generator, so `key_from` draws a key from it here and now.
    """
    writer = _Writer(key_from)
    root = writer.call(call)
    return parse(json.dumps([root, writer.roles, writer.listed, writer.sized_by])), writer.arrays


def without_out(call: Call) -> tuple[Call, Any]:
    """The call without its `out` argument, which no plan takes; and that argument, or None."""
    names = () if call.function is member_of else tuple(_signature(call.function).parameters)
    if "out" in names[: len(call.args)]:
        at = names.index("out")
        return call._replace(args=(*call.args[:at], None, *call.args[at + 1 :])), call.args[at]
    kwargs = dict(call.kwargs)
    out = kwargs.pop("out", None) if {"out", "kwargs"} & set(names) else None
    return call._replace(kwargs=kwargs), out


@functools.cache
def _signature(function: Callable[..., Any], member: str | None = None) -> inspect.Signature:
    """Of a function, or of a member of a class without its `self`."""
    if member is None:
        return inspect.signature(function)
    found = getattr(function, member)
    if inspect.isfunction(found):
        return inspect.signature(functools.partial(found, None))
    return inspect.signature(found) if callable(found) else inspect.Signature()


@functools.cache
def _name_in_table(function: Any, member: str | None) -> str:
    """A subclass goes by the name of the class whose code it runs. A user's own code has no name there."""
    code = getattr(function, member or "__init__") if isinstance(function, type) else function
    code = getattr(code, "fget", code)
    if not code.__module__.startswith("nbops."):
        return ""
    if member is None:
        return code.__qualname__.partition(".")[0]
    return qualified if (qualified := f"{function.__name__}.{member}") in ROLES else member


class _Writer:
    """Describes a call as JSON data, and collects its arrays on the way."""

    def __init__(self, key_from: Callable[[np.random.Generator], Any]) -> None:
        self._key_from = key_from
        self.arrays: list[Any] = []
        self.roles: list[int | str] = []
        self.listed = True
        self.sized_by: str | None = None

    def call(self, call: Call) -> dict[str, Any]:
        function: Any = call.function
        args, member, node = call.args, None, {}
        if function is member_of:
            (owner, member), args = args[:2], args[2:]
            function = owner if isinstance(owner, type) else type(owner)
            node = {"member": member, "owner": None if owner is function else self.call(recipe_of(owner))}
        signature = _signature(function, member)
        arguments = signature.bind(*args, **call.kwargs).arguments
        if arguments.get("out") is not None:
            raise TypeError("out is not supported with this library's arrays; use the returned value")
        roles = roles_in(_name_in_table(function, member), arguments)
        self.listed &= roles is not None
        for size in SIZES:
            if size in signature.parameters and arguments.get(size) is None:
                self.sized_by = size
        described = {
            name: self.argument(x, name, _guessed_role(x) if roles is None else roles.get(name))
            for name, x in arguments.items()
        }
        return node | {"function": function._portable_name, "arguments": described}

    def argument(self, x: Any, name: str, role: Any) -> Any:
        if isinstance(x, Portable):
            return self.call(recipe_of(x))
        if role is None or x is None or type(x) in PYTHON_SCALARS or _is_symbolic(x):
            return _setting(x, name)
        if isinstance(role, tuple):
            if isinstance(x, tuple) or (isinstance(x, list) and role[0] != role[-1]):
                return {"tuple": [self.argument(y, name, r) for y, r in zip(x, itertools.cycle(role))]}
            role = role[0]
        if holds_foreign(x):
            return [self.argument(y, name, WHOLE) for y in x]
        if isinstance(x, np.random.Generator):
            x = self._key_from(x)
        if not library_of(x):
            x = as_array(x, name)
            if role == COUNTS:
                return x.tolist()
        if role == COUNTS:
            self.sized_by = name
        self.arrays.append(x)
        self.roles.append(role)
        return {"array": len(self.arrays) - 1}


def _guessed_role(x: Any) -> str | None:
    return WHOLE if library_of(x) or holds_foreign(x) or isinstance(x, np.ndarray) else None


def _is_symbolic(x: Any) -> bool:
    """What torch.compile passes for a number that has changed. To convert it is to compile for its value."""
    return type(x).__name__ in ("SymInt", "SymFloat", "SymBool")


def _setting(x: Any, name: str) -> Any:
    if x is None or type(x) in (bool, int, float, str):
        return x
    if type(x) is complex:
        return {"complex": [x.real, x.imag]}
    if _is_symbolic(x):
        return {"SymInt": operator.index, "SymFloat": float, "SymBool": bool}[type(x).__name__](x)
    if name.endswith("dtype"):
        return {"dtype": np.dtype(str(x).removeprefix("torch.") if type(x).__module__ == "torch" else x).str}
    if isinstance(x, dict):
        return {"dict": {key: _setting(value, key) for key, value in x.items()}}
    if isinstance(x, tuple | list | range):
        items = [_setting(item, name) for item in x]
        return items if isinstance(x, list) else {"tuple": items}
    if library_of(x) == "torch" and is_recorded(x):  # JAX's tracers refuse for themselves
        raise GradientLostError(f"{name} is a setting, and has no gradient; detach it")
    if hasattr(x, "tolist"):  # not a Dask array, which would have to be computed
        return _setting(x.tolist(), name)
    raise TypeError(f"{name} cannot be a {type(x).__name__} in a call on another library's arrays")


def _build(node: Any, arrays: Sequence[Any]) -> Any:
    match node:
        case {"array": index}:
            return arrays[index]
        case {"function": _}:
            return _make(node, arrays, {})
        case {"tuple": items}:
            return tuple(_build(item, arrays) for item in items)
        case {"dict": items}:
            return {key: _build(item, arrays) for key, item in items.items()}
        case {"dtype": code}:
            return np.dtype(code)
        case {"complex": parts}:
            return complex(*parts)
        case list():
            return [_build(item, arrays) for item in node]
    return node


def _make(node: dict[str, Any], arrays: Sequence[Any], settings: dict[str, Any]) -> Any:
    function, member = PORTABLE[node["function"]], node.get("member")
    arguments = {name: _build(x, arrays) for name, x in node["arguments"].items()} | settings
    bound = inspect.BoundArguments(_signature(function, member), arguments)
    if member is None:
        return function(*bound.args, **bound.kwargs)
    owner = function if node["owner"] is None else _make(node["owner"], arrays, {})
    return member_of(owner, member, *bound.args, **bound.kwargs)


def arrays_in(result: Any) -> tuple[Any, ...]:
    """A public function gives one array, or a flat sequence of them."""
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def with_arrays(result: Any, arrays: Sequence[Any]) -> Any:
    """The like of `result`, which may be a named tuple, with other arrays."""
    if not isinstance(result, tuple | list):
        return arrays[0]
    return getattr(result, "_make", type(result))(arrays)
