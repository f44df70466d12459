"""Writes to a traced array, which show in its views and its base as they would in NumPy."""

from typing import Any

import numpy as np

from nbops._array.indexing.subscript import as_index, with_items
from nbops._core import as_operand, is_mapped
from nbops.autodiff.box import is_buffer, level_of, raw, snapshot


def assign(target: Any, index: object, value: object) -> None:
    """`target[index] = value`."""
    if not is_buffer(raw(target)):
        raise TypeError("a traced scalar does not support item assignment")
    index, value = as_index(index), as_operand(value, "the assigned value")
    x: Any
    for x in (value, *index):
        if is_mapped(x) and level_of(x) > target.tape.level:
            x.batch.diverge()  # each member needs a target of its own
    if target.source is None:
        target.overwrite(with_items(target, value, index=index))
        return
    root, where = target.source[0], _positions_in_root(target)[index]
    flat = with_items(snapshot(root).reshape(-1), value, index=(where,))
    # Whether a later reshape is a view depends on the layout, so that has to stay.
    root.overwrite(with_items(root, flat.reshape(root.shape), index=(...,)))


def _positions_in_root(view: Any) -> np.ndarray:
    """For each element of a view, its flat index in the root: the same ops, on the indices."""
    root, steps = view.source[0], []
    while view.source is not None:
        _, parent, op, params = view.source
        if op.name in ("broadcast_to", "diagonal"):
            raise ValueError(f"assignment destination is read-only: it comes from {op.name}")
        if view.dtype != parent.dtype:
            raise ValueError(f"cannot write to the .{op.name} view of a traced array; assign complex values")
        steps.append((op, params))
        view = parent
    positions = np.arange(root.size).reshape(root.shape)
    for op, params in reversed(steps):
        positions = op(positions, **params)
    return positions
