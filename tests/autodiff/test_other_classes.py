"""Beside pandas objects, matrices and other array classes, a function is the same with and without grad."""

import operator
import warnings

import numpy
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import nbops
import nbops.numpy as np
from nbops import distributions, grad, hessian, ragged, special, value_and_grad, vjp
from nbops.testing import check_grads

pytestmark = pytest.mark.filterwarnings("ignore:the matrix subclass:PendingDeprecationWarning")

TABLE = pd.DataFrame(
    {"a": [0.5, 1.5, 2.5, 0.25], "b": [2.0, 0.75, 1.25, 3.0], "y": [3.0, 1.0, 4.0, 1.5]}, index=[3, 0, 2, 1]
)
A, B, Y, FRAME = TABLE.a, TABLE.b, TABLE.y, TABLE[["a", "b"]]
GAPS = pd.Series([2.0, numpy.nan, 0.5, 1.0], TABLE.index)
HOLES = FRAME.assign(b=GAPS)
REPEATED = pd.Series([1.0, 2.0, 0.5, 4.0], [0, 0, 1, 1])
MATRIX = numpy.array([[1.0, 2.0], [0.5, 3.0]]).view(numpy.matrix)
W = numpy.array([0.7, 1.3])
ADVICE = "to_numpy|asarray|toarray"


class Length(numpy.ndarray):
    """Numbers with a unit, in which a sum converts its right side."""

    def __array_finalize__(self, source):
        self.metres = getattr(source, "metres", 1.0)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        bare = [x.view(numpy.ndarray) * x.metres if isinstance(x, Length) else x for x in inputs]
        result = super().__array_ufunc__(ufunc, method, *bare, **options)
        return result if result is NotImplemented else numpy.asarray(result).view(Length)


KILOMETRES = W.view(Length)
KILOMETRES.metres = 1000.0


def assert_same_function(f, x, order=2):
    """The value and its dtype are those of `f(x)`, and the derivatives those of its finite differences."""
    found, expected = vjp(f, x)[0], numpy.asarray(f(x))
    assert_allclose(found, expected, rtol=1e4 * numpy.finfo(expected.dtype).eps, atol=1e-12, strict=True)
    if order and numpy.isfinite(expected).any():
        check_grads(f, (x,), order)


def written(target, key, value):
    target[key] = value
    return target


def after(x, change):
    """What a change through another name leaves in `x`."""
    change(x)
    return x


def numbered(functions):
    return pytest.mark.parametrize("f", functions, ids=lambda f: f"line {f.__code__.co_firstlineno}")


@numbered(
    [
        lambda w: ((Y - w[0] * A - w[1]) ** 2).sum(),
        lambda w: np.mean(np.log1p(np.exp(-Y * (FRAME * w).sum(axis=1)))),
        lambda w: (Y - w[0] * A).std(),
        lambda w: (Y - w[0] * A).var(ddof=0) + np.std(w[1] * A) + np.var(w[1] * A, ddof=2),
        lambda w: ((Y.sort_values() - w[0] * A) ** 2 * B).sum(),
        lambda w: Y.sort_index() - w[0] * A,
        lambda w: Y.iloc[:3] / (w[0] * A.iloc[1:]),
        lambda w: np.hypot(w[0] * A, Y[::-1]),
        lambda w: scipy.special.expit(w[0] * A) * Y[::-1],
        lambda w: w[0] * REPEATED * REPEATED,
        lambda w: (w[0] * REPEATED)[0],
        lambda w: (w * FRAME).mean(),
        lambda w: (w * FRAME).std(axis="columns"),
        lambda w: np.sum(w * FRAME) * np.mean(w * FRAME),
        lambda w: (w * FRAME) - (w * FRAME).mean()[::-1],
        lambda w: (w * FRAME).T * A.sort_index(),
        lambda w: (w * FRAME) * FRAME[["b", "a"]].sort_index(),
        lambda w: (w * FRAME)["b"] * (w * FRAME).a,
        lambda w: (w * FRAME).loc[[1, 0], "a"] + (w * FRAME).iloc[0, 1],
        lambda w: (w * FRAME)[FRAME > 1].sum(),
        lambda w: (w[0] * A)[1] * (w[1] * A)[1:3],
        lambda w: (w[0] * A)[Y.sort_values() > 2],
        lambda w: (w[0] * A)[w[1] * B > 2].sum() + (w[0] < A).mean(),
        lambda w: np.where(w[0] < A, w[1] * Y, 0).std(),
        lambda w: sum(x * x for x in w[0] * A) + len([name for name in w * FRAME if name in "ab"]),
        lambda w: (w[0] * GAPS).sum() * (w[1] * GAPS).mean() * (w[1] * GAPS).std() * (w[0] * GAPS).prod(),
        lambda w: (w[0] * GAPS).min() * np.max(w[1] * GAPS),
        lambda w: ((w[0] * GAPS).cumsum() * np.cumprod(w[1] * GAPS)).sum(),
        lambda w: (w[0] * GAPS).cumsum(skipna=False).sum(),
        lambda w: (w * HOLES).sum(min_count=4),
        lambda w: (w * HOLES).mean(axis=1) + (w * HOLES).cumsum().b,
        lambda w: (w[0] * GAPS.astype("Float64")).mean() + (w[0] * GAPS.astype("Float64") > 1).mean(),
        lambda w: (w[0] * A[:0]).sum() + w[1],
        lambda w: np.dot(FRAME, w).std() + np.dot(w[0] * A, Y[::-1]),
        lambda w: (np.matmul(FRAME, w) - Y[::-1]).std(),
        lambda w: (w @ FRAME.T).var() + (w[0] * A) @ Y + (w[1] * A).dot(Y),
        lambda w: (w * FRAME).T @ FRAME,
        lambda w: np.clip(A, w[0], 2 * w[1] - 0.3).std() + (w[0] * A).clip(Y[::-1] / 5).std(),
        lambda w: (w[0] * A).clip(lower=Y[::-1] / 5).std(),
        lambda w: (w[0] * A - Y).abs().values.std() + np.asarray(w[1] * A).std(),
        lambda w: (w[0] * A).to_numpy().std() + np.array([w[0] * A, Y[::-1]]).std(),
        lambda w: np.concatenate([w[0] * A, Y]).std() + np.diff(w[1] * A)[0],
        lambda w: np.sum(w[0] * TABLE.index) + (w[1] * TABLE.index * A).std(),
        lambda w: written(w[0] * A, Y > 2, w[1] * B[::-1]),
        lambda w: written(w[0] * A, 1, w[1]),
        lambda w: written(w * FRAME, "c", w[1] * Y.sort_index()),
        lambda w: after(w * FRAME, lambda x: written(x.loc, (0, "b"), w[0] ** 2)),
        lambda w: after(w[0] * A, lambda x: operator.iadd(x, w[1] * Y.sort_values())),
        lambda w: after(w * FRAME, lambda x: operator.imul(x.a, 2)),
        lambda w: operator.iadd(w[0] * A.to_numpy(), Y).std(),
        lambda w: after(w[0] * A.to_numpy(), lambda x: operator.imul(x, Y)),
        lambda w: (w[0] * A - nbops.stop_gradient(0 * w[1] * Y + Y).sort_index()).std(),
        lambda w: np.nansum(w[0] * GAPS) + np.repeat(w[0] * A, 2).std() + np.average(w[0] * A, weights=Y),
        lambda w: special.xlogy(Y, w[0] * A).std(),
        lambda w: distributions.Normal(w[0] * A, w[1]).log_prob(Y).sum(),
        lambda w: (ragged.from_row_lengths(w[0] * A, [1, 3]).sum(axis=1) * w).sum(),
        lambda w: ragged.group_by(w[0] * A, pd.Categorical(list("abab")))[1].sum(axis=1),
        lambda w: ragged.group_by(w[0] * A, pd.Series([2**53 + 1, 2**53, None, 0], dtype="Int64"))[1][:, 0],
        lambda w: (w[0] * A)[A > 9].sum() + (w[0] * A[:0])[:0].sum() + w[1],
        lambda w: (w[0] * MATRIX) * MATRIX + MATRIX * (w[1] * MATRIX),
        lambda w: (w * MATRIX)[0] * MATRIX,
        lambda w: MATRIX * w[:, None],
        lambda w: (MATRIX @ w).T * (MATRIX + w).sum(axis=0),
        lambda w: np.multiply(MATRIX, w)[:, 0] * np.exp(w[0] * MATRIX).mean(0),
        lambda w: np.linalg.inv(MATRIX + w) * np.asanyarray(MATRIX - w),
        lambda w: np.linalg.solve(MATRIX, np.diag(w)) * MATRIX,
        lambda w: np.asarray(MATRIX + w) * (MATRIX - w).A,
        lambda w: sum(row * row.T for row in MATRIX + w),
        lambda w: after(MATRIX + w, lambda x: operator.imul(x[0], MATRIX)),
        lambda w: written(MATRIX + w, (0, 1), w[0] ** 2),
    ]
)
def test_data_beside_the_argument(f):
    assert_same_function(f, W)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: x[1] * x.std(), A),
        (lambda x: x["b"] * x.a**2, pd.Series(W, ["b", "a"])),
        (lambda x: (FRAME * x).sum(axis=1).var(), pd.Series(W, ["b", "a"])),
        (lambda x: x.mean() * x.var(), HOLES),
        (lambda x: (x - x.mean()).cumsum(), FRAME),
        (lambda x: np.sum(x**2) * x.max(), pd.Index(W)),
        (lambda p: (p["x"] * Y * p["s"]).std(), {"x": A.sort_index(), "s": 2.0}),
        (lambda m: (m * m).sum(), MATRIX),
        (lambda m: m[0] * m.max(axis=1), MATRIX),
    ],
)
def test_the_argument_itself(f, x):
    assert_same_function(f, x)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: x[0] * x[-1], pd.Series(W, ["b", "a"])),
        (lambda x: x[-1] * x[[0, -1]], pd.Series(W)),
        (lambda x: x[:, None] * x.reshape(1, -1).sum(axis=-1), A),
        (lambda x: x[0] * x[:, 1].sum(keepdims=True), FRAME),
        (lambda x: np.hypot(x, x.max(axis=0)), FRAME),
        (lambda x: written(x, (slice(None), 0), 2.0), FRAME),
    ],
)
def test_what_pandas_has_no_meaning_for_is_as_for_the_array(f, x):
    found, pullback = vjp(f, x)
    expected, plain_pullback = vjp(f, x.to_numpy())
    assert_array_equal(found, expected)
    assert_array_equal(pullback(found), plain_pullback(found))


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda w: (w * A.iloc[:1])[0], KeyError),
        (lambda w: (w * FRAME)["c"], KeyError),
        (lambda w: w * A > Y[::-1], ValueError),
        (lambda w: np.hypot(w * FRAME, FRAME.max()[::-1]), NotImplementedError),
        (lambda w: (w * MATRIX)[0] * MATRIX[0], ValueError),
    ],
)
def test_a_wrong_label_raises_as_without_grad(f, error):
    for call in (f, grad(f)):
        with pytest.raises(error):
            call(1.0)


def test_a_gradient_is_plain_and_in_the_order_of_the_argument():
    assert_array_equal(grad(lambda x: (x * Y).sum())(A.sort_index()), Y.sort_index().to_numpy(), strict=True)


def test_at_zero_where_both_meanings_have_one_value():
    assert_allclose(grad(lambda w: ((Y.sort_index() - w * A) ** 2).sum())(0.0), -2 * (A * Y).sum())
    assert_allclose(hessian(lambda w: (w * A).var())(0.0), 2 * A.var())
    assert_allclose(grad(lambda w: (w * MATRIX * MATRIX).sum())(0.0), (MATRIX * MATRIX).sum())


def test_hvp_pairs_no_direction_with_another_label():
    def f(x):
        return (x**3 * Y).sum()

    assert_allclose(nbops.hvp(f, A, B), 6 * A * Y * B)
    assert_allclose(grad(lambda s: nbops.hvp(f, s * A, B.to_numpy()).sum())(1.0), (6 * A * Y * B).sum())
    with pytest.raises(ValueError, match="labels"):
        nbops.hvp(f, A, B[::-1])


def test_a_scalar_does_not_widen_float32_columns():
    single = Y.astype("f4")
    assert_same_function(lambda w: (single - (w[0] + 2.3000001)) * w[1], W, order=0)


def test_a_custom_rule_keeps_the_labels_of_its_result():
    doubled = nbops.custom_vjp(lambda x: 2 * x)
    doubled.defvjp(lambda x: (doubled(x), None), lambda saved, g: (2 * g,))
    assert_same_function(lambda w: (doubled(w[0] * A) * Y[::-1]).std() * w[1], W)


def test_aux_and_custom_rules_see_the_object():
    (_, aux), _ = value_and_grad(lambda w: ((w * A).sum(), w * A), has_aux=True)(2.0)
    pd.testing.assert_series_equal(aux, 2 * A)
    spread = nbops.custom_vjp(lambda x: x.std())
    spread.defvjp(lambda x: (x.std(), None), lambda saved, g: (g * numpy.ones(4),))
    assert value_and_grad(lambda w: spread(w * A))(2.0) == ((2 * A).std(), A.sum())


@numbered(
    [
        lambda w: w[0] * REPEATED + REPEATED[::-1],
        lambda w: (w[0] * A) @ Y[::-1],
        lambda w: FRAME @ w,
        lambda w: (w[0] * A).median(),
        lambda w: setattr(w[0] * A, "index", range(4)),
        lambda w: (w[0] * A).clip(GAPS),
        lambda w: special.xlogy(Y[::-1], w[0] * A),
        lambda w: (MATRIX + w) ** 2,
        lambda w: W * (MATRIX + w),
        lambda w: np.polyval(W, 0 * w[0] * MATRIX),
        lambda w: w * KILOMETRES,
        lambda w: KILOMETRES + w,
        lambda w: scipy.sparse.csr_array(MATRIX) @ w,
        lambda w: w @ scipy.sparse.csr_matrix(MATRIX),
        lambda w: w[0] * scipy.sparse.csr_array(MATRIX),
    ]
)
def test_what_is_refused_says_what_to_convert(f):
    with pytest.raises((TypeError, ValueError, AttributeError), match=ADVICE):
        vjp(f, W)


@pytest.mark.parametrize("x", [KILOMETRES, scipy.sparse.csr_array(MATRIX)])
def test_an_argument_of_an_unknown_class_is_refused(x):
    with pytest.raises(TypeError, match=ADVICE):
        grad(np.sum)(x)


def test_a_subclass_that_redefines_nothing_is_a_plain_array():
    class Tagged(numpy.ndarray):
        def describe(self):
            return "weights"

    assert_array_equal(grad(lambda w: (w * W.view(Tagged)).sum())(W.view(Tagged)), W)


@pytest.mark.parametrize("name", ["xlogy", "xlog1py", "betaln"])
def test_a_special_function_pairs_what_scipy_would(name):
    ours, theirs = getattr(special, name), getattr(scipy.special, name)
    for x, y in ((A, Y), (FRAME, 2 * FRAME), (A, Y[::-1].to_numpy()), (MATRIX, MATRIX)):
        assert_allclose(ours(x, y), theirs(x, y), rtol=1e-13)
    for x, y in ((A, A[::-1]), (FRAME, FRAME[["b", "a"]]), (FRAME, FRAME.mean()[::-1]), (KILOMETRES, 1.0)):
        with pytest.raises((TypeError, ValueError), match=ADVICE):
            ours(x, y)


DATA = [A, Y.sort_values(), B[::-1][:3], GAPS, REPEATED, FRAME, HOLES.sort_index(), FRAME.mean()[::-1]]
DATA += [TABLE.index + 1.5, MATRIX, MATRIX[0], MATRIX.A, W, A.to_numpy()]
UNARY = [
    *(np.sin, np.square, operator.neg, np.transpose, np.asarray, np.sort, np.diff, np.ptp, np.add.reduce),
    *(np.sum, np.mean, np.std, np.var, np.max, np.cumsum, np.nansum, np.median, np.ravel, np.linalg.norm),
    *map(
        operator.methodcaller,
        ["sum", "mean", "std", "var", "min", "prod", "cumsum", "cumprod", "copy", "squeeze"],
    ),
    *(operator.methodcaller(name, axis=1) for name in ("sum", "var", "cumsum")),
    *map(operator.itemgetter, (0, 1, -1, "a", slice(1, None), slice(None, None, -1), [1, 0], (0, 1))),
    lambda x: x[x > 1.1],
    lambda x: x * (x > 1.1),
    lambda x: sum(x),
    lambda x: written(x.copy(), 1, 0.5),
]
WRITES = [lambda x, y: operator.iadd(x.copy(), y), lambda x, y: written(x.copy(), x > 1.1, y)]
BINARY = [
    operator.add,
    operator.sub,
    operator.mul,
    operator.matmul,
    np.multiply,
    np.hypot,
    np.matmul,
    np.append,
]
BINARY += [lambda x, y: np.where(x > 1.1, x, y), lambda x, y: x[y > 1.1], *WRITES]
BINARY += [lambda x, y: np.dot(x + 1, y + 1)]  # NumPy's product of a scalar 0 and NaN is 0
STEPS = st.sampled_from(UNARY) | st.tuples(
    st.sampled_from(BINARY), st.sampled_from(range(len(DATA))), st.booleans(), st.booleans()
)


@settings(max_examples=400)
@given(st.sampled_from(range(len(DATA))), st.booleans(), st.lists(STEPS, min_size=1, max_size=4))
def test_any_program_is_the_same_or_is_refused(first, is_argument, steps):
    def f(w, x=DATA[first], steps=steps):
        x = w * x
        for step in steps:
            if callable(step):
                x = step(x)
            else:
                combine, i, is_traced, is_left = step
                other = w * DATA[i] if is_traced or (is_left and combine in WRITES) else DATA[i]
                x = combine(other, x) if is_left else combine(x, other)
        return x

    def value(*point):
        return numpy.asarray(f(*point), float)

    point = (0.93, DATA[first]) if is_argument else (0.93,)
    with warnings.catch_warnings(action="ignore"):
        try:
            expected, below, above = (value(0.93 + step) for step in (0, -1e-6, 1e-6))
        except Exception:  # the program means nothing
            return
        try:
            found, pullback = vjp(f, *point)
        except (TypeError, ValueError) as refusal:
            assert any(word in f"{refusal} {refusal.__cause__}" for word in ADVICE.split("|"))  # noqa: PT017
            return
        assert_allclose(numpy.asarray(found, float), expected, rtol=1e-10, atol=1e-12, strict=True)
        weights = numpy.isfinite(expected) * numpy.cos(numpy.arange(expected.size)).reshape(expected.shape)
        slope = pullback(weights)[0]
    if not numpy.isnan(slope):
        assert_allclose(slope, numpy.nansum(weights * (above - below)) / 2e-6, rtol=1e-5, atol=1e-6)


def test_a_long_frame_of_one_column_is_rearranged():
    """NumPy 2.4 unravels the positions in such a column wrongly, past the first 8192."""
    weights = numpy.arange(9000.0)
    frame = pd.DataFrame({"a": weights})
    slope = nbops.grad(lambda w: (frame * w).iloc[::-1].to_numpy()[:, 0] @ weights)(1.0)
    assert slope == weights[::-1] @ weights
