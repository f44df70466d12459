import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nbops._backend import kernel
from nbops._backend.simd import packs
from nbops._backend.simd.rolled import rolled


@kernel
def evaluate(x, y, by_packs, singly):
    for i in rolled(0, len(x), packs.pack_width(x)):
        u, v = packs.load(x, i, len(x) - i), packs.load(y, i, len(x) - i)
        value = packs.muladd(packs.conjugated(u, True), v, packs.negated(packs.quotient(u, v)))
        packs.store(by_packs, i, packs.where(packs.magnitude(u) > 2, 1.0, value), len(x) - i)
    for i in rolled(0, len(x)):
        p, q = packs.element(x, i), packs.element(y, i)
        number = packs.muladd(packs.conjugated(p, True), q, packs.negated(packs.quotient(p, q)))
        packs.store(singly, i, packs.where(packs.magnitude(p) > 2, 1.0, number))


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_packs_and_numbers_agree_with_numpy(dtype):
    x, y = np.random.default_rng(0).normal(size=(2, 74)).astype(np.finfo(dtype).dtype).view(dtype)
    by_packs, singly = np.full((2, len(x) + 16), 7, dtype)
    evaluate(x, y, by_packs, singly)
    expected = np.where(abs(x.real) + abs(x.imag) > 2, 1, x.conj() * y - x / y)
    assert_allclose(by_packs, [*expected, *[7] * 16], rtol=100 * np.finfo(dtype).eps)
    assert_array_equal(by_packs, singly)


@kernel
def total_of(start, stop, step):
    total = 0
    for i in rolled(start, stop, step):
        total += i
    return total


@pytest.mark.parametrize("bounds", [(0, 0, 1), (5, 2, 1), (-3, 4, 1), (1, 10, 3), (1, 11, 3)])
def test_rolled_is_range(bounds):
    assert total_of(*bounds) == sum(range(*bounds))
