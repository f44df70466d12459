"""Calls that between them reach the kernels in common use, for `precompile`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import nbops.numpy
from nbops import distributions, indexing, linalg, operators, ragged, special
from nbops.autodiff import vjp
from nbops.autodiff.tree import map_leaves

Call = Callable[[np.dtype], None]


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
    return pullback(map_leaves(lambda y: np.ones(y.shape, y.dtype), out))


def _each(module: Any, names: str, *shapes: tuple[int, ...], order: int = 1) -> dict[str, Call]:
    return {name: _call(getattr(module, name), *shapes, order=order) for name in names.split()}


def _on_both_axes(module: Any, names: str) -> dict[str, Call]:
    def call(function: Callable[..., Any], x: Any) -> Any:
        return function(x, axis=0), function(x, axis=1)

    return {name: _call(partial(call, getattr(module, name)), _TABLE) for name in names.split()}


def _on_matrices(function: Callable[..., Any]) -> Call:
    """Small and middle sizes have kernels of their own."""

    def call(*batches: Any) -> Any:
        return [function(a @ a.mT + np.eye(a.shape[-1], dtype=a.dtype), a[0]) for a in batches]

    return _call(call, (256, 4, 4), (2, 40, 40))


def _on_rows(function: Callable[..., Any]) -> Call:
    return _call(lambda x: function(ragged.from_row_lengths(x, [1, 0, 7])), _ROW)


def _distribution(make: Callable[..., Any]) -> Call:
    def call(x: Any) -> Any:
        return make(x).log_prob(1), make(x).cdf(1), make(x).log_sf(1)

    return _call(call, _ROW, order=2)


_ROW, _TABLE = (8,), (256, 256)
_IDS = np.arange(256) % 7
_UNARY = "gammaln digamma erf erfc ndtr log_ndtr ndtri expit log_expit logit"
_BETA = "betainc betaincc log_betainc log_betaincc betaincinv betainccinv"

CALLS: dict[str, dict[str, Call]] = {
    "numpy": {
        **_on_both_axes(nbops.numpy, "nansum nanprod nanmean nanvar nanmin nanmax cumprod"),
        "average": _call(lambda x, weights: nbops.numpy.average(x, 1, weights), _TABLE, _TABLE),
        "repeat": _call(lambda x: nbops.numpy.repeat(x, np.arange(x.size) % 4), _TABLE),
        "tile": _call(lambda x: nbops.numpy.tile(x, (2, 2)), _TABLE),
    },
    "indexing": {
        **{
            name: _call(partial(getattr(indexing, name), segment_ids=_IDS), (256,))
            for name in indexing.__all__
            if name.startswith("segment")
        },
        "sequence_mask": _call(lambda: indexing.sequence_mask(_IDS), order=0),
        "gather_nd": _call(partial(indexing.gather_nd, indices=_IDS[:, None]), _TABLE),
        "top_k": _call(partial(indexing.top_k, k=3), _TABLE),
        "invert_permutation": _call(lambda: indexing.invert_permutation([1, 0]), order=0),
    },
    "special": {
        **_each(special, _BETA, _ROW, _ROW, _ROW, order=2),
        **_each(special, _UNARY, _ROW, order=2),
        **_each(special, "betaln xlogy xlog1py", _ROW, _ROW, order=2),
        **_on_both_axes(special, "logsumexp softmax log_softmax"),
    },
    "linalg": {
        "solve": _on_matrices(linalg.solve),
        "lu_solve": _on_matrices(lambda a, b: linalg.lu_solve(linalg.lu_factor(a), b)),
        "slogdet": _on_matrices(lambda a, b: linalg.slogdet(a)),
        "cho_solve": _on_matrices(lambda a, b: linalg.cho_solve((linalg.cholesky(a), True), b)),
        "toeplitz": _call(linalg.toeplitz, _TABLE),
        "solve_tridiagonal": _call(
            lambda d: linalg.solve_tridiagonal(d[:, 1:], d + 2, d[:, 1:], d[0]), _TABLE
        ),
    },
    "operators": {
        "Toeplitz": _call(
            lambda x: [
                (t.solve(x), t.slogdet(), t @ x)
                for t in [operators.Toeplitz(x[0] ** np.arange(8, dtype=x.dtype))]
            ],
            _ROW,
        ),
    },
    "ragged": {
        "to_dense": _on_rows(lambda r: ragged.from_dense(r.to_dense(), r.row_lengths())),
        "reductions": _on_rows(lambda r: [f(r[::2], axis=1) for f in (np.sum, np.mean, np.var, np.max)]),
        "softmax": _on_rows(lambda r: special.softmax(r, axis=1)),
    },
    "distributions": {
        "Bernoulli": _distribution(lambda x: distributions.Bernoulli(logits=x)),
        "Categorical": _distribution(lambda x: distributions.Categorical(logits=x)),
        "Beta": _distribution(lambda x: distributions.Beta(x, 1)),
        "Binomial": _distribution(lambda x: distributions.Binomial(3, x)),
        "NegativeBinomial": _distribution(lambda x: distributions.NegativeBinomial(x, mean=x)),
        "BetaBinomial": _distribution(lambda x: distributions.BetaBinomial(3, x, x)),
        "StudentT": _distribution(distributions.StudentT),
        "F": _distribution(lambda x: distributions.F(x, x)),
        "Normal": _distribution(distributions.Normal),
    },
}
