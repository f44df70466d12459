"""Padding a ragged array to a dense one, and the way back."""

import math
import sys
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from nbops._core import Array, Shape, as_array, as_integer, on_device_of, portable, untraced
from nbops.indexing._cast import checked_cast
from nbops.ragged._indexing.runs import take_runs
from nbops.ragged._padding import Layout, pad
from nbops.ragged._ragged import Ragged, assemble, bounding_shape, parts, peel, together
from nbops.ragged._rows import Rows, as_splits_dtype, as_vector, check_same_rows, greatest

_NUMBER_KINDS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


@portable(None)
def to_dense(
    x: Any,
    default_value: Any = None,
    shape: Sequence[int | None] | None = None,
    side: Literal["right", "left"] = "right",
) -> Array:
    """A ragged array with its rows padded to one length. A dense array is returned unchanged.

    Parameters
    ----------
    x
        Ragged or dense.
    default_value
        The padding, zero or the empty string by default. It broadcasts to the inner shape, and has a
        gradient of its own.
    shape
        The result's shape, with None for an axis that keeps its bounding length. An axis that is too
        long is cut at its end.
    side
        "left" pads the ragged axes in front.

    Returns
    -------
    ndarray
        Of the dtype of `x`, unless the padding is of a higher kind, such as NaN among integers, or is a
        longer string.

    Raises
    ------
    ValueError
        If `default_value` or `shape` does not fit `x`, or the result would be too large.

    Examples
    --------
    >>> to_dense(Ragged([9, 8, 7, 6], [0, 3, 3, 4]), -1, shape=(None, 2), side="left")
    array([[ 9,  8],
           [-1, -1],
           [-1,  6]])
    """
    if side not in ("right", "left"):
        raise ValueError(f"side must be 'right' or 'left', not {side!r}")
    if not isinstance(x, Ragged):
        return as_array(x, "x")
    (flat, partitions), target = parts(x), _target_shape(x, shape)
    outer, inner = target[: len(partitions) + 1], target[len(partitions) + 1 :]
    flat, fill = with_default(flat, default_value)
    fill = fit_default(fill, inner, flat.shape[1:])
    if math.prod(filter(None, target)) * max(flat.dtype.itemsize, 1) > sys.maxsize:
        raise ValueError(f"a dense array of shape {target} is too large")
    if 0 in target:
        return on_device_of(flat.reshape(-1)[:0].reshape(target), fill)
    layout = Layout(partitions, outer, side == "left")
    return pad(_resize_items(flat, inner, fill), fill, layout=layout).reshape(target)


def _target_shape(x: Ragged, shape: Any) -> Shape:
    bounds = bounding_shape(x)
    if shape is None:
        return bounds
    if not hasattr(shape, "__len__") or len(shape) != x.ndim:
        raise ValueError(f"shape must have an entry for each of the {x.ndim} axes, but is {shape!r}")
    return tuple(
        bound if length is None else as_integer(length, f"shape[{i}]", 0)
        for i, (length, bound) in enumerate(zip(shape, bounds))
    )


def with_default(values: Array, default_value: Any, name: str = "default_value") -> tuple[Array, Array]:
    """Dense values and their default, in one dtype."""
    dtype = values.dtype
    if default_value is None:
        return values, np.zeros((), dtype)
    fill = as_array(default_value, name)
    if isinstance(fill, Ragged):
        raise TypeError(f"{name} must be dense, not a Ragged of shape {fill.shape}")
    if dtype.kind == "O":
        return values, np.asarray(default_value, object)
    kinds = dtype.kind + fill.dtype.kind
    if kinds in ("iO", "uO", "ii", "iu", "ui", "uu"):
        return values, as_array(checked_cast(fill, dtype, name=name), name)
    if all(kind in _NUMBER_KINDS for kind in kinds):
        if _NUMBER_KINDS[kinds[1]] > _NUMBER_KINDS[kinds[0]]:
            dtype = np.result_type(dtype, fill.dtype.type(0).item())
            if values.dtype.kind in "iu":
                exact = checked_cast(values, dtype, name=f"to stand beside this {name}, values")
                # On a GPU only `astype` remembers which library's array the user is to get back.
                values = exact if type(values) is np.ndarray else values
    elif kinds in ("UU", "SS", "MM", "mm"):
        dtype = np.promote_types(dtype, fill.dtype)
    elif dtype.kind == "V":
        fill = np.asarray(default_value, dtype)
    elif kinds not in ("TT", "TU", "UT", "SU", "MU", "MO", "mU", "mO", "mi"):
        raise TypeError(f"{name} {default_value!r} cannot stand among values of dtype {dtype}")
    elif dtype.kind in "SU":
        dtype = np.promote_types(dtype, np.asarray(fill.tolist(), dtype.kind).dtype)
    return values.astype(dtype, copy=False), fill.astype(dtype, copy=False)


def fit_default(fill: Array, inner: Shape, uncut: Shape | None = None, name: str = "default_value") -> Array:
    """The default as it broadcasts to `inner`: less any further axes of length 1, and cut like the items."""
    given, extra = fill.shape, fill.ndim - len(inner)
    if extra > 0 and math.prod(given[:extra]) == 1:
        fill = fill.reshape(given[extra:])
    for axis in range(-min(fill.ndim, len(inner)), 0):
        if uncut is not None and fill.shape[axis] == uncut[axis] > inner[axis]:
            fill = fill[(slice(None),) * (fill.ndim + axis) + (slice(inner[axis]),)]
    if fill.ndim > len(inner) or any(n not in (1, m) for n, m in zip(fill.shape[::-1], inner[::-1])):
        raise ValueError(f"{name} has shape {given}, which does not broadcast to the inner shape {inner}")
    return fill


def _resize_items(flat: Array, inner: Shape, fill: Array) -> Array:
    if flat.shape[1:] == inner:
        return flat
    flat = flat[(slice(None), *map(slice, inner))]
    whole = np.broadcast_to(fill, (len(flat), *inner))
    for axis in range(1, flat.ndim):
        if flat.shape[axis] < whole.shape[axis]:
            region = [
                slice(flat.shape[i], None) if i == axis else slice(flat.shape[i]) for i in range(flat.ndim)
            ]
            flat = np.concatenate([flat, whole[tuple(region)]], axis)
    return flat


@portable(None)
def from_dense(
    x: Any,
    lengths: Any = None,
    padding: Any = None,
    ragged_rank: int = 1,
    row_splits_dtype: DTypeLike = np.int64,
) -> Ragged:
    """A dense array without its padding. A `Ragged` is returned unchanged.

    Parameters
    ----------
    x
        An array with more than `ragged_rank` axes.
    lengths
        Row i keeps its first `lengths[i]` items, from none to all. With more ragged axes, these are the
        lengths on the innermost; or give a tuple with those on each, flat or as `row_lengths` gives them.
    padding
        Instead of `lengths`: items equal to this are dropped from the end of each innermost row. It
        broadcasts to the inner shape, and may be NaN.
    ragged_rank
        How many axes after the first become ragged.
    row_splits_dtype
        int32 or int64.

    Returns
    -------
    Ragged
        With whole rows, if neither `lengths` nor `padding` is given.

    Raises
    ------
    ValueError
        If both are given, a length is negative or exceeds its axis, or `x` has too few axes.

    Examples
    --------
    >>> from_dense([[5, 0, 7, 0], [0, 0, 0, 0]], padding=0)
    Ragged([[5, 0, 7], []], dtype=int64)
    """
    if lengths is not None and padding is not None:
        raise ValueError("give lengths or padding, not both")
    if isinstance(x, Ragged):
        return x
    dense, rank = as_array(x, "x"), as_integer(ragged_rank, "ragged_rank", 1)
    per_axis: Any = None
    if isinstance(lengths, tuple) and lengths and np.ndim(lengths[0]) > 0:
        if rank not in (1, len(lengths)):
            raise ValueError(f"ragged_rank is {rank}, but lengths is a tuple of {len(lengths)}")
        per_axis, rank = lengths, len(lengths)
    if dense.ndim <= rank:
        raise ValueError(
            f"x must have more than {rank} axes for that ragged_rank, but has shape {dense.shape}"
        )
    outer, inner = dense.shape[: rank + 1], dense.shape[rank + 1 :]
    if padding is not None:
        lengths = _unpadded_lengths(untraced(dense), rank, padding)
    if per_axis is None:
        per_axis = (*[None] * (rank - 1), lengths)
    dense, *per_axis = together(dense, *[n if n is None else as_array(n, "lengths") for n in per_axis])
    partitions = _partitions(per_axis, dense, row_splits_dtype)
    flat = dense.reshape(math.prod(outer), *inner)
    if partitions[-1].total < len(flat):
        flat = take_runs(flat, runs=Layout(partitions, outer).unpadding())
    return assemble(flat, partitions)


def _partitions(per_axis: Sequence[Any], dense: Array, dtype: DTypeLike) -> list[Rows]:
    partitions: list[Rows] = []
    count = len(dense)
    for given, width in zip(per_axis, dense.shape[1:]):
        if given is None:
            rows = Rows.of_length(width, count, like=dense)
            longest = width if count else 0
        else:
            lengths = _flat_lengths(given, partitions, count)
            if (longest := greatest(lengths, 0)) > width:
                i = int(np.argmax(lengths > width))
                raise ValueError(f"lengths[{i}] is {lengths[i]}, but x has length {width} on that axis")
            rows = Rows.from_lengths(lengths)
        partitions.append(Rows(rows.splits, as_splits_dtype(dtype, rows.total), None, rows.total))
        partitions[-1].longest, count = longest, rows.total
    return partitions


def _flat_lengths(lengths: Array, outside: Sequence[Rows], count: int) -> Array:
    """A private vector of `count` lengths, which may come cut into the rows of the axes `outside`."""
    if lengths.ndim == len(outside) + 1:
        for rows in outside:
            lengths, own = peel(lengths)
            check_same_rows(rows, own, "lengths and the axes outside theirs")
    if lengths.shape != (count,):
        raise ValueError(
            f"lengths must have one entry for each of {count} rows, not the shape {lengths.shape}"
        )
    return as_vector(lengths, "lengths")[0]


def _unpadded_lengths(dense: np.ndarray, axis: int, padding: Any) -> np.ndarray:
    dense, fill = with_default(dense, untraced(padding), "padding")
    fill = fit_default(fill, dense.shape[axis + 1 :], name="padding")
    differs = dense != fill
    if np.any(fill != fill):
        differs &= (dense == dense) | (fill == fill)
    if differs.ndim > axis + 1:
        differs = differs.any(axis=tuple(range(axis + 1, dense.ndim)))
    # The first true entry from the back, with one more in front of the row in case there is none.
    backwards = np.concatenate(
        [differs[..., ::-1], np.ones_like(differs, shape=(*differs.shape[:-1], 1))], -1
    )
    return differs.shape[-1] - backwards.argmax(axis=-1)
