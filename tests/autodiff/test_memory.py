"""The tape grows no faster than the work."""

import tracemalloc

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbops.numpy as np
from nbops import grad, hvp, value_and_grad


def peak_of(function, *args):
    tracemalloc.start()
    try:
        return function(*args), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


SIZE = 20_000
HOLED = numpy.where(numpy.arange(SIZE) == 3, numpy.nan, 1.0)
COMPLEX, EVERYWHERE = HOLED + 0j, numpy.zeros(SIZE, int)


@pytest.mark.parametrize(
    "term",
    [
        lambda x: (x * HOLED)[0],
        lambda x: (x * COMPLEX)[0].real,
        lambda x: (x * numpy.broadcast_to(HOLED, (2, SIZE)))[0, 0],
        lambda x: x[None][EVERYWHERE][0],
    ],
)
def test_a_constant_or_an_index_that_a_loop_reuses_is_saved_once(term):
    found, peak = peak_of(grad(lambda x: sum(term(x) for _ in range(100))), 1.0)
    assert found == 100
    assert peak < 25 * HOLED.nbytes


def filled(x):
    rows = np.zeros_like(x)
    for i in range(len(x)):
        rows[i] = rows[i - 1] * x[i] / 2 + 1
    return np.sum(rows**2)


def doubled(x):
    rows = list(x)
    for row in rows:
        row *= 2
    return np.sum(x**2)


@pytest.mark.parametrize(
    "derivative", [lambda x: hvp(filled, x, x), grad(doubled), lambda x: hvp(doubled, x, x)]
)
def test_a_loop_that_writes_rows_takes_linear_memory(derivative):
    few, many = (peak_of(derivative, numpy.ones((n, 200)))[1] for n in (30, 120))
    assert many < 5 * few


def test_views_that_a_write_outdated_show_it_however_they_are_next_used():
    def f(x):
        rows, corner = list(x), x[1:][:, 1:]
        for row in rows:
            row *= row
        assert (rows[0].shape, len(rows[1]), f"{corner[0, 0]:.0f}") == ((2,), 2, "16")
        x += 1
        return grad(lambda y: (y * rows[0]).sum())(1.0) + corner.sum(), rows[1]

    (value, last), gradient = value_and_grad(f, has_aux=True)(numpy.array([[1.0, 2], [3, 4]]))
    assert value == 2 + 5 + 17
    assert_array_equal(last, [10, 17])
    assert_allclose(gradient, [[2, 4], [0, 8]])
