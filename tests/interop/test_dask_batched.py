"""Elementwise and batched calls, operators and distributions on Dask arrays."""

import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

dask = pytest.importorskip("dask")
import dask.array as da  # noqa: E402

import nbops.numpy  # noqa: E402
from nbops import distributions, indexing, linalg, operators, special  # noqa: E402
from tests.interop.lazy import assert_as_on_numpy, chunked, computed, filtered, never_computing  # noqa: E402

RNG = np.random.default_rng(0)
P, Q = RNG.uniform(0.1, 0.9, (2, 5, 3))
MATRICES = RNG.normal(size=(5, 3, 3)) + 5 * np.eye(3)
POSITIVE = MATRICES @ MATRICES.mT
COLUMNS = RNG.normal(size=(5, 3, 4))
DOMINANT = P + np.array([4, 0, 0])
PERMUTATIONS = RNG.permuted(np.tile(np.arange(3), (5, 1)), axis=1)
LU, PIVOTS = np.tril(MATRICES), np.tile(np.int32([1, 2, 2]), (5, 1))


@pytest.mark.parametrize("function", [special.betainc, special.betainc_partials, special.betaincinv])
def test_elementwise_arguments_broadcast(function):
    assert_as_on_numpy(function, chunked(P), Q[0], chunked(Q[:, :1], 3))


@pytest.mark.parametrize(
    "x",
    [
        chunked(np.float32(P)),
        chunked(np.int8(9 * P)),
        chunked(0.5),
        chunked(P[:0]),
        chunked(P)[4:, 2:],
        filtered(P),
    ],
    ids=["float32", "int8", "scalar", "empty", "one element", "unknown lengths"],
)
def test_dtypes_and_shapes(x):
    assert_as_on_numpy(lambda x: special.polygamma(np.int64(1), x), x)
    assert_as_on_numpy(lambda x: special.xlogy(x, y=2.0), x)


OF_A_MATRIX = ("det", "slogdet", "inv", "lu", "lu_factor", "lu_packed")
CALLS = {
    **{name: (getattr(linalg, name), MATRICES) for name in OF_A_MATRIX},
    "lu of wide matrices": (partial(linalg.lu, p_indices=True), COLUMNS),
    "cholesky": (partial(linalg.cholesky, upper=True), POSITIVE),
    "solve": (linalg.solve, MATRICES, COLUMNS),
    "solve for a vector": (linalg.solve, MATRICES, P[0]),
    "solve with one matrix": (linalg.solve, MATRICES[0], COLUMNS),
    "solve with crossed batches": (linalg.solve, MATRICES[:4, None], COLUMNS),
    "solvevec": (linalg.solvevec, MATRICES, P),
    "solve_triangular": (linalg.solve_triangular, MATRICES, COLUMNS),
    "lu_solve": (lambda lu, pivots, b: linalg.lu_solve((lu, pivots), b), LU, PIVOTS, COLUMNS),
    "cho_solve": (lambda c, b: linalg.cho_solve((c, True), b), LU, COLUMNS),
    "solve_tridiagonal": (linalg.solve_tridiagonal, P[:, 1:], 3 + P, Q[:, 1:], COLUMNS),
    "toeplitz": (linalg.toeplitz, P, Q[:, :2]),
    "circulant": (linalg.circulant, P),
    "solve_toeplitz": (linalg.solve_toeplitz, DOMINANT, COLUMNS),
    "matmul_toeplitz": (lambda c, r, x: linalg.matmul_toeplitz((c, r), x), P[:, :2], Q, COLUMNS),
    "band_part": (lambda a: linalg.band_part(a, 0, 1), COLUMNS),
    "set_diag": (linalg.set_diag, COLUMNS, P),
    "broadcast_batch": (linalg.broadcast_batch, MATRICES[:4, None], COLUMNS),
    "matmul": (linalg.matmul, MATRICES, COLUMNS),
    "matmul by a vector": (linalg.matmul, P, Q[0]),
    "matmul of a vector": (linalg.matmul, Q[0], COLUMNS),
    "matmul of vectors": (linalg.matmul, P[0], Q[0]),
    "matmul of booleans": (linalg.matmul, P > 0.3, Q.T > 0.3),
    "matmul that wraps around": (linalg.matmul, np.int8(99 * P), np.int8(99 * Q.T)),
    "cast_exact": (partial(indexing.cast_exact, dtype=np.int8), 1.0 * PERMUTATIONS),
    "sequence_mask": (partial(indexing.sequence_mask, maxlen=4), PERMUTATIONS),
    "invert_permutation": (indexing.invert_permutation, PERMUTATIONS),
    "exponential_power_kernel": (partial(operators.exponential_power_kernel, (3, 4)), P[0, :2]),
}


@pytest.mark.parametrize("name", CALLS)
def test_batched(name):
    function, *args = CALLS[name]
    assert_as_on_numpy(function, *map(chunked, args), ulps=8)
    for i, x in enumerate(args if len(args) > 1 else ()):
        assert_as_on_numpy(function, *args[:i], chunked(x, {0: 3}), *args[i + 1 :], ulps=8)


def test_the_batch_and_the_columns_of_a_right_side_stay_cut():
    x = linalg.solve(chunked(MATRICES), chunked(COLUMNS))
    assert x.chunks == ((2, 2, 1), (3,), (2, 2))
    assert linalg.matmul(chunked(P, (2, 3)), COLUMNS[0]).chunks == ((2, 2, 1), (4,))


def test_joining_core_axes_does_not_make_chunks_too_large():
    with dask.config.set({"array.chunk-size": "10 kB"}), never_computing():
        inverse = linalg.inv(da.ones((1000, 10, 10), chunks=(1000, 1, 1)))
        assert np.prod(inverse.chunksize) * 8 <= 10_000
        with pytest.raises(ValueError, match=r"inv needs the axes \(0, 1\).*rechunk\(\{0: -1, 1: -1\}\)"):
            linalg.inv(da.ones((100, 100), chunks=10))
        assert linalg.inv(da.ones((100, 100), chunks=-1)).shape == (100, 100)


def test_unknown_lengths_may_be_those_of_a_batch():
    assert_as_on_numpy(linalg.slogdet, filtered(MATRICES), ulps=8)
    assert_as_on_numpy(lambda d: operators.Diagonal(d).T.solvevec(Q[0]), filtered(P))
    assert_array_equal(operators.Diagonal(filtered(P)).shape, (np.nan, 3, 3))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        linalg.det(filtered(MATRICES[0]))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        special.xlogy(filtered(P), Q)


OPERATORS = {
    "Circulant": (operators.Circulant, DOMINANT),
    "Circulant on a grid": (partial(operators.Circulant, ndim=2), DOMINANT[..., None]),
    "Circulant.from_spectrum": (operators.Circulant.from_spectrum, 1 + P),
    "Dense": (operators.Dense, MATRICES),
    "Diagonal": (operators.Diagonal, P),
    "Kronecker": (
        lambda x: (x[:, 0] * operators.Kronecker([[2]], operators.Toeplitz(x))).add_diagonal(x[:, :1]),
        DOMINANT,
    ),
    "LowRankUpdate": (
        lambda x: operators.LowRankUpdate(operators.Diagonal(Q[0]), x[..., None]).add_diagonal(x),
        P,
    ),
    "Permutation": (operators.Permutation, PERMUTATIONS),
    "Toeplitz": (partial(operators.Toeplitz, row=Q[0]), DOMINANT),
    "Tridiagonal.from_dense": (operators.Tridiagonal.from_dense, MATRICES),
}


def every_method(operator, columns, vectors):
    return [
        operator @ columns,
        columns.swapaxes(1, 2) @ operator,
        operator.H.matvec(vectors),
        operator.matmul(columns.swapaxes(1, 2), adjoint=True, adjoint_arg=True),
        operator.solve(columns),
        operator.T.solvevec(vectors),
    ]


@pytest.mark.parametrize("name", OPERATORS)
def test_operators(name):
    make, parameter = OPERATORS[name]

    def of_parameter(x):
        operator = make(x)
        described = operator.shape, operator.batch_shape, operator.dtype
        assert described == ((5, 3, 3), (5,), make(parameter).dtype)
        own = operator.to_dense(), operator.slogdet(), operator.diagonal(), operator.trace()
        return [*own, *every_method(operator, COLUMNS, Q)]

    assert_as_on_numpy(of_parameter, chunked(parameter), ulps=8)
    assert_as_on_numpy(partial(every_method, make(parameter)), chunked(COLUMNS), chunked(Q), ulps=8)


def test_an_operator_that_is_broadcast_stays_cut():
    def results(d, b):
        operator = operators.Diagonal(d).broadcast_to((2, 5)).T
        doubled = (operator + operator).trace()
        return operator.to_dense(), operator.broadcast_to((3, 2, 5)).slogdet(), (-operator).solve(b), doubled

    assert_as_on_numpy(results, chunked(P), chunked(COLUMNS))
    assert results(chunked(P), COLUMNS)[0].chunks[1] == (2, 2, 1)
    huge = operators.Toeplitz(da.ones((10**9, 4), chunks=(10**7, 4))).broadcast_to(batch_shape=(2, 10**9))
    assert (huge.shape, huge.dtype) == ((2, 10**9, 4, 4), float)
    assert huge.trace().chunksize[1] <= 10**7


def test_one_element_among_empty_chunks_broadcasts():
    assert_as_on_numpy(special.xlogy, chunked(P[:1], ((0, 1, 0), 3)), chunked(Q))


@pytest.mark.parametrize(
    "row",
    [
        lambda x: nbops.numpy.nanmean(x, 0, keepdims=True),
        lambda x: indexing.top_k(x, 1, 0)[0],
        lambda x: indexing.segment_sum(x, [0] * 5),
        lambda x: linalg.toeplitz(x[0, :1], x[1]),
    ],
)
def test_a_new_axis_of_length_one_broadcasts_in_a_fused_graph(row):
    assert_as_on_numpy(lambda x: (x * row(x)).sum(0), chunked(P), ulps=4)


def test_lists_of_dask_arrays():
    assert_as_on_numpy(lambda x: special.xlogy([x[0, 0], 1.0, 2.0], x), chunked(P))
    assert_as_on_numpy(lambda x: special.softmax([x[0], x[1]], 1), chunked(P), ulps=2)
    assert_as_on_numpy(lambda ids: indexing.segment_max(P[:2], [ids[0], ids[1]], 3), chunked([0, 2]))


DISTRIBUTIONS = {
    "Bernoulli": lambda p: distributions.Bernoulli(logits=p),
    "Beta": lambda p: distributions.Beta(p, Q[0]),
    "BetaBinomial": lambda p: distributions.BetaBinomial(4, p, 2.0),
    "Binomial": lambda p: distributions.Binomial([3, 4, 5], p),
    "Categorical": lambda p: distributions.Categorical(logits=p[:, None]),
    "Exponential": lambda p: distributions.Exponential(rate=p),
    "F": lambda p: distributions.F(p, 6),
    "Gamma": lambda p: distributions.Gamma(p, scale=2),
    "LogNormal": lambda p: distributions.LogNormal(p),
    "Logistic": lambda p: distributions.Logistic(p),
    "NegativeBinomial": lambda p: distributions.NegativeBinomial(2.5, mean=p),
    "Normal": lambda p: distributions.Normal(p),
    "Poisson": lambda p: distributions.Poisson(p),
    "StudentT": lambda p: distributions.StudentT(3, scale=p),
    "Truncated": lambda p: distributions.Truncated(distributions.Normal(p), -Q[0]),
    "Weibull": lambda p: distributions.Weibull(2, p),
}
OF_VECTORS = {
    "Dirichlet": distributions.Dirichlet,
    "MultivariateNormal": lambda p: distributions.MultivariateNormal(p, nbops.operators.Diagonal(p)),
}


@pytest.mark.parametrize("name", OF_VECTORS)
def test_distributions_of_vectors(name):
    def of_parameter(p):
        d = OF_VECTORS[name](p)
        return [d.mean(), d.variance(), d.entropy(), d.log_prob(np.array([0.25, 0.25, 0.5]))]

    rows = da.from_array(P, chunks=(1, -1))
    assert_as_on_numpy(of_parameter, rows, ulps=4)
    assert computed(lambda p: OF_VECTORS[name](p).sample(nbops.random.key(0), 4), rows).shape == (4, *P.shape)


@pytest.mark.parametrize("name", sorted({*distributions.__all__} - {*OF_VECTORS}))
def test_distributions(name):
    def at_values(distribution, x, p):
        methods = ["log_prob", "prob", "cdf", "sf", "log_cdf", "log_sf"]
        results = [getattr(distribution, method)(x) for method in methods]
        return [distribution.quantile(p), distribution.log_prob_between(p - 1, x), *results]

    def of_parameter(p):
        d = DISTRIBUTIONS[name](p)
        return [d.mean(), d.variance(), d.entropy(), *at_values(d, 1, Q[:2, None, :1])]

    assert_as_on_numpy(of_parameter, chunked(P), ulps=4)
    assert_as_on_numpy(partial(at_values, DISTRIBUTIONS[name](P)), chunked(PERMUTATIONS), chunked(Q), ulps=4)
    draws = computed(lambda p: DISTRIBUTIONS[name](p).sample(nbops.random.key(0), (2, 4)), chunked(P))
    expected = DISTRIBUTIONS[name](P).sample(nbops.random.key(0), (2, 4))
    assert (draws.shape, draws.dtype) == (expected.shape, expected.dtype)


def test_parameters_are_read_back_lazily():
    x = chunked(P)
    with never_computing():
        assert distributions.Truncated(distributions.Weibull(x), 1).dist.shape is x
        assert distributions.Gamma(x, rate=4).scale == 0.25
        normal = pickle.loads(pickle.dumps(distributions.Normal(x)))
        assert (normal.loc.name, normal.scale, normal.batch_shape) == (x.name, 1, (5, 3))
        assert distributions.NegativeBinomial(2, mean=x).probs.chunks == x.chunks
        assert distributions.Binomial(2, logits=x).probs.chunks == x.chunks
    assert_as_on_numpy(lambda x: distributions.Binomial([3, 4, 5], x[:, :1]).logits, x)
    assert_as_on_numpy(lambda x: distributions.Bernoulli(logits=x).probs, x)
    assert_as_on_numpy(lambda x: distributions.Categorical(probs=x).logits, x)


@pytest.mark.parametrize("zeros", [da.zeros((40, 100), chunks=(10, 50)), filtered(np.zeros(4000), 1000)])
def test_each_chunk_draws_from_its_own_stream(zeros):
    normal, (key, other) = distributions.Normal(zeros), nbops.random.split(nbops.random.key(1))
    draws = computed(normal.sample, key)
    assert len(np.unique([draws, computed(normal.sample, other)])) == 2 * draws.size
    assert_allclose([draws.mean(), draws.std()], [0, 1], atol=4 / np.sqrt(draws.size))
    assert_array_equal((normal.sample(key).T + 0).compute(), draws.T)
    generator = np.random.default_rng(0)
    first, second = normal.sample(generator), normal.sample(generator)
    assert_array_equal(first.compute(), first.compute())
    assert not np.array_equal(first.compute(), second.compute())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda x: special.xlogy(x, P.T),
            ValueError,
            r"xlogy cannot broadcast the shapes \(5, 3\), \(3, 5\)",
        ),
        (lambda x: special.ndtri(x + 1j), TypeError, "ndtri takes real numbers"),
        (lambda x: special.erf(x, out=np.empty(x.shape)), TypeError, "out cannot be filled lazily"),
        (lambda x: special.erf(da.ma.masked_less(x, 0.5)), TypeError, "masked"),
        (linalg.inv, np.linalg.LinAlgError, r"not \(5, 3\)"),
        (lambda x: linalg.det(x[0]), np.linalg.LinAlgError, r"not \(3,\)"),
        (lambda x: linalg.solve(MATRICES, x), ValueError, "batch of vectors"),
        (lambda x: linalg.matmul(x, x), ValueError, r"\(5, 3\)"),
        (lambda x: indexing.sequence_mask(x), ValueError, "maxlen"),
        (lambda x: linalg.band_part(P, x.argmax(), 0), TypeError, r"lower.compute\(\)"),
        (lambda x: operators.Diagonal(x).broadcast_to(4), ValueError, r"batch shape \(5,\)"),
        (lambda x: operators.Diagonal(P).broadcast_to((x.argmax(), 5)), TypeError, "needs batch_shape"),
        (lambda x: distributions.Normal().sample(nbops.random.key(0), x.argmax()), TypeError, "shape"),
        (lambda x: distributions.Normal(x, P.T), ValueError, "broadcast"),
        (lambda x: distributions.Normal(x).sample(3), TypeError, "key"),
        (lambda x: operators.Diagonal(x[0]).to_scipy(), TypeError, "NumPy arrays"),
        (lambda x: nbops.grad(lambda a: special.xlogy(a, x).sum())(1.0), TypeError, "dask.value_and_grad"),
    ],
)
def test_errors_of_shape_and_dtype_come_at_once(call, error, message):
    with never_computing(), pytest.raises(error, match=message):
        call(chunked(P))


def test_errors_of_value_come_from_their_chunk():
    singular = chunked(MATRICES * (np.arange(5) != 3)[:, None, None])
    inverse = linalg.inv(singular)
    assert np.isfinite(inverse[:2].compute()).all()
    with pytest.raises(np.linalg.LinAlgError, match=r"(?s)batch index 1.*one chunk of a Dask array"):
        inverse.compute()
    assert_as_on_numpy(partial(linalg.inv, on_singular="nan"), singular, ulps=8)
    with pytest.raises(ValueError, match="scale"):
        distributions.Normal(0, -chunked(P), validate_args=True).mean().compute()


def test_different_calls_have_different_names():
    x, a = chunked(P), chunked(POSITIVE)
    results = [
        *(special.xlogy(x, y) for y in (2, 3, Q, P, x)),
        special.xlog1py(x, 2),
        *(linalg.cholesky(a, upper=upper) for upper in (False, True)),
        *linalg.slogdet(a),
        *(special.logsumexp(a, axis, keepdims=keep) for axis in (1, 2) for keep in (False, True)),
        *(nbops.numpy.nanvar(x, ddof=ddof) for ddof in (0, 1)),
    ]
    assert len({y.name for y in results}) == len(results)


@pytest.mark.parametrize("mode", ["allowed", "parallelized"])
def test_apply_ufunc(mode):
    xr = pytest.importorskip("xarray")
    apply = partial(xr.apply_ufunc, dask=mode, output_dtypes=[float])
    x = xr.DataArray(P, dims=("time", "place")).chunk(time=2)
    shapes, a = xr.DataArray(Q[0], dims="place"), xr.DataArray(MATRICES, dims=("time", "row", "place"))
    with never_computing():
        results = [
            apply(special.betainc, shapes, 2.0, x),
            apply(special.logsumexp, x, input_core_dims=[["place"]], kwargs={"axis": -1}),
            apply(
                linalg.solvevec,
                a,
                x,
                input_core_dims=[["row", "place"], ["place"]],
                output_core_dims=[["row"]],
            ),
        ]
    expected = special.betainc(Q[0], 2.0, P).T, special.logsumexp(P, -1), linalg.solvevec(MATRICES, P)
    for ours, theirs in zip(results, expected):
        assert ours.chunksizes["time"] == (2, 2, 1)
        assert_allclose(ours.values, theirs, rtol=1e-14)


def test_chunks_of_unknown_length_are_not_broadcast_against_each_other():
    values = chunked(np.arange(1.0, 5))
    x, y = values[values != 2], values[values != 3]
    for function in (special.xlogy, lambda x, y: special.logsumexp(x, b=y)):
        with pytest.raises(ValueError, match=r"not \[1, 2\]; call .compute_chunk_sizes"):
            function(x, y).compute()
    assert_as_on_numpy(special.xlogy, x.compute_chunk_sizes(), y.compute_chunk_sizes())
