"""A reduction over rows that splits cut flat values into: dtypes, long rows and threads around the loops."""

import math
from collections.abc import Callable, Sequence, Sized
from typing import NamedTuple, Protocol, Self

import numpy as np

from nbops._core import Array, kernel_input, on_first_use
from nbops._families.reduction.common.sums import MEAN, PLAIN_SUM, SUM
from nbops._families.reduction.record import Reduction, State
from nbops._families.segmented.dtypes import FLOAT64, as_real_pairs, from_real_pairs, rounded, widest
from nbops._families.segmented.row_loops import LONGEST, PIECE, Arrays, Source, mapping, reducing
from nbops._families.segmented.states import WIDE_SUM, of_states, unfinished
from nbops._families.segmented.work import run_rows

_on_gpu = on_first_use("nbops._families.segmented.cuda:fold_rows")


class Rows(Protocol):
    """`splits` are int64, never decrease, and end at `total`. No row is longer than `longest`."""

    splits: Array
    total: int

    @property
    def longest(self) -> int: ...

    @property
    def pieces(self) -> tuple[Self, Self]:
        """The rows cut into pieces of at most `PIECE` items, and the rows that those pieces make up."""

    def spread(self, per_row: Array) -> Array: ...


class Runs(NamedTuple):
    """Rows with no `pieces`: short ones, or any on a GPU, where `order` may permute the items."""

    splits: Array
    total: int
    longest: int
    order: Array | None = None


def check_length(x: Sized, rows: Rows | Runs) -> None:
    """The caller still holds the values, and may have reshaped or resized them in place."""
    if len(x) != rows.total:
        raise ValueError(f"the rows hold {rows.total} items, but there are now {len(x)} values")


def flat_operand(x: np.ndarray) -> np.ndarray:
    """The elements of `x` for a kernel."""
    return kernel_input(x, np.float32 if x.dtype.char == "e" else None).reshape(-1)


def per_row(vector: Array, like: Array) -> Array:
    """One number for each row, shaped to broadcast over the inner axes of `like`."""
    return vector.reshape(-1, *[1] * (len(like.shape) - 1))


def reduce_rows(
    reduction: Reduction,
    inputs: Sequence[Array],
    rows: Rows | Runs,
    dtype: np.dtype,
    parameters: State = (),
    indexed: bool = False,
) -> list[Array]:
    """The results in `dtype`, for inputs of one shape (items, ...) on the host or on a GPU.

    Each has the shape (rows, ...), or that of the inputs for a normalisation. Inputs are real, but for a
    sum or a mean. With `indexed`, `add` gets each element's flat index after its inputs.
    """
    x = inputs[0]
    for values in inputs:
        check_length(values, rows)
    if dtype.kind == "c":
        (pairs,) = reduce_rows(reduction, (as_real_pairs(x),), rows, np.dtype(dtype.char.lower()))
        return [from_real_pairs(pairs)]
    if reduction == MEAN:
        (sums,) = reduce_rows(SUM, inputs, rows, FLOAT64)
        with np.errstate(invalid="ignore"):
            return [rounded(sums / per_row(rows.splits[1:] - rows.splits[:-1], x), dtype)]
    if reduction == SUM:  # pieces are merged in a tree, which is as accurate as NumPy's sum
        reduction = WIDE_SUM if dtype.kind == "f" else PLAIN_SUM
    # Kernels cannot write float16.
    stored = dtype if dtype.char != "e" else np.dtype(np.float32) if reduction.element else FLOAT64
    fold: Callable[..., Arrays] = _on_cpu if type(x) is np.ndarray else _on_gpu
    results = fold(reduction.for_dtype(dtype), inputs, rows, stored, parameters, indexed)
    shape = x.shape if reduction.element else (len(rows.splits) - 1, *x.shape[1:])
    return [(y if stored is dtype else rounded(y, dtype)).reshape(shape) for y in results]


def _on_cpu(
    reduction: Reduction,
    inputs: Sequence[np.ndarray],
    rows: Rows,
    dtype: np.dtype,
    parameters: State,
    indexed: bool,
) -> Arrays:
    """A long row is reduced in pieces, and then the pieces are. So threads share it, and sums are trees."""
    given, flats = inputs[0].dtype, tuple(map(flat_operand, inputs))
    inner, maps = math.prod(inputs[0].shape[1:]), reduction.element is not None
    of_inputs: Source = "indexed items" if indexed else "items"

    def run(step: Reduction, sources: Arrays, cuts: Rows, dtype: np.dtype, numbers: State = ()) -> Arrays:
        size = inner * (cuts.total if step.element else len(cuts.splits) - 1)
        outs = tuple([np.empty(size, dtype) for _ in range(step.outputs)])
        source = of_inputs if sources is flats else "states" if len(sources) > 1 else "items"
        if inner:
            loop = reducing(step, given, inner == 1, source)
            run_rows(loop, cuts.splits, step.cost_ns * inner, sources, inner, numbers, outs)
        return outs

    # Only a state with room for a correction may merge many blocks one after another.
    longest = LONGEST if rows.longest > PIECE and inner == 1 and reduction.planes > 1 else PIECE
    if rows.longest <= longest and (inner == 1 or not maps):
        return run(reduction, flats, rows, dtype, parameters)
    step, sources, groups = reduction._replace(element=None), flats, rows
    while groups.longest > longest:
        pieces, groups = groups.pieces
        sources = run(unfinished(step), sources, pieces, FLOAT64 if reduction.wide else widest(given))
        step = of_states(reduction)
    results = run(step, sources, groups, FLOAT64 if maps else dtype, parameters)
    if reduction.element is None:
        return results
    if groups is not rows:
        rows, groups = rows.pieces
        results = tuple([groups.spread(y.reshape(len(groups.splits) - 1, inner)).ravel() for y in results])
    out, loop = np.empty(flats[0].size, dtype), mapping(reduction.element, reduction.term, inner == 1)
    run_rows(loop, rows.splits, reduction.cost_ns * inner, flats, inner, results, out)
    return (out,)
