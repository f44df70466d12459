"""Bands and decaying diagonals that are not symmetric, whose inverses grow exponentially on one side."""

import tracemalloc

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import solve_triangular
from scipy.ndimage import maximum_filter1d

import nbops
from nbops import linalg
from nbops.linalg import solve_toeplitz
from nbops.linalg._toeplitz import bands, methods
from nbops.operators import Toeplitz, Tridiagonal
from tests.cases.structured import dense_toeplitz
from tests.linalg.decimals import toeplitz_by_elimination

LAG = np.arange(2000)
#: The first column and the first row, as far as they are not zero.
BANDS = {
    "three diagonals": ([1, 2], [1, 0.1]),
    "oscillating": ([1, 1.5], [1, 1]),
    "triangular": ([1, -1.1], [1]),
    "two rates of growth": ([1, -5, 6.1], [1, 0.01]),
    "Grcar": ([1, -1], [1, 1, 1, 1]),
    "decaying solutions": ([1, -0.5], [1, 0.2]),
    "wide": (np.r_[1, 1.5 * np.cos(LAG[1:30] ** 2)], np.r_[1, 0.1 * 0.7 ** LAG[1:25]]),
    "decaying below": (np.r_[1, 2 * 0.9 ** LAG[1:]], [1, 0.1]),
    "decaying above": ([1, 2], np.r_[1, 0.05 * 0.4 ** LAG[1:] * np.cos(LAG[1:] ** 2)]),
}
either_way = pytest.mark.parametrize("step", [1, -1], ids=["below", "above"])


def to_order(band, n):
    return [np.pad(np.asarray(x[:n], float), (0, max(0, n - len(x)))) for x in band]


def right_sides(n):
    return np.column_stack((np.eye(n, 1), np.eye(n, 1, -n // 2), np.eye(n, 1, 1 - n), np.cos(LAG[:n] ** 2)))


def assert_each_is_right(got, expected, rtol=1e-10):
    """Beside its neighbours along the first axis, since one element may be small by chance."""
    nearby = maximum_filter1d(abs(expected), 9, axis=0)
    in_range = nearby < 1e300
    assert np.all(
        abs(got[in_range] - expected[in_range]) <= rtol * nearby[in_range] + np.finfo(got.dtype).tiny * 1e9
    )


def logabsdet(point):
    return Toeplitz(*point).slogdet().logabsdet


def joined(gradients):
    return np.r_[gradients[0][::-1], gradients[1][1:]]


def diagonal_sums(matrix):
    """As `joined` orders them, of the transpose."""
    return np.array([np.trace(matrix, -k) for k in range(1 - len(matrix), len(matrix))])


def check_values(c, r, rtol=1e-10):
    b = right_sides(len(c))
    sign, logarithm, x = toeplitz_by_elimination(c, r, b)
    assert_allclose(Toeplitz(c, r).slogdet(), (sign, logarithm), rtol=1e-12, atol=1e-12 * len(c))
    assert_each_is_right(solve_toeplitz((c, r), b), x, rtol)
    assert_each_is_right(Toeplitz(c, r).solvevec(b.T).T, x, rtol)


@either_way
@pytest.mark.parametrize("n", [5, 40, 300])
@pytest.mark.parametrize("name", BANDS)
def test_solutions_and_determinants(name, n, step):
    check_values(*to_order(BANDS[name][::step], n))


@settings(max_examples=40)
@given(st.integers(0, 4), st.integers(0, 4), st.sampled_from([8, 60, 260, 700]), st.integers(0, 2**32))
def test_any_band(below, above, n, seed):
    rng = np.random.default_rng(seed)
    band = rng.normal(size=below + above + 1) * np.exp(rng.normal() * np.arange(-below, above + 1))
    check_values(*to_order((band[below::-1], band[below:]), n), rtol=1e-8)


@either_way
@pytest.mark.parametrize("name", BANDS)
def test_gradients_in_every_diagonal(name, step):
    n, (c, r) = 70, to_order(BANDS[name][::step], 70)
    inverse = toeplitz_by_elimination(c, r, np.eye(n))[2]
    assert_each_is_right(joined(nbops.grad(logabsdet)([c, r])), diagonal_sums(inverse))
    b = np.eye(n)[n // 2]
    of_solve = nbops.grad(lambda point: Toeplitz(*point).solve(b) @ b)([c, r])
    assert_each_is_right(joined(of_solve), -diagonal_sums(np.outer(inverse @ b, b @ inverse)))
    direction = to_order(([1, 0.5], [0, -0.25]), n)
    expected = -diagonal_sums(inverse @ dense_toeplitz(*direction) @ inverse)
    assert_each_is_right(joined(nbops.hvp(logabsdet, [c, r], direction)), expected, rtol=1e-9)


def closed_form(n, below, main, above):
    """The determinant of three constant diagonals, from the roots of z² - main z + below · above."""
    root = mpmath.sqrt(main**2 - 4 * below * above)
    return mpmath.log(abs((((main + root) / 2) ** (n + 1) - ((main - root) / 2) ** (n + 1)) / root))


@either_way
@pytest.mark.parametrize(("n", "values"), [(40, (2, 1, 0.1)), (4097, (1.3, 1, 0.1)), (100_000, (1.5, 1, 1))])
def test_three_diagonals_of_any_order(n, values, step):
    def by_toeplitz(t):
        return logabsdet([np.concatenate((x, np.zeros(n - 2))) for x in (t[1::-1], t[1:])])

    def by_tridiagonal(t):
        return Tridiagonal(*(t[i] * np.ones(n - (i != 1)) for i in range(3))).slogdet().logabsdet

    point, units = np.array(values[::step], float), np.eye(3, dtype=int)
    with mpmath.workdps(60):
        orders = [0 * units[0], *units, *(units + units[0])]
        exact = [
            float(mpmath.diff(lambda *t: closed_form(n, *t), point.tolist(), k.tolist())) for k in orders
        ]
    for function in (by_toeplitz, by_tridiagonal):
        value, gradient = nbops.value_and_grad(function)(point)
        assert_allclose([value, *gradient, *nbops.hvp(function, point, 1.0 * units[0])], exact, rtol=1e-8)


def test_a_long_solution_grows_until_it_overflows_in_linear_memory():
    n = 100_000
    point, b = tuple(to_order(BANDS["triangular"], n)), np.eye(1, n)[0]
    solve_toeplitz(point, b)  # compiles
    tracemalloc.start()
    x = solve_toeplitz(point, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(x[:7400], 1.1 ** np.arange(7400), rtol=1e-12)
    assert np.all(x[7500:] == np.inf)
    assert peak < 40 * b.nbytes


def test_blocks_that_are_eliminated_twice_give_the_same_bits(monkeypatch):
    point, b = tuple(to_order(BANDS["wide"], 300)), right_sides(300)
    x = solve_toeplitz(point, b)
    monkeypatch.setattr(bands, "_KEPT_NUMBERS", 0)
    assert_array_equal(solve_toeplitz(point, b), x)


@either_way
@pytest.mark.parametrize("name", ["wide", "decaying below", "decaying above"])
def test_a_band_too_wide_for_lu_is_scaled(name, step, monkeypatch):
    """What decays is then right only beside the largest element."""
    monkeypatch.setattr(bands, "_MOST_WORK", 0)
    point, b = to_order(BANDS[name][::step], 300), right_sides(300)
    expected = nbops.grad(logabsdet)(point)
    monkeypatch.setattr(bands, "_NARROW_WORK", 0)
    monkeypatch.delattr(methods, "band_solve")
    sign, logarithm, x = toeplitz_by_elimination(*point, b)
    assert_allclose(Toeplitz(*point).slogdet(), (sign, logarithm), rtol=1e-11)
    got = Toeplitz(*point).solve(b)
    assert np.all(abs(got - x) <= 1e-10 * abs(x).max(axis=0))
    assert_each_is_right(got[:, 1 - step], x[:, 1 - step])
    growing = slice(299, None) if step == 1 else slice(300)
    assert_each_is_right(joined(nbops.grad(logabsdet)(point))[growing], joined(expected)[growing], 1e-9)
    with pytest.raises(LinAlgError, match="Ill-conditioned matrix"):
        Toeplitz(*point).solve(dense_toeplitz(*point).sum(axis=1))  # whose rounding would grow


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, complex])
@pytest.mark.parametrize("n", [30, 150])
def test_a_batch_of_every_kind(dtype, n):
    """Powers of i on the diagonals are a similarity that rounds nothing."""
    names = ["oscillating", "triangular", "Grcar", "decaying solutions"]
    members = [to_order(BANDS[name][::step], n) for name in names for step in (1, -1)]
    c, r = np.array([*members, [1 / (1 + LAG[:n])] * 2], np.finfo(dtype).dtype).transpose(1, 0, 2)
    turn = np.array([1, 1j, -1, -1j] if np.dtype(dtype).kind == "c" else [1] * 4, dtype)[LAG[:n] % 4]
    point, rtol = [c * turn, r * turn.conj()], max(1e-10, 4 * np.finfo(dtype).eps)
    operator, gradients = Toeplitz(*point), nbops.grad(lambda point: logabsdet(point).sum())(point)
    x, (signs, logarithms) = operator.solvevec(turn), operator.slogdet()
    assert x.dtype == signs.dtype == gradients[0].dtype == dtype
    for i in range(len(members)):
        sign, logarithm, inverse = toeplitz_by_elimination(c[i], r[i], np.eye(n))
        assert_allclose((signs[i], logarithms[i]), (sign, logarithm), rtol=rtol, atol=1e-12)
        assert_each_is_right(x[i] / turn, inverse.sum(axis=1), rtol)
        gradient = joined((gradients[0][i] * turn, gradients[1][i] / turn))
        assert_each_is_right(gradient, diagonal_sums(inverse), rtol)


@pytest.mark.parametrize("n", [5, 302, 5000])
@pytest.mark.parametrize("band", [([2, 4], [2, 1]), ([0, 3], [0]), ([0, 0, 1], [0, 0, 0, 0, 0, 2])])
def test_a_lopsided_band_that_is_singular(band, n):
    operator = Toeplitz(*to_order(band, n))
    assert tuple(operator.slogdet()) == (0, -np.inf)
    with pytest.raises(LinAlgError, match="Singular matrix"):
        operator.solve(np.ones(n))


@pytest.mark.parametrize(
    ("band", "n"), [(([2, 400], [2, 0.001875]), 200), (BANDS["two rates of growth"], 120)]
)
def test_the_same_bands_written_out(band, n):
    """Partial pivoting would let the last pivot underflow, or the last two cancel."""
    point, b = to_order(band, n), np.eye(n, 1, 3 - n)
    a, (sign, logarithm, inverse) = dense_toeplitz(*point), toeplitz_by_elimination(*point, np.eye(n))
    for matrices in (a, np.stack((a, a.T)), np.broadcast_to(a, (2, n, n))):
        assert_allclose(np.transpose(linalg.slogdet(matrices)) / (sign, logarithm), 1, rtol=1e-12)
        assert_allclose(linalg.det(matrices), sign * np.exp(logarithm), rtol=1e-11)
    assert_each_is_right(linalg.solve(np.stack((a, a)), b)[1], inverse[:, -3:-2])
    assert_each_is_right(linalg.solve(a, np.eye(n, 1, -n // 2))[: n // 2], inverse[: n // 2, n // 2, None])
    for function in (lambda a: linalg.slogdet(a).logabsdet, lambda a: np.log(abs(linalg.det(a)))):
        gradient = np.diagonal(nbops.grad(function)(a))
        spoiled = np.isnan(gradient) & np.isinf(inverse).any()
        assert_allclose(gradient[~spoiled], np.diagonal(inverse)[~spoiled], rtol=1e-10)


def test_a_written_out_band_that_underflows_from_either_end_is_nan():
    a = dense_toeplitz(*to_order(([2, 400], [2, 0.001875]), 300))
    a[150:, 150:] = a[150:, 150:].T.copy()
    assert np.isnan(linalg.slogdet(a)).all()
    assert_allclose(Tridiagonal.from_dense(a).slogdet(), (1, 301 * np.log(1.5)))


def test_a_wide_band_whose_pivot_underflows_is_not_singular():
    """Taking half of each row from the next leaves a triangle with the diagonal 1, -1/4, -1/4, ..."""
    n = 600
    operator = Toeplitz(*to_order((0.5 ** LAG[:n], [1, 2.5]), n))
    assert_allclose(operator.slogdet(), (-1, (n - 1) * np.log(0.25)), rtol=1e-14)
    with pytest.raises(LinAlgError, match="Ill-conditioned matrix"):
        operator.solve(np.ones(n))


@pytest.mark.parametrize(
    "band", [([-2, 1, 1, 3], [-2, -1]), ([0.1, -0.46, -0.44, 1.34], [0.1, -0.23, -0.125])]
)
def test_a_written_out_band_whose_last_pivot_cancels(band):
    point, b = to_order(band, 225), np.cos(LAG[:225, None] ** 2)
    a, (sign, logarithm, x) = dense_toeplitz(*point), toeplitz_by_elimination(*point, b)
    assert_allclose(linalg.slogdet(a), (sign, logarithm), rtol=1e-12)
    assert_allclose(linalg.solve(a, b), x, rtol=0, atol=1e-10 * abs(x).max())


@pytest.mark.parametrize("n", [50, 450])
def test_a_lower_triangle_is_solved_by_substitution(n):
    rng = np.random.default_rng(0)
    lower, b = np.tril(rng.normal(size=(n, n)), -1) + np.diag(rng.uniform(1, 2, n)), rng.normal(size=n)
    for a in (lower, np.asfortranarray(lower), np.stack((lower, lower.T))):
        assert_allclose(linalg.slogdet(a).logabsdet, np.log(lower.diagonal()).sum(), rtol=1e-14)
        assert_each_is_right(linalg.solve(a, b).ravel()[:n], solve_triangular(lower, b, lower=True))
        gradient = nbops.grad(lambda a: linalg.slogdet(a).logabsdet.sum())(a)
        assert_allclose(gradient.diagonal(0, -2, -1) * lower.diagonal(), 1)
    lower[7, 7] = 0
    assert tuple(linalg.slogdet(lower)) == (0, -np.inf)
    lower[7, 7], lower[9, 3] = 1, np.nan
    assert np.isnan(linalg.slogdet(lower)).all()
