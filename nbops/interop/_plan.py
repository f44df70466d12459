"""A call, taken apart into its arrays and a description of all the rest."""

import functools
import inspect
import json
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._core import PYTHON_SCALARS, Array, Call, GradientLostError, Portable, as_array
from nbops._core.bridge import PORTABLE, holds_foreign, is_recorded, library_of, signature_of
from nbops._core.deferred import member_of, recipe_of
from nbops._core.signature import WHOLE, Core, is_trailing, present_axes
from nbops.random import split

#: How many plans, and dry runs of them, are cached. A Python scalar that changes makes a new one.
CACHE_SIZE = 1024
# The node that holds the arguments of `*args` and of `**kwargs`.
_VARIADIC: dict[Any, str] = {inspect.Parameter.VAR_POSITIONAL: "tuple", inspect.Parameter.VAR_KEYWORD: "dict"}
#: A JSON object that describes a call.
Node = dict[str, Any]
#: What `Signature.cores_of` gives for a parameter.
Cores = dict[int | None, Core]
#: From a plan's arrays to the value of one node.
Maker = Callable[[Sequence[Array]], Any]
# Their `repr` tells apart what `==` does not: 1, 1.0 and True, and the two zeros.
_LITERALS = frozenset((*PYTHON_SCALARS, str, type(None)))
# A longer sequence is data.
_LONGEST_SETTING = 8
# Plans by their calls' form, which is ten times as quick to find; and whether an array is a NumPy scalar.
_BY_FORM: dict[tuple[Any, ...] | None, tuple["Plan", bool]] = {}


class Plan:
    """A public call as a function of its arrays. It is defined by its `text`, which is JSON: so it can be
    hashed, sent to a worker, and be an argument in a compiled graph.

    Attributes
    ----------
    name
        Of the function, method or attribute.
    cores
        Of each array, from the signatures.
    is_declared
        Whether every function in the call has a signature.
    is_member
        Whether it is a method or an attribute.
    is_exact
        Whether the function promises that no result is rounded.
    sized_by
        The parameter through which the shape of the result depends on the data, if there is one.
    draws, has_key
        Whether the call takes a random key, and so puts its batch axes last; whether that is the last array.
    draw_axes
        The axes of a single draw, which come after even those.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._root, cores, self.is_declared, self.sized_by, self.draws, self.has_key, self.draw_axes = (
            json.loads(text)
        )
        self.cores: list[Core] = list(map(tuple, cores))
        function = PORTABLE[self._root["function"]]
        self.name: str = self._root.get("member") or function.__name__
        self.is_member = "member" in self._root
        self.is_exact: bool = getattr(function, "_is_exact", False)
        self._make = _caller(self._root)

    def __call__(self, *arrays: Array, **settings: Any) -> Any:
        """The call on these arrays, plain or traced, with `settings` in place of its own."""
        if not settings:
            return self._make(arrays)
        changed = {name: _setting(x, name) for name, x in settings.items()}
        return _caller(self._root | {"arguments": self._root["arguments"] | changed})(arrays)

    def setting(self, name: str) -> Any:
        """The value of an argument that holds no array, or its default."""
        if name in self._root["arguments"]:
            return _maker(self._root["arguments"][name])(())
        return _python_signature(PORTABLE[self._root["function"]]).parameters[name].default

    def core_ndims(self, ndims: Sequence[int]) -> tuple[int, ...] | None:
        """For arrays of these ranks, how many trailing axes of each belong to one member of the batch.

        The other axes broadcast, and are the first axes of every result. None if the call is of another kind.
        """
        count = len(self.cores) - self.has_key
        found = [len(present_axes(core, n)) for core, n in zip(self.cores[:count], ndims)]
        fit = all(map(is_trailing, self.cores[:count])) and all(map(operator.le, found, ndims))
        return (*found, *ndims[count:]) if fit and self.is_declared and not self.sized_by else None

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (self.text,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plan) and other.text == self.text

    def __hash__(self) -> int:
        return hash(self.text)


@functools.lru_cache(CACHE_SIZE)
def parse(text: str) -> Plan:
    return Plan(text)


def _one_key(generator: np.random.Generator) -> Array:
    return split(generator, 1)[0]


def plan_of(call: Call, key_from: Callable[[np.random.Generator], Any] = _one_key) -> tuple[Plan, list[Any]]:
    """The plan, and its arrays: the foreign ones as they are, and all other data as ndarrays.

    A compiled graph or a worker cannot share a Generator, so `key_from` draws a key from it here and now.
    """
    parts: list[Any] = []
    found: list[Any] = []
    form = tuple(parts) if _add_form(call, parts, found) else None
    if known := _BY_FORM.get(form):
        plan, has_scalars = known
        if has_scalars:
            found = [np.asarray(x) if isinstance(x, np.generic) else x for x in found]
        return plan, found
    writer = _Writer(key_from)
    root = writer.call(call)
    facts = writer.cores, writer.is_declared, writer.sized_by, writer.draws, writer.has_key, writer.draw_axes
    plan = parse(json.dumps([root, *facts]))
    # The form stands for the plan only if no array was read as a setting, and none was made from other data.
    if form and list(map(id, found)) == list(map(id, writer.given)):
        converted = [x for x, y in zip(found, writer.arrays) if y is not x]
        if all(isinstance(x, np.generic) for x in converted):
            if len(_BY_FORM) >= CACHE_SIZE:
                _BY_FORM.clear()
            _BY_FORM[form] = plan, bool(converted)
    return plan, writer.arrays


def _add_form(call: Call, form: list[Any], arrays: list[Any]) -> bool:
    """Add all that a plan depends on to `form`, and the arrays to `arrays`. False if that cannot be told."""
    function, args, kwargs = call
    form += function, len(args), *kwargs, None
    for x in (*args, *kwargs.values()) if kwargs else args:
        kind = type(x)
        if kind in _LITERALS:
            form.append(repr(x))
        elif hasattr(kind, "ndim") and hasattr(kind, "dtype"):
            form += kind, x.dtype, x.ndim
            arrays.append(x)
        elif isinstance(x, type | np.dtype):
            form.append((x,))
        elif isinstance(x, Portable):
            form.append(kind)
            if not _add_form(recipe_of(x), form, arrays):
                return False
        elif (
            kind not in (tuple, list)
            or len(x) > _LONGEST_SETTING
            or not _add_form(Call(kind, x, {}), form, arrays)
        ):
            return False
    return True


def without_out(call: Call) -> tuple[Call, Any]:
    """The call without its `out` argument, which no plan takes; and that argument, or None."""
    names = _parameter_names(call.function)
    if "out" in names[: len(call.args)]:
        at = names.index("out")
        return call._replace(args=(*call.args[:at], None, *call.args[at + 1 :])), call.args[at]
    if "out" not in call.kwargs or not {"out", "kwargs"} & set(names):
        return call, None
    kwargs = dict(call.kwargs)
    return call._replace(kwargs=kwargs), kwargs.pop("out")


@functools.cache
def _parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    return () if function is member_of else tuple(_python_signature(function).parameters)


@functools.cache
def _python_signature(function: Callable[..., Any], member: str | None = None) -> inspect.Signature:
    """Of a function, or of a member of a class without its `self`."""
    if member is None:
        return inspect.signature(function)
    found = getattr(function, member)
    if inspect.isfunction(found):
        return inspect.signature(functools.partial(found, None))
    return inspect.signature(found) if callable(found) else inspect.Signature()


@functools.cache
def _declaration(function: Any, member: str | None) -> Any:
    """What `takes` has marked: the function, or the nearest member of that name. A user's code is unknown."""
    if not isinstance(function, type):
        return function
    name = member or "__init__"
    members = [vars(owner)[name] for owner in function.__mro__ if name in vars(owner)]
    codes = [getattr(found, "fget", getattr(found, "__func__", found)) for found in members]
    if not codes[0].__module__.startswith("nbops."):
        return None
    return next((code for code in codes if hasattr(code, "_signature")), None)


class _Writer:
    """Describes a call as JSON data, and collects its arrays on the way."""

    def __init__(self, key_from: Callable[[np.random.Generator], Any]) -> None:
        self._key_from = key_from
        self.arrays: list[Any] = []
        self.given: list[Any] = []  # the same, before any conversion
        self.cores: list[Core] = []
        self.is_declared, self.draws, self.has_key, self.draw_axes = True, False, False, 0
        self.sized_by: str | None = None

    def call(self, call: Call) -> Node:
        if call.function is not member_of:
            return self._bound_call(call.function, None, call.args, call.kwargs)
        owner, member, *args = call.args
        is_class = isinstance(owner, type)
        node = {"member": member, "owner": None if is_class else self.call(recipe_of(owner))}
        return node | self._bound_call(owner if is_class else type(owner), member, args, call.kwargs)

    def _bound_call(
        self, function: Any, member: str | None, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Node:
        """Of a function or a constructor, or else of a `member` of the class `function`."""
        parameters = _python_signature(function, member).parameters
        arguments = _python_signature(function, member).bind(*args, **kwargs).arguments
        if arguments.get("out") is not None:
            raise TypeError("out is not supported with this library's arrays; use the returned value")
        if (signature := signature_of(_declaration(function, member), arguments)) is None:
            self.is_declared = False
            cores = {name: _guessed_cores(x) for name, x in arguments.items()}
        else:
            if "key" in signature.inputs:
                self.draws, self.draw_axes = True, len(signature.results[0])
            cores = {name: signature.cores_of(parameters[name]) for name in arguments}
            # These parameters give a result its length, as `maxlen` and `repeats` do.
            for name in {axis for core in signature.results for axis in core if axis in parameters}:
                x = arguments.get(name)
                if x is None or (cores[name] and (library_of(x) or holds_foreign(x))):
                    self.sized_by = name
                elif cores[name]:  # plain counts are known in advance
                    arguments[name], cores[name] = as_array(x, name).tolist(), {}
        # In the order of the call, as `_add_form` finds the arrays.
        names = [*(name for name in arguments if name not in kwargs), *filter(arguments.__contains__, kwargs)]
        described = {
            name: self._argument(
                arguments[name], name, cores[name], _VARIADIC.get(parameters[name].kind) == "tuple"
            )
            for name in names
        }
        return {"function": function._portable_name, "arguments": described}

    def _argument(self, x: Any, name: str, cores: Cores, is_variadic: bool = False) -> Any:
        if isinstance(x, Portable):
            return self.call(recipe_of(x))
        if not cores or x is None or type(x) in PYTHON_SCALARS or _is_symbolic(x):
            return _setting(x, name)
        if is_variadic:
            return {"tuple": [self._argument(y, name, cores) for y in x]}
        # For a parameter that takes a tuple of arrays of one rank, a list is one array: the first.
        if None not in cores and isinstance(x, tuple if _have_one_rank(cores) else tuple | list):
            parts: Any = ({None: cores[i]} if i in cores else {} for i in range(len(x)))
            return {"tuple": [self._argument(y, name, part) for y, part in zip(x, parts)]}
        if holds_foreign(x):
            return [self._argument(y, name, {None: WHOLE}) for y in x]
        self.given.append(x)
        if isinstance(x, np.random.Generator):
            x = self._key_from(x)
        self.arrays.append(x if library_of(x) else as_array(x, name))
        self.cores.append(next(iter(cores.values())))
        self.has_key = name == "key"
        return {"array": len(self.arrays) - 1}


def _have_one_rank(cores: Cores) -> bool:
    return len(cores) > 1 and len(set(map(len, cores.values()))) == 1


def _guessed_cores(x: object) -> Cores:
    return {None: WHOLE} if library_of(x) or holds_foreign(x) or isinstance(x, np.ndarray) else {}


def _is_symbolic(x: object) -> bool:
    """What torch.compile passes for a number that has changed. To convert it is to compile for its value."""
    return type(x).__name__ in ("SymInt", "SymFloat", "SymBool")


def _setting(x: Any, name: str) -> Any:
    """An argument that is not an array, as JSON data. `_maker` is the inverse."""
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
    if hasattr(x, "tolist"):
        return _setting(x.tolist(), name)
    if library_of(x) == "dask":
        raise TypeError(f"{name} is needed before a graph is built; pass {name}.compute()")
    raise TypeError(f"{name} cannot be a {type(x).__name__} in a call on another library's arrays")


def _maker(node: Any) -> Maker:
    match node:
        case {"array": index}:
            return operator.itemgetter(index)
        case {"function": _}:
            return _caller(node)
        case {"tuple": items} | [*items]:
            kind, parts = list if type(node) is list else tuple, list(map(_maker, items))
            return lambda arrays: kind([make(arrays) for make in parts])
        case {"dict": items}:
            named = {key: _maker(item) for key, item in items.items()}
            return lambda arrays: {key: make(arrays) for key, make in named.items()}
        case {"dtype": code}:
            node = np.dtype(code)
        case {"complex": parts}:
            node = complex(*parts)
    return lambda arrays: node


def _caller(node: Node) -> Maker:
    """The arguments are bound here, once."""
    function: Any = PORTABLE[node["function"]]
    member = node.get("member")
    signature = _python_signature(function, member)
    arguments = {
        name: x[key] if (key := _VARIADIC.get(signature.parameters[name].kind)) else x
        for name, x in node["arguments"].items()
    }
    bound = inspect.BoundArguments(signature, arguments)
    args, kwargs = list(map(_maker, bound.args)), _maker({"dict": bound.kwargs})
    if member is not None:
        args[:0] = _maker(node["owner"] or function), _maker(member)
        function = member_of
    elif not isinstance(function, type):
        function = function.__wrapped__  # no array is foreign now
    count = len(args)
    if not (member or bound.kwargs) and list(bound.args) == [{"array": i} for i in range(count)]:
        return lambda arrays: function(*arrays[:count])
    return lambda arrays: function(*[make(arrays) for make in args], **kwargs(arrays))


def arrays_in(result: Any) -> tuple[Any, ...]:
    """A public function gives one array, or a flat sequence of them."""
    return tuple(result) if isinstance(result, (tuple, list)) else (result,)


def plain_results(plan: Plan, result: Any) -> Sequence[np.ndarray]:
    """Those arrays as ndarrays. A method may give some other object, which no bridge can pass on."""
    if type(result) is np.ndarray:
        return (result,)
    arrays = [np.asarray(y) for y in arrays_in(result)]
    if any(y.dtype.kind == "O" for y in arrays):
        raise TypeError(f"{plan.name} gives a {type(result).__name__}, so it needs NumPy arrays")
    return arrays


def with_arrays(result: Any, arrays: Sequence[Any]) -> Any:
    """These arrays in the form of `result`: one array, or a sequence of the same class."""
    if not isinstance(result, (tuple, list)):
        return arrays[0]
    return getattr(result, "_make", type(result))(arrays)
