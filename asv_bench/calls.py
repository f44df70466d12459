"""A call of each public function and method, as source text, for the fixed costs.

Each is differentiable in `s`, `x` and `a`, as far as it uses them. One with a method is (object, method).
"""

SETUP = """
import numpy, nbops, nbops.numpy as np
from nbops import distributions, indexing, linalg, operators, ragged, special
s, x, a = 0.5, numpy.linspace(0.9, 0.1, 4), numpy.eye(4) + 1
k, ids, order, pairs = map(numpy.array, ([1, 3], [0, 0, 1, 1], [2, 0, 3, 1], [[1, 3]]))
piv, short, many = numpy.arange(4, dtype="i4"), numpy.ones(3), numpy.ones((2**14, 1, 1))
"""


def _each(module, names, arguments):
    return [f"{module}.{name}({arguments})" for name in names.split()]


def _methods(objects, methods):
    return [(made, method) for made in objects for method in methods]


_NAN_REDUCTIONS = "nansum nanprod nanmean nanvar nanstd nanmin nanmax"
_ROWS = "ragged.from_row_lengths(x, k)"

#: On a scalar, a vector of 4 or a 4×4 matrix, by subject.
SMALL = {
    "elementwise `special`": [
        *_each("special", "betainc betaincc log_betainc log_betaincc betainc_partials", "2.0, 3.0, s"),
        *_each("special", "betaincinv betainccinv", "2.0, 3.0, s"),
        *_each("special", "gammaln digamma erf erfc ndtr log_ndtr ndtri expit log_expit logit", "s"),
        *_each("special", "gamma erfcx erfinv erfcinv i0 i0e i1 i1e", "s"),
        *_each("special", "beta betaln xlogy xlog1py polygamma", "2, s"),
        *_each("special", "gammainc gammaincc log_gammainc log_gammaincc gammaincinv gammainccinv", "2.0, s"),
        "special.ndtri_exp(-s)",
        "special.multigammaln(s, 1)",
    ],
    "the softmax family": _each("special", "logsumexp softmax log_softmax", "a, 1"),
    "dense `linalg`": [
        *_each("linalg", "lu lu_factor lu_packed inv det slogdet cholesky", "a"),
        *_each("linalg", "solve solvevec solve_triangular set_diag", "a, x"),
        *_each("linalg", "matmul broadcast_batch", "a, a"),
        "linalg.lu_solve((a, piv), x)",
        "linalg.cho_solve((a, True), x)",
    ],
    "decompositions": [
        *_each("linalg", "eigh eigvalsh svd svdvals qr pinv expm cho_factor", "a"),
        "linalg.lstsq(a, x)",
        "linalg.matrix_power(a, 5)",
    ],
    "structured `linalg`": [
        *_each("linalg", "toeplitz circulant", "x"),
        *_each("linalg", "solve_toeplitz matmul_toeplitz", "x, x"),
        "linalg.solve_tridiagonal(short, x, short, x)",
        "linalg.band_part(a, 1, 1)",
        "linalg.eye(4)",
    ],
    "`indexing`": [
        *_each("indexing", "segment_sum segment_mean segment_min segment_max segment_logsumexp", "x, ids"),
        "indexing.sequence_mask(ids, 4)",
        "indexing.gather_nd(a, pairs)",
        "indexing.scatter_nd(pairs, x[:1], (4, 4))",
        "indexing.top_k(x, 2)",
        "indexing.invert_permutation(order)",
        "indexing.cast_exact(ids, 'i2')",
    ],
    "`nbops.numpy`": [
        *_each("np", f"{_NAN_REDUCTIONS} average sum", "a, 1"),
        *_each("np", "repeat tile reshape", "x, 4"),
    ],
    "`operators`": _methods(
        [
            *_each("operators", "Toeplitz Circulant Diagonal", "x"),
            "operators.Tridiagonal(short, x, short)",
            "operators.Dense(a)",
            "operators.Permutation(order)",
        ],
        ["matvec(x)", "solve(x)", "slogdet()", "to_dense()"],
    ),
    "`ragged`": [
        "ragged.from_row_ids(x, ids)",
        "ragged.from_dense(a, ids)",
        *_methods([_ROWS], ["to_dense()", "sum(1)", "mean(1)", "var(1)", "max(1)", "argmax(1)", "cumsum(1)"]),
    ],
    "`distributions`": _methods(
        [
            *_each("distributions", "Bernoulli", "logits=s"),
            *_each("distributions", "Categorical", "logits=x"),
            *_each("distributions", "Binomial NegativeBinomial Beta F", "5, s"),
            *_each("distributions", "StudentT BetaBinomial", "5, s, 2"),
            *_each("distributions", "Normal", "s, 2"),
        ],
        ["log_prob(1)", "cdf(1)", "quantile(0.4)", "mean()", "entropy()"],
    ),
}

#: With this, most of those calls are NumPy's or SciPy's. `linalg` is each of theirs in turn.
PEER_SETUP = """
import numpy as np, scipy.linalg
from scipy import special, stats
dense = numpy.linalg, scipy.linalg
"""
#: By name, the peer's call where its text differs. For a distribution it is the frozen one.
PEERS = {
    "solvevec": "linalg.solve(a, x)",
    "lu_packed": "linalg.lu_factor(a)",
    "eye": "np.eye(4)",
    "segment_sum": "np.bincount(ids, x)",
    "invert_permutation": "np.argsort(order)",
    "gather_nd": "a[tuple(pairs.T)]",
    "Bernoulli": "stats.bernoulli(special.expit(s))",
    "Binomial": "stats.binom(5, s)",
    "NegativeBinomial": "stats.nbinom(5, s)",
    "Beta": "stats.beta(5, s)",
    "F": "stats.f(5, s)",
    "StudentT": "stats.t(5, s, 2)",
    "BetaBinomial": "stats.betabinom(5, s, 2)",
    "Normal": "stats.norm(s, 2)",
}


def peer_methods(method):
    """SciPy's names for a call of a distribution's method."""
    return {method.replace("quantile", "ppf").replace("log_prob", name) for name in ("logpdf", "logpmf")}


#: Larger arrays, which take other kernels.
LARGE = [
    *_each("np", f"{_NAN_REDUCTIONS} average cumprod", "many * a, 0"),
    *_each("np", _NAN_REDUCTIONS, "many * a"),
    *_each("linalg", "lu_factor inv slogdet cholesky", "numpy.eye(40) + s"),
    *_each("linalg", "solve matmul", "many * a, a"),
    "np.repeat(many * x, numpy.arange(2**14) % 4, 0)",
    "np.repeat(many * s, numpy.arange(2**14) % 4)",
    "np.tile(many * a, 2)",
    "linalg.toeplitz(many * x)",
    "linalg.solve_toeplitz(s ** numpy.arange(300), numpy.ones(300))",
    "linalg.solve_tridiagonal(short, many * x, short, x)",
    "indexing.segment_logsumexp(many * x, numpy.arange(2**14) % 4)",
    "indexing.top_k(numpy.arange(2**14) * s, 2)",
    "distributions.Categorical(x).cdf(1)",
    "distributions.Beta(5, s).cdf(0.3)",
    f"special.softmax({_ROWS}, 1)",
    f"np.sort({_ROWS}, 1)",
]


def whole_calls():
    """Every call as one expression."""
    calls = [*(call for group in SMALL.values() for call in group), *LARGE]
    return [call if isinstance(call, str) else ".".join(call) for call in calls]
