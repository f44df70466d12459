"""The shapes and dtypes of a plan's results, from those of its arrays. No kernel sees an element.

Most calls have batch axes. Such a call is made on an empty batch, where it checks its arguments as usual,
and no value can be wrong. Any other is made on placeholders, for which each op follows its `result` rule.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._core import ARRAY_TYPES, Array, ArrayType, Op, Shape, Spec, untraced
from nbops._core.deferred import DESCRIBING
from nbops._core.dispatch import PLACEHOLDER
from nbops.interop._batching import vectorised
from nbops.interop._plan import CACHE_SIZE, Plan, plain_results, with_arrays

#: `np.broadcast_shapes`, or a library's own that takes symbolic lengths.
Broadcast = Callable[..., Sequence[int]]


class _Placeholder(np.ndarray):
    """An array that takes no memory. Integers are 0, a valid index, and floats are 1, a valid scale."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """What NumPy has computed from a placeholder, such as a mask to branch on, is an ordinary array."""
        return array[()] if return_scalar else np.asarray(array)


def _placeholder(spec: Spec | Array) -> _Placeholder:
    return np.broadcast_to(np.array(spec.dtype.kind in "fc", spec.dtype), spec.shape).view(_Placeholder)


def _apply(op: Op, inputs: Sequence[Any], params: dict[str, Any]) -> Any:
    if op is untraced:
        return inputs[0]
    plain = [np.asarray(x) if type(x) is _Placeholder else x for x in inputs]
    found = (op.result or op.cpu)(*plain, **params)
    return tuple(map(_placeholder, found)) if type(found) is tuple else _placeholder(found)


ARRAY_TYPES[_Placeholder] = ArrayType(_apply, PLACEHOLDER)


class Outline:
    """What a call gives: the `Spec` of each array, and `rebuild(arrays)`, which puts them in their tuple."""

    def __init__(self, like: Any, specs: Sequence[Spec]) -> None:
        self._like, self.specs = with_arrays(like, [None] * len(specs)), tuple(specs)

    def rebuild(self, arrays: Sequence[Any]) -> Any:
        return with_arrays(self._like, arrays)

    def reshaped(self, change: Callable[[Shape], Shape]) -> "Outline":
        return Outline(self._like, [Spec(change(shape), dtype) for shape, dtype in self.specs])


def outline(plan: Plan, specs: Sequence[Spec], broadcast: Broadcast = np.broadcast_shapes) -> Outline:
    """Raises what the call would for these shapes and dtypes. Given a `broadcast` that takes them, the
    lengths of batch axes may be symbols, and stay so."""
    return (_cached_outline if broadcast is np.broadcast_shapes else _outline)(plan, tuple(specs), broadcast)


def _outline(plan: Plan, specs: tuple[Spec, ...], broadcast: Broadcast) -> Outline:
    if plan.sized_by:
        raise ValueError(
            f"the shape of the result of {plan.name} depends on the data through {plan.sized_by}, "
            "but must be known in advance here: give it, as an integer or a list"
        )
    # An error would quote the shapes of an empty batch. The run on placeholders raises it for the true ones.
    with contextlib.suppress(ValueError, IndexError, RuntimeError):
        if (cores := plan.core_ndims([spec.ndim for spec in specs])) and specs:
            batch_ndims = [spec.ndim - core for spec, core in zip(specs, cores)]
            batch = tuple(broadcast(*(spec.shape[:n] for spec, n in zip(specs, batch_ndims))))
            members = [Spec(spec.shape[n:], spec.dtype) for spec, n in zip(specs, batch_ndims)]
            if found := _on_empty_batch(plan, _concrete(members)):
                return found.reshaped(lambda shape: _with_batch(plan, shape, batch))
        elif found := _on_empty_batch(plan, _concrete(specs)):
            return found
    return _on_placeholders(plan, _concrete(specs))


def _with_batch(plan: Plan, shape: Shape, batch: Shape) -> Shape:
    at = len(shape) - plan.draw_axes if plan.draws else 0
    return shape[:at] + batch + shape[at:]


_cached_outline = functools.lru_cache(CACHE_SIZE)(_outline)


def describe(plan: Plan, specs: Sequence[Spec], broadcast: Broadcast = np.broadcast_shapes) -> Any:
    """The `shape`, `batch_shape` or `dtype` that a plan reads: a bridge's `inspect`."""
    (found,) = outline(plan, specs, broadcast).specs
    return found.dtype if plan.name == "dtype" else found.shape


def _concrete(specs: Sequence[Spec]) -> tuple[Spec, ...]:
    return tuple(Spec(tuple(map(int, shape)), dtype) for shape, dtype in specs)


@functools.lru_cache(CACHE_SIZE)
def _on_empty_batch(plan: Plan, members: tuple[Spec, ...]) -> Outline | None:
    empties = [np.empty((0, *shape), dtype) for shape, dtype in members]
    if plan.has_key:
        if len(members) == 1 or not plan.is_declared:
            return None
        draws = plan(*empties[:-1], np.zeros(*members[-1]))
        at = draws.ndim - 1 - plan.draw_axes
        return _outline_of(plan, draws).reshaped(lambda shape: shape[:at] + shape[at + 1 :])
    call = vectorised(plan, [spec.shape for spec in members], 1)
    if call is None:
        return None
    found = _outline_of(plan, call(*empties))
    return found if plan.name == "dtype" else found.reshaped(lambda shape: shape[1:])


@functools.lru_cache(CACHE_SIZE)
def _on_placeholders(plan: Plan, specs: tuple[Spec, ...]) -> Outline:
    with np.errstate(all="ignore"):
        return _outline_of(plan, plan(*map(_placeholder, specs)))


def _outline_of(plan: Plan, result: Any) -> Outline:
    if plan.name in DESCRIBING:
        return Outline(None, [Spec((), result) if plan.name == "dtype" else Spec(result, np.dtype(bool))])
    return Outline(result, [Spec(y.shape, y.dtype) for y in plain_results(plan, result)])
