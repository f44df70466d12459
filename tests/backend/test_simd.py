import mpmath
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nbops._backend import inline, kernel, simd

FLOATS = [np.float32, np.float64]


def on_vectors(function):
    @kernel
    def loop(x, out):
        like = simd.registers(x, 2)
        for i in range(0, x.size, simd.width(like)):
            simd.store(out, i, function(simd.load(x, i, like, x.size - i)), x.size - i)
        return out

    return lambda x: loop(x, np.empty_like(x))


def on_scalars(function):
    @kernel
    def loop(x, out):
        for i in range(x.size):
            out[i] = function(x[i])
        return out

    return lambda x: loop(x, np.empty_like(x))


def every_kind_of_float(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    any_bits = rng.integers(0, 256, 100_000 * info.bits // 8, np.uint8).view(dtype)
    edges = [0, 1, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, np.log(info.max)]
    moderate = [rng.uniform(-bound, bound, 100_000) for bound in (1e-3, 2, 110, 750)]
    return np.concatenate([any_bits[any_bits == any_bits], edges, np.negative(edges), *moderate]).astype(
        dtype
    )


def error_in_ulps(name, x, got):
    with mpmath.workprec(100):
        exact = getattr(mpmath, name)(float(x))
        return abs(exact - float(got)) / float(np.spacing(abs(type(got)(exact))))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("name", "ulps"), [("exp", 1), ("log", 1), ("expm1", 2), ("log1p", 2)])
def test_elementary_functions_against_extended_precision(name, ulps, dtype):
    x = every_kind_of_float(dtype)
    got = on_vectors(getattr(simd, name))(x)
    with np.errstate(all="ignore"):
        nearly = getattr(np, name)(x.astype(np.float64))
        rounded = nearly.astype(dtype)
        ordinary = np.isfinite(rounded) & (x != 0)
        distance = abs(got - nearly) / np.spacing(abs(rounded))
    # mpmath is too slow for every point. It judges a sample, and all that an ulp of NumPy's could hide.
    is_near = distance <= ulps - np.finfo(np.float64).eps / np.finfo(dtype).eps
    chosen = np.flatnonzero(ordinary & (~is_near | (np.arange(x.size) % 200 == 0)))
    assert all(error_in_ulps(name, x[i], got[i]) <= ulps for i in chosen)
    assert_array_equal(got[~ordinary], rounded[~ordinary])
    assert_array_equal(np.signbit(got[x == 0]), np.signbit(rounded[x == 0]))
    assert_array_equal(on_scalars(getattr(simd, name))(x), got)


@inline
def many_words(x):
    rounded = simd.floor(x) + simd.rint(x) - simd.copysign(simd.sqrt(abs(x)), -x)
    bounded = simd.smaller(simd.larger(x, -1.0), 2.0)
    whole = simd.convert((simd.convert(x, np.int32) << 3 ^ 5) >> 1, x)
    return simd.where(
        (x > 0) & ~(x >= 3) | (x != x), rounded / 4, simd.polynomial(bounded, (2, 0.5, 1)) * whole
    )


def test_words_mean_what_their_python_bodies_say():
    x = np.arange(-40, 41) / 8
    expected = [many_words(value) for value in x]
    assert_array_equal(on_vectors(many_words)(x), expected)
    assert_array_equal(on_scalars(many_words)(x), expected)


def test_only_fma_fuses():
    @inline
    def rounding_error(x):
        return simd.fma(x, x, -(x * x))

    x = np.random.default_rng(1).normal(size=37)
    assert_array_equal(on_vectors(rounding_error)(x), [rounding_error(value) for value in x])
    assert on_vectors(rounding_error)(x).all()


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint8])
def test_intrinsics_across_lanes(dtype):
    @kernel
    def summary(x):
        v = simd.load(x, 0, simd.zeros(x, 8))
        folds = simd.sum_lanes(v + simd.iota(v)), simd.max_lanes(v), simd.lane(v, 2)
        tests = simd.any_lane(v > 8), simd.any_lane(v > 9), simd.all_lanes(v > 0), simd.all_lanes(v > 1)
        counts = simd.count_lanes(v > 4), simd.first_lane(v == 5), simd.first_lane(v == 0)
        return folds, tests, counts, simd.next_lane(simd.lane_bits(v > 5))

    found = summary(np.array([3, 9, 4, 1, 5, 7, 2, 6], dtype))
    assert found == ((65, 9, 4), (1, 0, 1, 0), (4, 4, 8), (1, 0b10100000))


@pytest.mark.parametrize("dtype", [np.float32, np.int16, bool])
def test_partial_loads_and_stores_touch_only_their_lanes(dtype):
    @kernel
    def copy(source, target, count):
        simd.prefetch(source, 10**9)
        simd.store(target, 1, simd.load(source, 2, simd.zeros(np.float64, 8), count), count)

    source = (np.arange(12) % 3).astype(dtype)
    for count in (-(2**40), -1, 0, 1, 7, 8, 9, 2**40):
        target, expected, moved = np.ones(12, dtype), np.ones(12, dtype), min(max(count, 0), 8)
        copy(source, target, count)
        expected[1 : 1 + moved] = source[2 : 2 + moved]
        assert_array_equal(target, expected)


def test_gather_and_scatter_skip_masked_lanes():
    @kernel
    def move(source, indices, target):
        at = simd.load(indices, 0, simd.zeros(indices, 4))
        simd.scatter(target, at + 1, simd.gather(source, at, simd.zeros(target, 4), at >= 0), at >= 0)

    target = np.zeros(6)
    move(np.arange(10, 15, dtype=np.float32), np.array([4, -(2**30), 0, 2], np.int32), target)
    assert_array_equal(target, [0, 10, 0, 12, 0, 14])


def test_the_loop_uses_the_widest_registers():
    import numba

    @numba.njit
    def loop(x):
        simd.store(x, 0, simd.exp(simd.load(x, 0, simd.registers(x, 1))))

    loop(np.zeros(8))
    assembly = loop.inspect_asm(loop.signatures[0])
    assert any(
        mark in assembly for mark in {64: ["zmm"], 32: ["ymm"], 16: ["mulpd", ".2d"]}[simd.REGISTER_BYTES]
    )
