"""Calls that between them reach every kernel, for `precompile`. Sizes are chosen to take each route."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import nbops.numpy
from nbops import distributions, indexing, linalg, operators, ragged, special
from nbops.autodiff import vjp
from nbops.autodiff.tree import map_leaves

Call = Callable[[np.dtype], None]

_ROW, _TABLE, _THIN = (8,), (256, 256), (2**19, 2)
_IDS = np.arange(256) % 7
_UNARY = "gammaln digamma erf erfc ndtr log_ndtr ndtri expit log_expit logit"
_BETA = "betainc betaincc log_betainc log_betaincc betaincinv betainccinv"


def _call(function: Callable[..., Any], *shapes: tuple[int, ...], order: int = 1) -> Call:
    """`function` and its derivatives, on arrays of the given shapes with elements from 0.1 to 0.9."""

    def call(dtype: np.dtype) -> None:
        args = [np.random.default_rng(0).uniform(0.1, 0.9, shape).astype(dtype) for shape in shapes]
        derivative = function
        function(*args)
        for _ in range(order):
            derivative = partial(_pull_ones, derivative)
            derivative(*args)

    return call


def _pull_ones(function: Callable[..., Any], *args: Any) -> Any:
    out, pullback = vjp(function, *args)
    return pullback(map_leaves(lambda y: np.ones(y.shape, y.dtype) if y.dtype.kind in "fc" else None, out))


def _each(module: Any, names: str, *shapes: tuple[int, ...], order: int = 1) -> dict[str, Call]:
    return {name: _call(getattr(module, name), *shapes, order=order) for name in names.split()}


def _on_both_axes(module: Any, names: str) -> dict[str, Call]:
    def call(function: Callable[..., Any], x: Any) -> Any:
        return function(x, axis=0), function(x, axis=1)

    # Rows are short, or NumPy would be left to it; columns are long enough to be cut into blocks.
    return {name: _call(partial(call, getattr(module, name)), (2**14, 8)) for name in names.split()}


def _averages(x: Any) -> Any:
    return [nbops.numpy.average(x, axis, weights) for axis in (0, 1) for weights in (None, x)]


def _repeats(x: Any) -> Any:
    counts = np.arange(len(x)) % 4
    return [nbops.numpy.repeat(rows, n, 0) for rows in (x, x[:, 0]) for n in (counts, 8 * counts)]


def _segments(function: Callable[..., Any]) -> Call:
    """Of numbers and of rows; in one piece, in several, and with more segments than ids."""

    def call(x: Any) -> Any:
        ids = np.arange(len(x))
        return [function(y, by) for y in (x, x[:, 0]) for by in (ids % 7, ids)]

    return _call(call, _THIN)


def _casts(x: Any) -> Any:
    whole = np.zeros_like(x)
    return [indexing.cast_exact(y, to) for y in (whole, whole.astype(int)) for to in ("i1", "i2", "i4", "i8")]


def _on_matrices(function: Callable[..., Any]) -> Call:
    """Small and middle sizes have kernels of their own."""

    def call(*batches: Any) -> Any:
        return [function(a @ a.mT + np.eye(a.shape[-1], dtype=a.dtype), a[0]) for a in batches]

    return _call(call, (256, 4, 4), (2, 40, 40))


def _lu_solves(a: Any, b: Any) -> Any:
    lu, pivots = linalg.lu_factor(a)
    return linalg.lu_solve((lu, pivots), b), linalg.lu_solve((lu, pivots.astype(np.int64)), b), linalg.lu(a)


def _tiny_products(a: Any) -> Any:
    """Each shape has a kernel. These are the products of square matrices with their like and with vectors."""
    return [linalg.matmul(a[:, :n, :n], a[:, :n, :k]) for n in range(2, 6) for k in (1, n)]


def _on_operators(make: Callable[[Any], Any], *shapes: tuple[int, ...]) -> Call:
    def call(*vectors: Any) -> Any:
        return [(a.solvevec(x), a.slogdet(), a.matvec(x)) for x in vectors for a in [make(x)]]

    return _call(call, *shapes)


def _toeplitz(x: Any) -> Any:
    """A definite band, a lopsided one, and a wide matrix with a zero diagonal, which needs pivoting."""
    unit, beside, far = (np.arange(len(x)) == lag for lag in (0, 1, len(x) // 2))
    columns = np.array([unit + 0.01 * beside, unit + 1.1 * beside, far], x.dtype)
    return operators.Toeplitz(x[0].real * columns, x[0].real * columns * np.array([[1], [0], [1]], x.dtype))


def _on_rows(*functions: Callable[..., Any]) -> Call:
    """Short rows and long ones, of numbers and of vectors."""

    def call(*values: Any) -> Any:
        arrays = [ragged.from_row_lengths(x, [1, 3, len(x) - 4]) for x in values]
        return [function(r) for function in functions for r in arrays]

    return _call(call, _ROW, (2**14,), (8, 4))


def _along_rows(*functions: Callable[..., Any]) -> Call:
    return _on_rows(*(partial(function, axis=1) for function in functions))


def _distribution(*makers: Callable[..., Any]) -> Call:
    def call(x: Any) -> Any:
        made = [make(x) for make in makers]
        return [(d.log_prob(1), d.cdf(1), d.log_sf(1), d.quantile(0.5), d.entropy()) for d in made]

    return _call(call, _ROW, order=2)


CALLS: dict[str, dict[str, Call]] = {
    "numpy": {
        **_on_both_axes(nbops.numpy, "nansum nanprod nanmean nanvar nanmin nanmax cumprod"),
        "average": _call(_averages, (2**14, 8)),
        "repeat": _call(_repeats, (2**13, 3)),
        "tile": _call(lambda x: nbops.numpy.tile(x, (2, 2)), _TABLE),
    },
    "indexing": {
        **{name: _segments(getattr(indexing, name)) for name in indexing.__all__ if "segment" in name},
        "sequence_mask": _call(lambda: indexing.sequence_mask(_IDS), order=0),
        "gather_nd": _call(partial(indexing.gather_nd, indices=_IDS[:, None]), _TABLE),
        "top_k": _call(lambda x: [indexing.top_k(x, k) for k in (3, 200)], _TABLE),
        "invert_permutation": _call(
            lambda: [indexing.invert_permutation(range(n)) for n in (2, 2**19)], order=0
        ),
        "cast_exact": _call(_casts, _TABLE, order=0),
    },
    "special": {
        **_each(special, _BETA, _ROW, _ROW, _ROW, order=2),
        **_each(special, _UNARY, _ROW, order=2),
        **_each(special, "betaln xlogy xlog1py", _ROW, _ROW, order=2),
        **_on_both_axes(special, "softmax log_softmax"),
        "logsumexp": _call(lambda x: (special.logsumexp(x), special.logsumexp(x, b=x)), _ROW),
    },
    "linalg": {
        "solve": _on_matrices(linalg.solve),
        "lu_solve": _on_matrices(_lu_solves),
        "slogdet": _on_matrices(lambda a, b: linalg.slogdet(a)),
        "cho_solve": _on_matrices(lambda a, b: linalg.cho_solve((linalg.cholesky(a), True), b)),
        "matmul": _call(_tiny_products, (2**14, 5, 5), order=0),
        "toeplitz": _call(linalg.toeplitz, _TABLE[:1]),
        "solve_tridiagonal": _call(
            lambda *bands: [linalg.solve_tridiagonal(d[:, 1:], d + 2, d[:, 1:], d[0]) for d in bands],
            (1, 8),
            (8, 8),
        ),
    },
    "operators": {
        "Toeplitz": _on_operators(_toeplitz, _ROW, (300,)),
        "Tridiagonal": _on_operators(lambda x: operators.Tridiagonal(x[1:], x + 2, x[1:]), _ROW),
        "Permutation": _on_operators(lambda x: operators.Permutation(range(len(x))), _ROW),
    },
    "ragged": {
        "to_dense": _on_rows(lambda r: ragged.from_dense(r.to_dense(), r.row_lengths())),
        "gather": _on_rows(lambda r: ragged.gather_with_default(r, [[0]] * 3, 0)),
        "sums": _on_rows(*(partial(f, axis=axis) for f in (np.sum, np.mean) for axis in (0, 1))),
        "reductions": _along_rows(np.prod, np.var, np.min, np.max, np.argmin, np.argmax),
        "order": _along_rows(np.cumsum, np.sort),
        "softmax": _along_rows(special.softmax, special.log_softmax, special.logsumexp),
    },
    "distributions": {
        "Bernoulli": _distribution(distributions.Bernoulli, lambda x: distributions.Bernoulli(logits=x)),
        "Categorical": _distribution(
            distributions.Categorical, lambda x: distributions.Categorical(logits=x)
        ),
        "Beta": _distribution(lambda x: distributions.Beta(x, 1)),
        "Binomial": _distribution(
            lambda x: distributions.Binomial(3, x), lambda x: distributions.Binomial(3, logits=x)
        ),
        "NegativeBinomial": _distribution(
            lambda x: distributions.NegativeBinomial(x, x),
            lambda x: distributions.NegativeBinomial(1e4 * x, mean=x),
        ),
        "BetaBinomial": _distribution(lambda x: distributions.BetaBinomial(3, x, x)),
        "StudentT": _distribution(distributions.StudentT),
        "F": _distribution(lambda x: distributions.F(x, x)),
        "Normal": _distribution(distributions.Normal),
    },
}
#: The calls that have other kernels for complex numbers.
COMPLEX = {"cumprod", "repeat", "sums", *CALLS["linalg"], *CALLS["operators"]}
