"""Small solves and factorisations as `jit`'s scalar terms, so that they need no call.

They work in float64, with the pivots that the kernels take. Anything out of the ordinary fails a guard, and
the kernel then raises, warns or rescues it: a pivot that is 0 or extreme, or a result that is not finite.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbops._compiler.expand import Lanes
from nbops._compiler.rules.rearranging import moved, reshaped
from nbops._compiler.rules.ufuncs import FOR_ANY_DTYPE, FOR_FLOATS
from nbops._compiler.tasks import Domain
from nbops._compiler.terms import BOOL, FLOAT64, Term
from nbops._compiler.trace import Variable
from nbops._compiler.values import Value, Values, objects
from nbops._core import Shape
from nbops.linalg._dense._cpu import plan

Matrix = list[list[Any]]
#: Two rows, and whether they change places.
Exchange = tuple[int, int, Lanes]

# The terms grow as the cube of the order.
_LARGEST_ORDER = 8
# A product of eight such pivots stays in range.
_SMALLEST_PIVOT, _LARGEST_PIVOT = 1e-37, 1e37


class _Member:
    """The algorithms, on the terms of one member of a batch. Each public method is an op."""

    def __init__(self, v: Values, domain: Domain) -> None:
        self._v, self._t, self._domain = v, v.t, domain

    def solve(self, a: Matrix, b: Matrix, sweeps: tuple[int, int] = plan.LU_SWEEPS) -> list[Any]:
        lu, exchanges = self._factored(a)
        if not sweeps[0] & plan.TRANSPOSED:
            return self.sweep(lu, self._exchanged(b, exchanges), sweeps)
        return [self._exchanged(self.sweep(lu, b, sweeps)[0], exchanges[::-1])]

    def sweep(self, a: Matrix, b: Matrix, sweeps: tuple[int, int]) -> list[Any]:
        for how in filter(None, sweeps):
            m, b = _transposed(a) if how & plan.TRANSPOSED else a, list(b)
            order = range(len(m))[:: 1 if bool(how & plan.LOWER) != bool(how & plan.TRANSPOSED) else -1]
            for done, i in enumerate(order):
                for k in order[:done]:
                    b[i] = [x - m[i][k] * y for x, y in zip(b[i], b[k])]
                b[i] = b[i] if how & plan.UNIT else [x / self._pivot(m[i][i]) for x in b[i]]
        return [b]

    def lu_factor(self, a: Matrix) -> list[Any]:
        lu, exchanges = self._factored(a)
        pivots = list(map(self._number, range(len(a))))
        for k, i, is_exchanged in exchanges:
            pivots[k] = self._where(is_exchanged, self._number(i), pivots[k])
        return [lu, pivots]

    def det(self, a: Matrix) -> list[Any]:
        lu, exchanges = self._factored(a)
        det = functools.reduce(operator.mul, (row[i] for i, row in enumerate(lu)))
        for *_, is_exchanged in exchanges:
            det = self._where(is_exchanged, -det, det)
        return [det]

    def slogdet(self, a: Matrix) -> list[Any]:
        (det,) = self.det(a)
        return [self._apply(FOR_ANY_DTYPE[np.sign], det), self._apply(FOR_FLOATS[np.log], abs(det))]

    def det_cofactors(self, a: Matrix) -> list[Any]:
        identity = [[self._number(i == j) for j in range(len(a))] for i in range(len(a))]
        (inverse,), (det,) = self.solve(a, identity), self.det(a)
        return [[[det * x for x in row] for row in _transposed(inverse)]]

    def cholesky(self, a: Matrix, upper: bool = False) -> list[Any]:
        a, factor = _transposed(a) if upper else a, [[self._number(0)] * len(a) for _ in a]
        for i, row in enumerate(factor):
            for j in range(i + 1):
                rest = functools.reduce(operator.sub, map(operator.mul, row[:j], factor[j]), a[i][j])
                row[j] = rest / factor[j][j] if j < i else self._pivot(self._apply(FOR_FLOATS[np.sqrt], rest))
        return [_transposed(factor) if upper else factor]

    def _factored(self, a: Matrix) -> tuple[Matrix, list[Exchange]]:
        """Packed LU factors, and the exchanges that may have led to them."""
        exchanges: list[Exchange] = []
        for k in range(len(a)):
            column, largest = [abs(row[k]) for row in a], abs(a[k][k])
            here: list[Exchange] = []
            for i in range(k + 1, len(a)):
                is_larger = column[i] > largest
                largest = self._where(is_larger, column[i], largest)
                here = [*((k, j, was & ~is_larger) for _, j, was in here), (k, i, is_larger)]
            a, exchanges = self._exchanged(a, here), exchanges + here
            pivot = self._pivot(a[k][k])
            for i, row in enumerate(a[k + 1 :], k + 1):
                factor = row[k] / pivot
                a[i] = [*row[:k], factor, *(x - factor * y for x, y in zip(row[k + 1 :], a[k][k + 1 :]))]
        return a, exchanges

    def _exchanged(self, rows: Matrix, exchanges: Sequence[Exchange]) -> Matrix:
        rows = list(rows)
        for k, i, is_exchanged in exchanges:
            pairs = (rows[i], rows[k]), (rows[k], rows[i])
            rows[k], rows[i] = ([self._where(is_exchanged, *x) for x in zip(*pair)] for pair in pairs)
        return rows

    def _pivot(self, x: Any) -> Any:
        self._v.forbid((~((abs(x) > _SMALLEST_PIVOT) & (abs(x) < _LARGEST_PIVOT))).term, self._domain)
        return x

    def _number(self, x: float) -> Lanes:
        return Lanes(self._t, self._t.constant(x, FLOAT64))

    def _where(self, *args: Lanes) -> Lanes:
        return self._apply(type(self._t).where, *args)

    def _apply(self, rule: Callable[..., Term], *args: Lanes) -> Lanes:
        return Lanes(self._t, rule(self._t, *(x.term for x in args)))


def _transposed(a: Matrix) -> Matrix:
    return list(map(list, zip(*a)))


def lower(method: str, v: Values, results: Sequence[Variable], *inputs: Value, **params: Any) -> Any:
    """The rule for a method of `_Member`. It finds the factors itself; equal terms are then shared."""
    a, t = inputs[0], v.t
    if any(type(x) is not Value or x.dtype.kind != "f" for x in inputs[:2]) or a.shape[-1] != a.shape[-2]:
        return None
    operands, n = list(inputs[: 2 if method.startswith(("solve", "sweep")) else 1]), a.shape[-1]
    if operands[1:] and (method == "solvevec" or len(operands[1].shape) == 1):
        operands[1] = reshaped(v, operands[1], (*operands[1].shape, 1))
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in operands))
    shapes = [batch + x.shape[-2:] for x in operands]
    batch_axes = tuple(axis for axis in v.long_axes(shapes[-1]) if axis < len(batch))
    # The kernels are as quick on long axes, and take odd members too.
    if n > _LARGEST_ORDER or (not v.avoids_calls and any(map(v.long_axes, shapes))):
        return None
    has_long_rows = operands[1:] and not batch_axes and len(batch) + 1 in v.long_axes(shapes[1])
    long = (len(batch) + 1,) if has_long_rows else batch_axes
    terms = [_terms(v, x, to, long if i else batch_axes) for i, (x, to) in enumerate(zip(operands, shapes))]
    domain = tuple(shapes[-1][axis] for axis in long)
    run = getattr(_Member(v, domain), method.removesuffix("vec"))
    options = {name: params[name] for name in ("sweeps", "upper") if name in params}
    members = terms[0].shape[:-2]
    found = [
        run(*([[Lanes(t, x) for x in row] for row in matrix[i]] for matrix in terms), **options)
        for i in np.ndindex(members)
    ]
    arrays = [objects(lambda x: x.term, np.array(parts, object)) for parts in zip(*found)]

    def is_odd(term: Term) -> Term:
        return t.opposite(t.compare(t.absolute(term), "<", _largest(results[0].dtype)))

    # A NaN on the right side, such as a missing value, spreads here as it does in the kernels.
    gaps = (t.is_nan(x) for b in terms[1:] for x in b.flat)
    is_complete = t.opposite(functools.reduce(t.either, gaps, t.constant(False, BOOL)))
    v.forbid(
        t.both(functools.reduce(t.either, (is_odd(x) for array in arrays for x in array.flat)), is_complete),
        domain,
    )
    for term in (x for array in terms for x in array.flat if params.get("check")):
        v.forbid(is_odd(term), domain)
    values = []
    for array, y in zip(arrays, results):
        unrolled = [1 if axis in long else length for axis, length in enumerate(y.shape)]
        values.append(
            v.regrouped(y.shape, long, objects(lambda x, y=y: t.cast(x, y.dtype), array).reshape(unrolled))
        )
    return values


def _terms(v: Values, x: Value, shape: Shape, long: tuple[int, ...]) -> Any:
    """In float64, as broadcast to `shape`, and along these axes."""
    whole = x if x.shape == shape else moved(v, x, lambda array: np.broadcast_to(array, shape), shape)
    terms = v.terms_along(whole, long).reshape([1 if axis in long else n for axis, n in enumerate(shape)])
    return objects(lambda term: v.t.cast(term, FLOAT64), terms)


def _largest(dtype: np.dtype) -> float:
    return float(np.finfo(dtype).max)
