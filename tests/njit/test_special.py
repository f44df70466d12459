import numba
import numpy as np
import pytest

from nbops import special
from nbops.special import betainc, betainc_partials, betaincinv, betaln, erf, expit, xlogy
from tests.njit.checks import agrees, assert_same, fails_alike, is_refused, jitted
from tests.njit.every_function import every_function

rng = np.random.default_rng(0)
EDGES = [0.0, 1.0, -1.0, -2.5, 1e-30, 30.0, np.inf, -np.inf, np.nan]


def test_every_elementwise_function_is_listed():
    assert set(special.__all__) - set(every_function.__code__.co_names) == {
        "logsumexp",
        "softmax",
        "log_softmax",
    }


def test_a_scalar_gets_the_bits_of_an_element():
    a, b, x = 10 ** rng.uniform(-2, 4, 40), 10 ** rng.uniform(-2, 4, 40), np.r_[EDGES, rng.random(31)]
    got = np.array([jitted(every_function)(*row) for row in zip(a, b, x)])
    assert_same(tuple(got.T), every_function(a, b, x))


def test_scalars_allocate_nothing():
    # Without Numba's runtime, code that allocates does not compile.
    compiled = numba.njit(_nrt=False)(lambda x: xlogy(2, x) + erf(x))
    assert compiled(0.5) == xlogy(2, 0.5) + erf(0.5)
    assert "NRT_MemInfo_alloc" not in compiled.inspect_llvm(compiled.signatures[0])


@pytest.mark.parametrize(
    ("x", "y", "dtype"),
    [(2, 3, "float64"), (2, np.float32(3), "float32"), (2.0, np.float32(3), "float64"), (True, 3, "float64")],
)
def test_scalars_promote(x, y, dtype):
    compiled = numba.njit(lambda x, y: xlogy(y=y, x=x))
    assert compiled(x, y) == xlogy(*np.array([x, y], dtype))
    assert compiled.nopython_signatures[0].return_type.name == dtype


def test_float32_has_formulas_of_its_own():
    agrees(lambda x: (erf(x[1]), erf(x)), rng.random(70, np.float32))


def test_the_beta_functions_on_arrays():
    def tails(a, b, x):
        return betainc(a, b, x), special.log_betaincc(2, 3.5, x), betaincinv(a[:50], 2, x[:50])

    # More than a block, with strays for the second pass.
    a, b = np.where(rng.random((2, 9000)) < 0.02, 1e5, rng.uniform(0.1, 9, (2, 9000)))
    agrees(tails, a, b, np.where(a == b, 0.5, rng.random(9000)))
    agrees(lambda a, x: betainc_partials(a[:, None], 2.0, x), a[:30], rng.random(20))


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
            xlogy((1, 2.5, 3), np.arange(3)),
            xlogy(x[:0, ::2], np.array(2.0)),
            xlogy(np.array(3.0), 2),
        )

    x, records = rng.random((3, 4)), np.array([(1, 0.5), (2, 1.5), (3, 2.5)], "i1,f8")
    agrees(calls, x, np.frombuffer(x[0].tobytes()), records["f1"])


def test_a_python_number_does_not_widen_an_array():
    agrees(lambda x, n: (xlogy(0.1, x), betaln(0.1, x), xlogy(n, x)), rng.random(9, np.float32), np.arange(9))


def test_out():
    def calls(x, narrow):
        same, shifted, wide, strided = x.copy(), x.copy(), np.zeros((2, x.size)), np.zeros(2 * x.size)
        expit(same, same)
        expit(shifted[:-1], out=shifted[1:])
        expit(x, out=strided[::-2])
        return same, shifted, expit(x, out=wide), strided, expit(x, narrow).copy(), expit(0.5, x.copy())

    agrees(calls, rng.random(100), np.empty(100, np.float32))


def test_shapes_that_do_not_fit():
    fails_alike(product, np.ones((1, 2, 3)), np.ones((1, 1, 2)), match=r"\(1, 2, 3\) and \(1, 1, 2\)")
    fails_alike(lambda x: expit(x, out=x[:1]), np.ones(3), match=r"out has shape \(1,\)")
    fails_alike(lambda x, y: xlogy(x, y), *(np.broadcast_to(1.0, s) for s in ((2**31, 1), (2**31,))))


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
