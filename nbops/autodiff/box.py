"""An array on a tape, and how an op on it becomes a step."""

import weakref
from typing import Any, Self

import numpy as np

from nbops._core import Array, GradientLostError, Op, Spec, unrepeated
from nbops.autodiff.tape import Key, Tape, new_key

# A saved array of more elements than this is worth a look at whether its memory can be let go.
LARGE = 256
# A view keeps its whole base alive, so it is saved as a copy if the base is this many times larger.
_SPARSE_VIEW = 8


class Box:
    """A value with its place on a tape. The value is an array, or a box on an outer tape.

    Values never change: a write gives the box a new value and key. A box that NumPy would have made
    a view has a `source`, and its root lists it in `views`, so that a write can reach them all.
    """

    __slots__ = ("__weakref__", "key", "source", "tape", "value", "views")

    def __init__(self, value: Array, tape: Tape, key: Key) -> None:
        self.value, self.tape, self.key = value, tape, key
        self.source: tuple[Self, Self, Op, dict[str, Any]] | None = None  # root, parent, op, params
        self.views: list[weakref.ref[Self]] | None = None


def raw(x: Any) -> Any:
    """The array under all the boxes."""
    while isinstance(x, Box):
        x = x.value
    return x


def snapshot(x: Any) -> Any:
    """`x` as it is now, whatever its owner does to it before the adjoint runs."""
    if isinstance(x, Box):
        return type(x)(x.value, x.tape, x.key)
    if type(x) is tuple:
        return tuple(map(snapshot, x))
    if type(x) is not np.ndarray or (x.base is None and not x.flags.writeable):
        return x
    distinct = unrepeated(x).copy("K")
    distinct.flags.writeable = False
    return distinct if distinct.shape == x.shape else np.broadcast_to(distinct, x.shape)


def escaped() -> GradientLostError:
    return GradientLostError(
        "a traced array was used outside the function that was being differentiated; "
        "return it with has_aux=True, or keep nbops.stop_gradient(x)"
    )


def innermost(inputs: Any) -> Box | None:
    """A box on the innermost of the inputs' tapes."""
    found = None
    for x in inputs:
        if isinstance(x, Box) and (found is None or x.tape.level > found.tape.level):
            found = x
    if found is not None and not found.tape.recording:
        raise escaped()
    return found


def record(op: Op, inputs: Any, params: dict[str, Any]) -> Any:
    """Run `op` on the values in the innermost boxes, and note the step on their tape."""
    first: Any = innermost(inputs)
    box, tape = type(first), first.tape
    if op.adjoint is None:
        return op(*[x.value if type(x) is box and x.tape is tape else x for x in inputs], **params)
    reads_inputs = op.reads in ("both", "inputs")
    values, saved, keys, wanted = [], [], [], []
    nested = False
    for x in inputs:
        traced = type(x) is box and x.tape is tape
        wanted.append(traced)
        if traced:
            keys.append(x.key)
            x = x.value
        else:
            keys.append(None)
            if reads_inputs and type(x) is not float:
                x = snapshot(x)
        values.append(x)
        if type(x) is np.ndarray:
            saved.append(x if x.size <= LARGE and x.base is None else _to_save(x, reads_inputs))
        elif type(x) is box:
            nested = True
            saved.append(x if reads_inputs else Spec(x.shape, x.dtype))
        else:
            saved.append(x)
    if params:
        params = {name: snapshot(value) for name, value in params.items()}
    out = op(*values, **params) if nested else op.cpu(*values, **params)

    reads_output = op.reads in ("both", "output")
    if type(out) is tuple:
        out_keys = tuple(new_key() for _ in out)
        kept = tuple(part if reads_output else Spec(part.shape, part.dtype) for part in out)
        tape.steps.append((op.adjoint, out_keys, kept, keys, tuple(wanted), saved, params))
        return tuple(
            box(y, tape, key) if carries_gradient(y, op.name) else np.copy(y)[()]
            for y, key in zip(out, out_keys)
        )
    if out.dtype.kind != "f" and not carries_gradient(out, op.name):
        return out
    result = box(out, tape, new_key())
    kept = (
        out
        if reads_output or (out.size <= LARGE and not nested and out.base is None)
        else Spec(out.shape, out.dtype)
    )
    tape.steps.append((op.adjoint, result.key, kept, keys, tuple(wanted), saved, params))
    if len(inputs) == 1 and (nested or out.base is not None or out is values[0]):
        _link_if_view(result, first, op, params)
    return result


def carries_gradient(result: Array, function: str) -> bool:
    if result.dtype.kind not in "fciub":
        raise GradientLostError(f"{function} gives dtype {result.dtype} here, which cannot carry a gradient")
    return result.dtype.kind in "fc"


def _to_save(x: np.ndarray, read: bool) -> Any:
    if not read:
        return Spec(x.shape, x.dtype)
    return snapshot(x) if type(x.base) is np.ndarray and x.size * _SPARSE_VIEW < x.base.size else x


def _link_if_view(result: Box, parent: Box, op: Op, params: dict[str, Any]) -> None:
    if type(raw(result)) is np.ndarray and np.may_share_memory(raw(result), raw(parent)):
        root = parent.source[0] if parent.source else parent
        result.source = (root, parent, op, params)
        if root.views is None:
            root.views = []
        root.views.append(weakref.ref(result))
