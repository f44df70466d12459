"""An array on a tape, and how an op on it becomes a step."""

import copy
import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from nbops._array.cotangent import fit_cotangent
from nbops._array.indexing.subscript import items
from nbops._array.math.arithmetic import SQUARES, is_squaring
from nbops._core import (
    ARRAY_TYPES,
    Array,
    GradientLostError,
    Numeric,
    Op,
    Spec,
    Wanted,
    device_of,
    is_device_array,
    is_mapped,
    is_staged,
    is_wrapper,
    lies_on_gpu,
    on_host,
    unrepeated,
    untraced,
)
from nbops.autodiff.memory import RECYCLED_BYTES, copy_of, have_same_bits
from nbops.autodiff.tape import ACTIVE, Adjoint, Key, Tape, new_key

# Keeping an array of up to this many elements costs about as much memory as the step itself.
LARGE = 128
# A view keeps its whole base alive, so it is saved as a copy if the base is this many times larger.
_SPARSE_VIEW = 8
_OBJECT, _FLOAT64 = np.dtype(object), np.dtype(np.float64)
NO_PARAMS: dict[str, Any] = {}
_IMMUTABLE = frozenset((float, int, bool, str, slice, np.float64, type(None), type(...)))
# Whether an adjoint reads the inputs, and the output.
_READS = {"both": (True, True), "inputs": (True, False), "output": (False, True), "neither": (False, False)}


class Box:
    """A value with its key on a tape. The value is an array, or a box on an outer tape.

    Values never change: a write gives the box a new value and key. A box that NumPy would have made
    a view has a `source`, and its root lists it in `views`. A write makes those stale, which shows as
    a key of None, and each is made again when it is next used: so a write costs the tape one step.
    """

    __slots__ = ("__weakref__", "key", "light", "source", "square", "tape", "value", "views")

    def __init__(self, value: Array, tape: Tape, key: Key) -> None:
        self.value, self.tape = value, tape
        self.key: Any = key
        # A light value is small and holds no large array alive, so a step saves it with no further check.
        self.light = (
            type(value) is not type(self)
            and value.size <= LARGE
            and (
                (base := value.base) is None
                or (type(value) is type(base) is np.ndarray and base.size <= LARGE)
            )
        )
        self.square: Callable[[], Array] | None = None  # see SQUARES
        self.source: tuple[Self, Self, Op, dict[str, Any]] | None = None  # root, parent, op, params
        self.views: list[weakref.ref[Self]] | None = None

    def _copy_from(self, other: "Box") -> None:
        self.value, self.tape, self.key, self.light = other.value, other.tape, other.key, other.light
        self.square = None

    def overwrite(self, content: "Box") -> None:
        """Give a box that is not a view new content, which makes its views stale."""
        check_write(self)
        self.tape.overwritten.append(self.key)
        self._copy_from(content)
        for reference in self.views or ():
            if (view := reference()) is not None:
                # The old value would keep a copy of the root alive.
                view.value = np.broadcast_to(view.value.dtype.type(np.nan), view.value.shape)
                view.key, view.light = None, False
                self.tape.stale[id(view)] = reference
        self.views = None

    def refresh(self) -> None:
        """Make a stale view again, after those that it was made from."""
        stale: list[Any] = [self]
        while stale[-1].key is None:
            stale.append(stale[-1].source[1])
        for view in reversed(stale[:-1]):
            root, parent, op, params = view.source
            view._copy_from(op(snapshot(parent), **params))
            _list_view(view, root)


def check_write(target: Any) -> None:
    """`vmap` parts its members, if a write would not reach all that it does for one."""
    for level in ACTIVE.get():
        if type(level) is not Tape:
            level.check_write(target)


def raw(x: Any) -> Any:
    """The array under all the boxes."""
    while isinstance(x, Box):
        if x.key is None:
            x.refresh()
        x = x.value
    return untraced(x) if type(x) in ARRAY_TYPES and is_mapped(x) else x


def level_of(x: Any) -> int:
    """That of the tape or the batch that `x` belongs to. Of those in a call, the highest takes it."""
    return x.tape.level if isinstance(x, Box) else x.batch.level if is_mapped(x) else -1


def snapshot(x: Any) -> Any:
    """`x` as it is now, whatever its owner does to it before the adjoint runs."""
    if type(x) is np.ndarray:
        if _is_frozen(x):
            return x
        distinct = copy_of(unrepeated(x))
        distinct.setflags(write=False)
        return distinct if distinct.shape == x.shape else np.broadcast_to(distinct, x.shape)
    if isinstance(x, Box):
        if x.key is None:
            x.refresh()
        return type(x)(x.value, x.tape, x.key)
    if type(x) is tuple:
        return tuple(map(snapshot, x))
    if is_staged(x):
        return copy.copy(x)
    if is_mapped(x):
        copied = x.batch.wrap(snapshot(x.value))
        copied.is_array = x.is_array
        return copied
    return np.broadcast_to(unrepeated(x).copy("K"), x.shape) if is_device_array(x) else x


def _is_frozen(x: np.ndarray) -> bool:
    """A read-only view could still change through its base."""
    return x.base is None and not x.flags.writeable


def escaped() -> GradientLostError:
    return GradientLostError(
        "a traced array was used outside the function that was being differentiated; "
        "return it with has_aux=True, or keep nbops.stop_gradient(x)"
    )


def innermost(inputs: Iterable[object]) -> Box | None:
    """A box on the innermost of the inputs' tapes."""
    found = None
    for x in inputs:
        if isinstance(x, Box):
            if x.key is None:
                x.refresh()
            if found is None or x.tape.level > found.tape.level:
                found = x
    if found is not None and not found.tape.recording:
        raise escaped()
    return found


def record(op: Op, inputs: Sequence[Any], params: dict[str, Any]) -> Any:
    """Run `op` on the values in the innermost boxes, and note the step on their tape."""
    first: Any = innermost(inputs)
    box, tape = type(first), first.tape
    if op.adjoint is None:
        return op(*[x.value if type(x) is box and x.tape is tape else x for x in inputs], **params)
    if first.square is not None and is_squaring(op, inputs):
        return first.square()
    reads_inputs, reads_output = _READS[op.reads]
    values, saved, keys, wanted = [], [], [], []
    for x in inputs:
        ours = type(x) is box and x.tape is tape
        if ours:
            values.append(x.value)
            saved.append(x.value if x.light else _to_save(x.value, reads_inputs))
        elif type(x) in _IMMUTABLE:
            values.append(x)
            saved.append(x)
        else:
            values.append(x)
            if type(x) in ARRAY_TYPES:
                if level_of(x) > tape.level:  # of a `vmap` inside the differentiated function
                    return ARRAY_TYPES[type(x)].apply(op, tuple(inputs), params)
                tape.has_outer_constant |= is_wrapper(x)
            saved.append(_constant(x, tape) if reads_inputs or tape.nested else _to_save(x, read=False))
        keys.append(x.key if ours else None)
        wanted.append(ours)
    for name, value in params.items():
        if type(value) not in _IMMUTABLE and not (
            type(value) is tuple and _IMMUTABLE.issuperset(map(type, value))
        ):
            params = params | {name: _constant(value, tape)}
    out = op(*values, **params)
    adjoint: Adjoint = op.adjoint
    out_key: Any = tuple(new_key() for _ in out) if type(out) is tuple else new_key()
    is_plain = type(out) is np.ndarray or type(out) is np.float64
    if not is_plain and is_device_array(raw(part := out[0] if type(out) is tuple else out)):
        adjoint, tape.devices[out_key] = _across_devices(adjoint, values), device_of(part)

    if type(out) is tuple:
        kept = tuple(_to_save(y, reads_output) for y in out)
        tape.steps.append((op, adjoint, out_key, kept, keys, tuple(wanted), saved, params))
        # A plain result is the caller's to write to, and the adjoint may read it.
        return tuple(
            box(y, tape, key) if carries_gradient(y, op.name) else y.copy() for y, key in zip(out, out_key)
        )
    if not (is_plain and out.dtype is _FLOAT64) and not carries_gradient(out, op.name):
        return out
    result = box(out, tape, out_key)
    kept = out if result.light else _to_save(out, reads_output)
    tape.steps.append((op, adjoint, out_key, kept, keys, tuple(wanted), saved, params))
    if op in SQUARES:
        result.square, result.light = functools.partial(SQUARES[op], snapshot(first)), False
    elif len(inputs) == 1 and (out is values[0] or (out.base is not None if is_plain else not result.light)):
        _link_if_view(result, first, op, params)
    return result


def _across_devices(adjoint: Adjoint, values: Sequence[Numeric]) -> Adjoint:
    """For an op that ran on a GPU: the gradient of an input on the host is summed there, then fetched."""
    on_gpu = [is_device_array(raw(x)) for x in values]

    def fetching(g: Any, out: Any, wanted: Wanted, *inputs: Any, **params: Any) -> Sequence[Array | None]:
        gradients: Sequence[Any] = adjoint(g, out, wanted, *inputs, **params)
        return [
            on_host(fit_cotangent(gradient, x)) if want and not stays and lies_on_gpu(gradient) else gradient
            for gradient, x, want, stays in zip(gradients, inputs, wanted, on_gpu)
        ]

    return adjoint if all(on_gpu) else fetching


def is_buffer(x: Any) -> bool:
    """Whether plain `x` can be written to and have views. On a GPU a scalar is an array of no axes."""
    return x.__class__ is np.ndarray or (is_device_array(x) and x.ndim > 0)


def record_light(
    op: Op, first: Box, keys: Sequence[Key | None], wanted: Wanted, values: Sequence[Numeric]
) -> Box:
    """`record` for a ufunc on light boxes of one tape and small constants, at a third of the cost."""
    if not first.tape.recording:
        raise escaped()
    out, key = op.cpu(*values), new_key()
    first.tape.steps.append((op, op.adjoint, key, out, keys, wanted, values, NO_PARAMS))
    return type(first)(out, first.tape, key)


def record_element(vector: Box, index: int) -> Box:
    """`record` for an element of a plain vector, which is how most models take their parameters apart."""
    if not vector.tape.recording:
        raise escaped()
    x, key = vector.value, new_key()
    out, saved = x[index], x if vector.light else _to_save(x, read=False)
    vector.tape.steps.append(
        (items, items.adjoint, key, out, (vector.key,), (True,), (saved,), {"index": (index,)})
    )
    return type(vector)(out, vector.tape, key)


def carries_gradient(result: Array, function: str) -> bool:
    dtype = getattr(result, "dtype", _OBJECT)  # NumPy unwraps an object array of no axes
    if dtype.kind not in "fciub":
        raise GradientLostError(
            f"{function} gives dtype {dtype} here, which cannot carry a gradient; "
            "convert its other operands with .astype(float)"
        )
    return dtype.kind in "fc"


def _constant(x: Any, tape: Tape) -> Any:
    """A snapshot. A loop that uses one large array at each turn saves it once, while it is unchanged."""
    if type(x) is not np.ndarray:
        if type(x) is tuple:
            return tuple([_constant(part, tape) for part in x])
        if is_mapped(x):
            return x.batch.wrap(_constant(x.value, tape))
        return _to_save(snapshot(x), read=True) if isinstance(x, Box) else snapshot(x)
    if x.size <= LARGE or _is_frozen(x):
        return snapshot(x)
    layout = (id(x) if x.base is None else x.__array_interface__["data"][0], x.shape, x.strides, x.dtype)
    kept = tape.constants.get(layout, tape.inherited.get(layout))
    if kept is None or not have_same_bits(unrepeated(kept), unrepeated(x)):
        if x.nbytes > RECYCLED_BYTES:  # to make room
            kept, tape.inherited = None, {}
        kept = snapshot(x)
    tape.constants[layout] = kept
    return kept


def _to_save(x: Any, read: bool) -> Any:
    """What a step keeps of `x`: only its `Spec`, unless the adjoint will `read` it."""
    if not read:
        return tuple.__new__(Spec, (x.shape, x.dtype)) if hasattr(x, "dtype") else x
    if isinstance(x, Box):
        # A view's box keeps its root alive, and so would its value.
        return type(x)(_to_save(x.value, read), x.tape, x.key) if x.source or raw(x).base is not None else x
    sparse_view = type(x) is np.ndarray and type(x.base) is np.ndarray and x.size * _SPARSE_VIEW < x.base.size
    return snapshot(x) if sparse_view else x


def _link_if_view(result: Box, parent: Box, op: Op, params: dict[str, Any]) -> None:
    view, base = result.value, parent.value
    if type(view) is not np.ndarray:
        view, base = raw(result), raw(parent)
    if is_buffer(view) and type(view) is type(base) and np.may_share_memory(view, base):
        root = parent.source[0] if parent.source else parent
        result.source = (root, parent, op, params)
        _list_view(result, root)


def _list_view(view: Box, root: Box) -> None:
    if root.views is None:
        root.views = []
    root.views.append(weakref.ref(view))
