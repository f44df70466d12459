"""A call as nested tuples of tensors and constants, which is all that can enter a graph of torch.compile.

Dynamo traces `as_constants`, so it is written in the plainest Python.
"""

from typing import Any

import numpy as np
import torch

from nbops._core import Call, Portable
from nbops._core.bridge import PORTABLE
from nbops._core.deferred import member_of, recipe_of


def as_constants(x: Any) -> Any:
    if isinstance(x, Call):
        name = None if x.function is member_of else x.function._portable_name  # type: ignore[attr-defined]
        return "call", name, as_constants(x.args), tuple(x.kwargs), as_constants(tuple(x.kwargs.values()))
    if isinstance(x, Portable):
        return "instance", type(x)._portable_name, as_constants(recipe_of(x))
    if isinstance(x, type) and issubclass(x, Portable):
        return "class", x._portable_name
    if isinstance(x, (type, np.dtype)):
        return np.dtype(x).name
    if isinstance(x, (tuple, list, range)):
        return "list" if isinstance(x, list) else "tuple", *[as_constants(item) for item in x]
    return torch.as_tensor(x) if isinstance(x, np.ndarray) else x


def from_constants(x: Any) -> Any:
    match x:
        case "call", name, args, keys, values:
            kwargs = dict(zip(keys, from_constants(values)))
            return Call(member_of if name is None else PORTABLE[name], from_constants(args), kwargs)
        case "instance", name, recipe:
            instance = object.__new__(from_constants(("class", name)))
            instance._recipe = from_constants(recipe)
            return instance
        case "class", name:
            return PORTABLE[name]
        case kind, *items:
            return (list if kind == "list" else tuple)(map(from_constants, items))
    return x
