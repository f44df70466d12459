"""A plan on arrays with further leading axes, as `vmap` needs it: one call if it can be, and else a loop."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nbops._core import Array, Shape
from nbops.autodiff.batching.rules import over_batch_axes
from nbops.interop._plan import Plan, arrays_in, with_arrays


def vectorised(plan: Plan, shapes: Sequence[Shape], levels: int) -> Callable[..., Any] | None:
    """One call for arrays that have `levels` axes, which broadcast, before these shapes; or None."""
    ndims, kinds = [len(shape) for shape in shapes], {" ".join(core) for core in plan.cores}
    if not shapes or plan.has_key:
        return None
    if plan.core_ndims(ndims) is not None:
        return lambda *arrays: over_batch_axes(plan, arrays, plan.cores, levels)
    kind, *others = kinds
    if others:
        return None
    if kind.endswith(":") and type(count := plan.setting(kind[:-1])) is int and count >= 0:
        return functools.partial(_over_leading_axes, plan, {kind[:-1]: count + levels}, levels)
    if kind in ("axis", "axes") and ndims[0] and all(shape == shapes[0] for shape in shapes):
        axis = plan.setting("axis")
        if type(axis) is int or kind == "axes":
            axes = normalize_axis_tuple(range(ndims[0]) if axis is None else axis, ndims[0])
            moved = axes[0] + levels if type(axis) is int else tuple(i + levels for i in axes)
            return functools.partial(_over_leading_axes, plan, {"axis": moved}, levels)
    return None


def _over_leading_axes(plan: Plan, settings: dict[str, Any], levels: int, *arrays: Array) -> Any:
    return plan(*_broadcast_leading(arrays, levels), **settings)


def _broadcast_leading(arrays: Sequence[Array], levels: int) -> list[Array]:
    leading = np.broadcast_shapes(*(x.shape[:levels] for x in arrays))
    return [
        x if x.shape[:levels] == leading else np.broadcast_to(x, leading + x.shape[levels:]) for x in arrays
    ]


def looped(plan: Plan, levels: int, *arrays: Array) -> Any:
    """A call for each member, of which there is at least one."""
    broadcast = _broadcast_leading(arrays, levels)
    leading = broadcast[0].shape[:levels]
    results = [plan(*(x[(*index, ...)] for x in broadcast)) for index in np.ndindex(leading)]
    stacks = [np.stack(parts) for parts in zip(*map(arrays_in, results))]
    return with_arrays(results[0], [stack.reshape(leading + stack.shape[1:]) for stack in stacks])
