"""A reduction over rows that splits cut flat values into: dtypes, long rows and threads around the loops."""

import math
from collections.abc import Callable, Sequence, Sized
from typing import Any

import numpy as np

from nbops._backend import Arrays, run_chunks
from nbops._core import Array, kernel_input, on_first_use
from nbops._families.reduction.common.sums import MEAN, PLAIN_SUM, SUM, WIDE_SUM
from nbops._families.reduction.record import Reduction, State
from nbops._families.reduction.runs import LONGEST, Runs, in_pieces, piece_size
from nbops._families.reduction.task import FLOAT64
from nbops._families.segmented.dtypes import as_real_pairs, from_real_pairs, rounded
from nbops._families.segmented.row_loops import first_row_from, reducing

# An empty row takes about as long as this many items do.
_ROW_WORK = 8
_on_gpu = on_first_use("nbops._families.segmented.cuda:fold_rows")


def check_length(x: Sized, rows: Runs) -> None:
    """The caller still holds the values, and may have reshaped or resized them in place."""
    if len(x) != rows.total:
        raise ValueError(f"the rows hold {rows.total} items, but there are now {len(x)} values")


def flat_operand(x: np.ndarray) -> np.ndarray:
    """The elements of `x` for a kernel."""
    return kernel_input(x, np.float32 if x.dtype.char == "e" else None).reshape(-1)


def per_row(vector: Array, like: Array) -> Array:
    """One number for each row, shaped to broadcast over the inner axes of `like`."""
    return vector.reshape(-1, *[1] * (len(like.shape) - 1))


def run_rows(loop: Callable[..., None], splits: np.ndarray, item_ns: float, *args: Any) -> None:
    """Call `loop(first, last, splits, *args)` on ranges of rows that are about equal in work."""
    rows = len(splits) - 1
    work = splits.item(rows) + _ROW_WORK * rows

    def row_at(done: int) -> int:
        """A small call needs no search, and so does not wait for it to compile."""
        return 0 if done == 0 else rows if done == work else first_row_from(splits, done, _ROW_WORK)

    run_chunks(lambda start, stop: loop(row_at(start), row_at(stop), splits, *args), work, item_ns)


def reduce_rows(
    reduction: Reduction,
    inputs: Sequence[Array],
    rows: Runs,
    dtype: np.dtype,
    parameters: State = (),
) -> list[Array]:
    """The results in `dtype`, for inputs of one shape (items, ...) on the host or on a GPU.

    Each has the shape (rows, ...), or that of the inputs for a normalisation. Inputs are real, but for a
    sum or a mean.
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
            sums /= per_row(rows.lengths, x)
        return [rounded(sums, dtype)]
    if reduction == SUM and dtype.kind != "f":
        reduction = PLAIN_SUM
    # Kernels cannot write float16.
    stored = dtype if dtype.char != "e" else np.dtype(np.float32) if reduction.element else FLOAT64
    fold = _on_cpu if type(x) is np.ndarray else _on_gpu
    results = fold(reduction.for_dtype(dtype), inputs, rows, stored, parameters)
    shape = x.shape if reduction.element else (rows.count, *x.shape[1:])
    return [(y if stored is dtype else rounded(y, dtype)).reshape(shape) for y in results]


def _on_cpu(
    reduction: Reduction, inputs: Sequence[np.ndarray], rows: Runs, dtype: np.dtype, parameters: State
) -> Sequence[Array]:
    # Pieces are merged in a tree, which with no correction is as accurate as NumPy's sum.
    reduction, flats = WIDE_SUM if reduction == SUM else reduction, tuple(map(flat_operand, inputs))
    given, inner = inputs[0].dtype, math.prod(inputs[0].shape[1:])
    longest = piece_size(reduction, rows, inner)

    def fold(
        step: Reduction, sources: Any, cuts: Runs, dtype: np.dtype, known: Arrays = (), outs: Any = ()
    ) -> Arrays:
        size = inner * (cuts.total if step.element else cuts.count)
        outs = outs or tuple([np.empty(size, dtype) for _ in range(step.outputs)])
        if size:
            loop, numbers = reducing(step, given, inner == 1, bool(known)), parameters[: len(step.parameters)]
            limit = longest if sources is flats else LONGEST
            run_rows(loop, cuts.splits, step.cost_ns * inner, limit, sources, inner, numbers, known, outs)
        return outs

    if rows.longest <= longest or not inner:
        return fold(reduction, flats, rows, dtype)
    # Only the long rows have pieces and states. The loop over all the rows then passes them over.
    long, spans = rows.longer_than(longest)
    found = in_pieces(fold, reduction, flats, spans, inner, dtype)
    if reduction.element:
        return fold(reduction, flats, rows, dtype, outs=found)
    outs = fold(reduction, flats, rows, dtype)
    for out, of_spans in zip(outs, found):
        out.reshape(-1, inner)[long] = of_spans.reshape(-1, inner)[1::2]
    return outs
