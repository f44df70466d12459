import numba
import numpy as np
import pytest

from nbops import special
from nbops.special import betainc_partials, betainccinv, betaln, erf, log_gammainc, xlogy
from tests.njit.checks import agrees, assert_can_be_cached, assert_same, fails_alike, is_refused, jitted
from tests.njit.every_function import every_function

rng = np.random.default_rng(0)
EDGES = [0.0, 1.0, -1.0, -2.5, 1e-30, 30.0, np.inf, -np.inf, np.nan]


def gamma_and_bessel_functions(a, b, x):
    """Apart from `every_function`, since the GPU's tests compile that as one kernel, which is slow."""
    tails = special.gammainc(a, x), special.gammaincc(a, x), special.log_gammainc(a, x)
    roots = special.gammaincinv(a, x), special.gammainccinv(a, x)
    errors = special.erfcx(x), special.erfinv(x), special.erfcinv(x), special.ndtri_exp(-x)
    gammas = special.gamma(x), special.beta(b, x), special.multigammaln(a, 3)
    return tails + roots + errors + gammas + (special.i0(x), special.i0e(x), special.i1(x), special.i1e(x))


@pytest.mark.parametrize("function", [every_function, gamma_and_bessel_functions])
def test_a_scalar_gets_the_bits_of_an_element(function):
    a, b, x = 10 ** rng.uniform(-2, 4, 40), 10 ** rng.uniform(-2, 4, 40), np.r_[EDGES, rng.random(31)]
    got = np.array([jitted(function)(*row) for row in zip(a, b, x)])
    assert_same(tuple(got.T), function(a, b, x))


def test_scalars_allocate_nothing_and_can_be_cached():
    compiled = jitted(every_function)
    compiled(2.0, 3.0, 0.5)
    assert_can_be_cached(compiled)
    assert "NRT_MemInfo_alloc" not in compiled.inspect_llvm(compiled.signatures[0])


@pytest.mark.parametrize(
    ("x", "y", "dtype"),
    [(2, 3, "float64"), (2, np.float32(3), "float32"), (2.0, np.float32(3), "float64"), (True, 3, "float64")],
)
def test_scalars_promote(x, y, dtype):
    compiled = numba.njit(lambda x, y: xlogy(y=y, x=x))
    assert compiled(x, y) == xlogy(*np.array([x, y], dtype))
    assert compiled.nopython_signatures[0].return_type.name == dtype


def test_float32_has_formulas_of_its_own_and_a_python_number_does_not_widen_it():
    agrees(lambda x: (erf(x[1]), erf(x), betaln(0.1, x)), rng.random(70, np.float32))


def test_the_beta_functions_on_arrays():
    def calls(a, b, x):
        return *betainc_partials(a, b, x), betainccinv(a[:50], 2, x[:50])

    # More than a block, with strays for the second pass.
    a, b = np.where(rng.random((2, 9000)) < 0.02, 1e5, rng.uniform(0.1, 9, (2, 9000)))
    x = np.where(a == b, 0.5, rng.random(9000))
    agrees(calls, a, b, x)
    agrees(calls, a, np.array([1e5]), x)


def test_the_gamma_functions_on_arrays():
    a = 30 * abs(rng.normal(size=9000))
    agrees(lambda a, x: log_gammainc(a, x), a, rng.gamma(a))


def product(x, y):
    return xlogy(x, y)


@pytest.mark.parametrize(
    "shapes",
    [
        ((2, 3, 4), (2, 3, 4)),
        ((2, 1, 4), (1, 3, 1)),
        ((1, 1, 1), (2, 3, 4)),
        ((1, 1, 1), (1, 1, 1)),
        ((3, 1, 3001), (1, 2, 3001)),
        ((8193, 1, 1), (1, 1, 1)),
        ((2731, 1, 1), (1, 1, 3)),
        ((0, 1, 4), (1, 3, 1)),
    ],
)
def test_arrays_broadcast(shapes):
    agrees(product, *map(rng.random, shapes))


def test_layouts_and_sequences():
    def calls(x, frozen, field):
        return (
            xlogy(x.T, x[::-1, 0]),
            xlogy(np.broadcast_to(x[0], (2, 3, 4)), frozen),
            xlogy([1, 2, 3], field),
            xlogy((1, 2.5, 3), x[:0, :3]),
            xlogy(np.array(3.0), 2),
        )

    x, records = rng.random((3, 4)), np.array([(1, 0.5), (2, 1.5), (3, 2.5)], "i1,f8")
    agrees(calls, x, np.frombuffer(x[0].tobytes()), records["f1"])


def test_out():
    def calls(x):
        shifted, wide, strided = x.copy(), np.zeros((2, x.size)), np.zeros(2 * x.size)
        xlogy(2, shifted[:-1], shifted[1:])
        xlogy(2, x, out=strided[::-2])
        return shifted, xlogy(2, x, out=wide), strided

    agrees(calls, rng.random(100))


def test_shapes_that_do_not_fit():
    fails_alike(product, np.ones((1, 2, 3)), np.ones((1, 1, 2)), match=r"\(1, 2, 3\) and \(1, 1, 2\)")
    fails_alike(lambda x: xlogy(x, x, out=x[:1]), np.ones(3), match=r"out has shape \(1,\)")
    fails_alike(product, *(np.broadcast_to(1.0, s) for s in ((2**31, 1), (2**31,))))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: erf(1j), "x must hold real numbers, not complex128"),
        (lambda x: erf("one"), "x must be an array, a number or a sequence"),
        (lambda x: xlogy(x, None), "must be an array or a number, not None"),
        (lambda x: xlogy(x), "missing a required argument: 'y'"),
        (lambda x: erf(x, out=1.0), "out must be a writable array"),
        (lambda x: erf(x, out=np.arange(3)), "cannot hold a float64 result"),
    ],
)
def test_wrong_types(function, message):
    is_refused(function, np.ones(3), match=message)
