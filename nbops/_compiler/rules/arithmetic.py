"""The rules for elementwise steps, reductions and matrix products."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._backend import Formula
from nbops._compiler.expand import expand, expand_formula
from nbops._compiler.rules import ufuncs
from nbops._compiler.rules.rearranging import reshaped
from nbops._compiler.tasks import Domain
from nbops._compiler.terms import BOOL, FLOAT64, INT64, Term, is_supported
from nbops._compiler.trace import Variable, found_in
from nbops._compiler.values import State, Value, Values, objects
from nbops._core import PYTHON_SCALARS, Array, Axes, Op, Shape, reduced_shape, reduction_axes
from nbops._families.reduction.record import Reduction, never, unchanged

Results = Sequence[Variable]

_REDUCING = np.add, np.multiply, np.minimum, np.maximum, np.logical_or, np.logical_and
# A product with more terms for each row is left to BLAS, which keeps tiles of it in registers.
_MOST_PRODUCTS = 256
# A reduction's `add` may round carelessly for so many elements.
_LONGEST_RUN = 16


def as_terms(v: Values, x: Any, dtype: np.dtype, shape: Shape) -> Any:
    """An operand in `dtype`, as it is broadcast to `shape`."""
    if type(x) is not Value:
        x = v.constant(np.array(x).astype(dtype))
    elif x.dtype.kind in "iu" and dtype.kind == "f":
        x = v.converted_constant(x, dtype)
    return objects(lambda term: v.t.cast(term, dtype), v.terms(x, shape))


def _fits(x: Any, dtype: np.dtype) -> bool:
    """Whether `as_terms` means what NumPy does."""
    if type(x) is int:
        limits = np.iinfo(dtype if dtype.kind in "iu" else INT64)
        return limits.min <= x <= limits.max
    return is_supported(dtype) and type(x) in (Value, float, bool)


def _mapped(
    v: Values, shape: Shape, rule: Callable[..., Term], operands: Sequence[Any], dtypes: Sequence[np.dtype]
) -> Value | None:
    if not all(map(_fits, operands, dtypes)):
        return None
    terms = [as_terms(v, x, dtype, shape) for x, dtype in zip(operands, dtypes)]
    result = v.of_terms(shape, objects(functools.partial(rule, v.t), *terms))
    # A product with a cotangent of 1 is its other factor, which a call can then read where it lies.
    for x in (x for x in operands if type(x) is Value and x.view and x.shape == shape):
        if x.terms is not None and np.array_equal(x.terms, v.terms(result)):
            result.view = x.view
    return result


def ufunc(function: np.ufunc, v: Values, results: Results, *operands: Any, **options: Any) -> Value | None:
    if options or function.nout > 1 or not all(type(x) in (Value, *PYTHON_SCALARS) for x in operands):
        return None
    given = [
        (float if x.is_weak else x.dtype) if type(x) is Value else BOOL if type(x) is bool else type(x)
        for x in operands
    ]
    *dtypes, _ = function.resolve_dtypes((*given, None))
    rule = ufuncs.FOR_ANY_DTYPE.get(function) or (dtypes[0].kind == "f" and ufuncs.FOR_FLOATS.get(function))
    if function is np.power and type(operands[1]) is int and operands[1] == 2:
        rule = lambda t, x, exponent: t.multiply(x, x)  # noqa: E731
    return _mapped(v, results[0].shape, rule, operands, dtypes) if rule and len(set(dtypes)) == 1 else None


def where(v: Values, results: Results, *operands: Any) -> Value | None:
    dtypes = BOOL, results[0].dtype, results[0].dtype
    return _mapped(v, results[0].shape, type(v.t).where, operands, dtypes) if len(operands) == 3 else None


def cast(v: Values, results: Results, x: Value, *args: Any, **options: Any) -> Value:
    shape, dtype, t = x.shape, results[0].dtype, v.t
    if x.dtype == dtype:
        return x
    terms = v.terms(x)
    if x.dtype.kind == "f" and dtype.kind in "iu":
        # Out of range, the processor decides what NumPy gives.
        low, high = float(np.iinfo(dtype).min), 2.0 ** np.iinfo(dtype).max.bit_length()
        fit = objects(lambda term: t.both(t.compare(term, ">=", low), t.compare(term, "<", high)), terms)
        for term in fit.flat:
            v.forbid(t.opposite(term), v.domain(shape))
        terms = objects(lambda fits, term: t.where(fits, term, 0), fit, terms)
    return v.of_terms(shape, objects(lambda term: t.cast(term, dtype), terms))


def filled(number: int, v: Values, results: Results, like: Value, *args: Any, **options: Any) -> Value | None:
    return (
        None
        if found_in(args, Value)
        else v.of_terms(results[0].shape, v.t.constant(number, results[0].dtype))
    )


def _in_rows(terms: Array, axes: Axes) -> Array:
    """The terms of each slice as a tuple, with length 1 along the axes."""
    rows = np.empty(reduced_shape(terms.shape, axes, keepdims=True), object)
    for position in np.ndindex(rows.shape):
        index = tuple(slice(None) if axis in axes else i for axis, i in enumerate(position))
        rows[position] = tuple(terms[(*index, ...)].flat)
    return rows


def _pairwise(combine: Callable[[Any, Any], Any], parts: Sequence[Any]) -> Any:
    half = len(parts) // 2
    return combine(_pairwise(combine, parts[:half]), _pairwise(combine, parts[half:])) if half else parts[0]


def _reduced(v: Values, shape: Shape, axes: Axes, rows: Array, result: Shape) -> Value:
    """The value for terms that were reduced from `shape`, and vary along the long axes which it keeps."""
    kept = reduced_shape(shape, axes, keepdims=True)
    long = tuple(axis for axis in v.long_axes(shape) if axis not in axes)
    return reshaped(v, v.regrouped(kept, long, rows), result)


def _identity(function: np.ufunc, dtype: np.dtype) -> Any:
    if function.identity is not None:
        return function.identity
    limits = np.iinfo(dtype) if dtype.kind in "iu" else None
    low, high = (limits.min, limits.max) if limits else (0, 1) if dtype == BOOL else (-np.inf, np.inf)
    return high if function is np.minimum else low


def _loop_across(v: Values, shape: Shape, axes: Axes) -> Domain | None:
    """The domain that a reduction takes in: all the long axes, or none. None if it takes only some."""
    long = set(v.long_axes(shape))
    return () if long.isdisjoint(axes) else v.domain(shape) if long <= set(axes) else None


def _reduce_terms(
    function: np.ufunc,
    v: Values,
    shape: Shape,
    terms: Array,
    axes: Axes,
    result: Variable,
    is_fused: bool = False,
) -> Value | None:
    t, dtype, domain = v.t, terms.flat[0].dtype, _loop_across(v, shape, axes)
    is_sum = function is np.add and dtype.kind == "f"
    # The order of a product of floats decides whether it overflows.
    if domain is None or (function is np.multiply and dtype.kind == "f" and domain):
        return None
    combine = t.accumulate if is_fused else functools.partial(ufuncs.FOR_ANY_DTYPE[function], t)

    def fold(function: np.ufunc, term: Term) -> Term:
        rule, start = ufuncs.FOR_ANY_DTYPE[function], t.constant(_identity(function, dtype), dtype)
        return v.fold(lambda a, b: (rule(t, *a, *b),), (start,), (term,), domain)[0]

    def total(row: tuple[Term, ...]) -> Term:
        term = functools.reduce(combine, row) if function is np.multiply else _pairwise(combine, row)
        if domain and function is np.logical_and:  # as "none is false", which a guard can take apart
            term = t.opposite(fold(np.logical_or, t.opposite(term)))
        elif domain:
            term = v.sum(term, domain) if is_sum else fold(function, term)
        return t.cast(term, result.dtype)

    return _reduced(v, shape, axes, objects(total, _in_rows(terms, axes)), result.shape)


def reduce(
    function: np.ufunc,
    v: Values,
    results: Results,
    x: Any,
    axis: Any = 0,
    dtype: Any = None,
    keepdims: Any = False,
    **options: Any,
) -> Value | None:
    (result,) = results
    if options or function not in _REDUCING or type(x) is not Value or not _is_plain(axis):
        return None
    if x.dtype.kind == "f" and result.dtype.kind in "iu":
        return None
    terms = as_terms(v, x, result.dtype, x.shape)
    if function is np.add and result.dtype.kind == "f":
        terms = objects(lambda term: v.t.cast(term, FLOAT64), terms)
    return _reduce_terms(function, v, x.shape, terms, reduction_axes(axis, len(x.shape)), result)


def _is_plain(axis: Any) -> bool:
    return axis is None or all(type(n) is int for n in (axis if type(axis) is tuple else (axis,)))


def mean(
    v: Values,
    results: Results,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: Any = False,
    **options: Any,
) -> Value | None:
    (result,) = results
    total = reduce(np.add, v, [Variable(result.shape, FLOAT64, np.ndarray)], a, axis, **options)
    if total is None or result.dtype.kind != "f":
        return None
    count = math.prod(a.shape) // math.prod(result.shape)
    return _mapped(v, result.shape, lambda t, x: t.cast(t.divide(x, count), result.dtype), [total], [FLOAT64])


def position_of_extremum(
    relation: str,
    v: Values,
    results: Results,
    a: Any,
    axis: Any = None,
    out: None = None,
    keepdims: Any = False,
) -> Value | None:
    """Along short axes: the first NaN, or else the first of the extrema."""
    if type(a) is not Value or not _is_plain(axis):
        return None
    t, axes = v.t, reduction_axes(axis, len(a.shape))

    def position(row: tuple[Term, ...]) -> Term:
        best, found = row[0], t.constant(0, results[0].dtype)
        for i, x in enumerate(row[1:], 1):
            wins = t.either(t.compare(x, relation, best), t.both(t.is_nan(x), t.opposite(t.is_nan(best))))
            best, found = t.where(wins, x, best), t.where(wins, t.constant(i, found.dtype), found)
        return found

    if _loop_across(v, a.shape, axes) != ():
        return None
    return _reduced(v, a.shape, axes, objects(position, _in_rows(v.terms(a), axes)), results[0].shape)


def matmul(
    v: Values,
    results: Results,
    a: Value,
    b: Value,
    strong: tuple[bool, bool] = (False, False),
    **options: Any,
) -> Value | None:
    (result,), t = results, v.t
    shape = (*result.shape[:-1], a.shape[-1], result.shape[-1])
    long, inner = v.long_axes(shape), len(shape) - 2
    if result.dtype.kind != "f" or len(long) > 1 or math.prod(v.unrolled(shape)) > _MOST_PRODUCTS:
        return None
    spread = (*a.shape, 1), (*b.shape[:-2], 1, *b.shape[-2:])
    factors = [as_terms(v, reshaped(v, x, to), FLOAT64, shape) for x, to in zip((a, b), spread)]

    def multiply(*pair: Term) -> Term:
        term = t.multiply(*pair)
        for factor in (x for x, wins in zip(pair, strong) if wins):
            term = t.where(t.compare(factor, "==", 0), t.constant(0, FLOAT64), term)
        return term

    return _reduce_terms(np.add, v, shape, objects(multiply, *factors), (inner,), result, is_fused=True)


def rule_of_family(op: Op) -> Callable[..., Any] | None:
    rule: Any = {Formula: _formula, Reduction: _reduction}.get(type(op.kernel))
    return rule and functools.partial(rule, op.kernel)


def _formula(formula: Formula, v: Values, results: Results, *operands: Any) -> list[Value] | None:
    shape, dtype, t = results[0].shape, results[0].dtype, v.t
    function, work = formula.for_dtype(dtype)
    through = FLOAT64 if formula.only_double else dtype
    if not all(_fits(x, through) for x in operands):
        return None

    def evaluate(*terms: Term) -> tuple[Term, ...]:
        args = (t.cast(term, work) for term in terms)
        return expand_formula(t, function, *args)

    found = objects(evaluate, *(as_terms(v, x, through, shape) for x in operands))
    return [
        v.of_terms(shape, objects(lambda terms, i=i: t.cast(terms[i], dtype), found))
        for i in range(len(results))
    ]


def _reduction(
    reduction: Reduction,
    v: Values,
    results: Results,
    *operands: Any,
    axes: Axes,
    keepdims: bool = False,
    **parameters: Any,
) -> list[Value] | None:
    """The reduction's own functions, on the terms of each slice."""
    t, dtype = v.t, results[0].dtype
    are_known = all(
        name in reduction.parameters and type(x) in (int, float, bool) for name, x in parameters.items()
    )
    if not (are_known and dtype.kind == "f" and all(type(x) is Value for x in operands)):
        return None
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    if (domain := _loop_across(v, shape, axes)) is None:
        return None
    reduction = reduction.for_dtype(dtype)
    numbers = [float(parameters.get(name, 0)) for name in reduction.parameters]

    def run(r: Reduction, elements: list[State], numbers: list[float]) -> tuple[State, list[State]]:
        centre = run(r.first, elements, [])[0][0] if r.first else t.constant(0, FLOAT64)
        if r.term is not unchanged:
            elements = [(*x[:-1], *expand(t, r.term, x[-1], centre)) for x in elements]
        start, merge = expand(t, r.start, centre), functools.partial(expand, t, r.merge)
        runs = (elements[i : i + _LONGEST_RUN] for i in range(0, len(elements), _LONGEST_RUN))
        states = [functools.reduce(lambda state, x: expand(t, r.add, state, *x), run, start) for run in runs]
        state = _pairwise(merge, states)
        state = v.fold(merge, start, state, domain) if domain else state
        if r.flag is not never:  # the plain function warns or raises
            v.forbid(expand(t, r.flag, state, *numbers)[0], () if domain else v.domain(shape))
        return expand(t, r.finish, state, *numbers), elements

    terms = [as_terms(v, x, FLOAT64, shape) for x in operands]
    rows = objects(
        lambda *rows: run(reduction, list(zip(*rows)), numbers), *(_in_rows(x, axes) for x in terms)
    )
    if reduction.element is None:
        parts = (objects(lambda row, i=i: t.cast(row[0][i], dtype), rows) for i in range(len(results)))
        return [_reduced(v, shape, axes, part, y.shape) for part, y in zip(parts, results)]
    mapped = np.empty(terms[0].shape, object)
    for position in np.ndindex(rows.shape):
        found, elements = rows[position]
        index = tuple(slice(None) if axis in axes else i for axis, i in enumerate(position))
        row = [t.cast(expand(t, reduction.element, found, *x)[0], dtype) for x in elements]
        mapped[(*index, ...)].flat[:] = row
    return [v.of_terms(shape, mapped)]
