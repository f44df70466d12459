"""The decompositions and the functions of matrices in compiled code."""

import numpy as np
import pytest

from nbops import linalg
from tests.njit.checks import agrees, fails_alike, jitted

RNG = np.random.default_rng(0)
TALL, SIDES = RNG.normal(size=(9, 4, 3)), RNG.normal(size=(9, 4, 2))
SQUARE = TALL.mT @ TALL


def test_decompositions():
    def decompose(square, tall):
        return (
            linalg.eigh(square, "U").eigenvectors,
            linalg.eigvalsh(square),
            linalg.svd(tall, full_matrices=False),
            linalg.svdvals(tall),
            linalg.expm(square),
        )

    agrees(decompose, SQUARE[0], TALL[0])
    fails_alike(decompose, TALL[0], TALL[0], match=r"eigh needs a to have shape \(\.\.\., n, n\)")


def test_a_batch_goes_in_the_lanes():
    agrees(lambda a: linalg.qr(a), TALL)


def test_least_squares():
    def fit(a, b, rcond):
        return linalg.lstsq(a, b), linalg.lstsq(a, b[:, 0], rcond), linalg.pinv(a), linalg.pinv(a, rcond)

    for a in TALL[0], np.ones((4, 3)), RNG.normal(size=(4, 6)):
        agrees(fit, a, SIDES[0], 0.3)


def test_powers():
    def power(a, n):
        return linalg.matrix_power(a, n)

    for n in 0, 1, 6, 7:
        agrees(power, np.arange(8).reshape(2, 2, 2), n)
    with pytest.raises(ValueError, match="a negative n must be a constant"):
        jitted(power)(np.eye(2, dtype=int)[None], -1)
    agrees(lambda a: linalg.matrix_power(a, -3), np.array([[2.0, 1], [0, 4]]))


def test_cho_factor_goes_into_cho_solve():
    def solve(a, b):
        return linalg.cho_solve(linalg.cho_factor(a, lower=True), b)

    agrees(solve, SQUARE[0], np.ones(3))
    fails_alike(solve, SQUARE[0] * np.nan, np.ones(3), match="infs or NaNs")
