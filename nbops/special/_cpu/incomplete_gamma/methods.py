"""Three ways to a tail T of the gamma distribution. Each runs on plain values and on jets in a.

`zero` is a jet of the order wanted, and r = g / T is the rate at which log T changes with log x.
"""

import math

import numpy as np

from nbops._backend import inline, simd
from nbops._backend.simd import Value, muladd, polynomial, where
from nbops._backend.simd.rolled import stay_rolled
from nbops.special._cpu import coefficients as fit
from nbops.special._cpu import jet
from nbops.special._cpu.rational import rational

#: The least shape for which Temme's integrand is fitted.
LARGE_SHAPE = 5.0
# In the region that `tail` gives to the fraction, these depths leave under 3e-17 of r and 1e-14 of its slope,
# as measured at 200,000 points. Legendre's fraction converges as exp(-4 √(n x)), which is slow for small x.
_FAR_LEVELS, _LEVELS_TIMES_X = 20.0, 100.0
# The lower fraction comes near the mean only under `LARGE_SHAPE`. Its depth there is at most linear in x.
_LOWER_LEVELS, _MOST_LOWER_LEVELS = (3.4, 14.5), 28.0
# Levels between the tests of which lanes have started.
_BLOCK = 4
# 1.5**n / (n! n) is under 1e-18 from here on.
_SERIES_TERMS = 22
# Nearer to 0, two terms of a series are closer than the quotient that they stand for.
_TINY_ETA = 1e-5
_ROOT_PI = math.sqrt(math.pi)
# Rows of fₘ, fₘ₋₁ and m, for odd m from the highest down.
_TEMME = np.column_stack([fit.TEMME[::2], fit.TEMME[1::2], range(len(fit.TEMME) - 1, 0, -2)])


@inline
def continued_fraction(a: Value, x: Value, upper: Value, active: Value, zero: Value) -> Value:
    """t₁ in r = d + t₁, where tₙ = αₙ / (d + n·step + tₙ₊₁), for the tail on x's side of a:

        lower:  d = a - x,      step = 1,   αₙ = n x
        upper:  d = x - a + 1,  step = 2,   αₙ = n (a - n)    (Legendre's fraction)

    It is summed from the bottom, as a numerator and a denominator, so no level waits for a division or
    for a test of convergence. Each `active` lane starts at its own depth, whatever its neighbours'.
    """
    depth = where(
        upper,
        simd.larger(_FAR_LEVELS, 10.0 + _LEVELS_TIMES_X / x),
        where(x < LARGE_SHAPE, simd.smaller(polynomial(x, _LOWER_LEVELS), _MOST_LOWER_LEVELS), _FAR_LEVELS),
    )
    jet_a, depth = jet.expansion(zero, a, 1.0, None), where(active, depth, 0.0)
    head = where(upper, x - jet_a + 1.0, jet_a - x)
    # All is in units of about the first denominator, so that no level overflows.
    unit = 1.0 / (jet.primal(head) + 1.0)
    head, step = head * unit, where(upper, 2.0 * unit, unit)
    factor, fall = where(upper, jet_a, x) * unit * unit, where(upper, -unit * unit, 0.0)

    top, bottom = zero, zero + 1.0
    blocks = int((simd.max_lanes(depth) - 1.0) / _BLOCK) + 1
    n = simd.splat(blocks * _BLOCK + 1, x)
    for _ in range(blocks):
        stay_rolled()
        for _ in range(_BLOCK):
            top, bottom = n * muladd(n, fall, factor) * bottom, muladd(muladd(n, step, head), bottom, top)
            n -= 1.0
        top, bottom = where(depth <= n, zero, top), where(depth <= n, 1.0, bottom)
    # Here a - 1 is exact, so the result keeps its digits as it vanishes.
    return where(upper, jet_a - 1.0, x) * unit * bottom / muladd(head + step, bottom, top)


@inline
def _eta(a: Value, x: Value, eta: Value, zero: Value) -> Value:
    """The jet of η. With λ = x / a, its slope in log λ is q = (λ - 1) / η, and that of q is (λ - q²) / η."""
    over_a, tiny = 1.0 / a, abs(eta) < _TINY_ETA
    q = where(eta == 0.0, 1.0, (x - a) * over_a / eta)
    bend = where(tiny, muladd(eta, 1 / 6, 1 / 3), muladd(-q, q, x * over_a) / eta)
    return jet.expansion(zero, eta, -q * over_a, None, 0.5 * (q + bend) * over_a * over_a)


@inline
def _erfcx(z: Value) -> Value:
    """For z from 0 to 5, where its differential equation gives better derivatives than its fit has."""
    t, offset = jet.primal(z), jet.with_primal(z, 0.0)
    value = rational(t, fit.ERFCX_NEAR_P, fit.ERFCX_NEAR_Q)
    slope = muladd(2.0 * t, value, -2.0 / _ROOT_PI)
    return jet.with_primal(offset * muladd(offset, muladd(t, slope, value), slope), value)


@inline
def uniform_expansion(a: Value, x: Value, side: Value, deviance: Value, zero: Value) -> tuple[Value, Value]:
    """T and g, both over exp(-deviance), for large a. `side` is the sign of x - a.

    This is Temme's method, summed as by Gil, Segura and Temme (SIAM J. Sci. Comput. 34). With λ = x / a and
    a η² / 2 = deviance, 1 / r is the integral of f(ζ) exp(a (η² - ζ²) / 2) over the tail beyond η, where
    f(η) = η / (λ - 1). For a polynomial f, integration by parts leaves bₘ = fₘ + (m + 1) bₘ₊₂ / a, and

        1 / r = b₀ √(π / 2a) erfcx(|η| √(a / 2)) ± (b₁ + b₂ η + b₃ η² + ...) / a,   where b₀ = exp δ(a).

    The polynomial is fitted under the Gaussian, with which it serves smaller shapes than Taylor's would.
    """
    over_a = 1.0 / jet.expansion(zero, a, 1.0, None)
    u = jet.primal(over_a)
    root, distance = simd.sqrt(2.0 * u), simd.sqrt(abs(deviance))
    width = jet.expansion(zero, root, -0.5 * u * root, None, 0.375 * u * u * root)
    eta = _eta(a, x, side * root * distance, zero)
    square = eta * eta
    odd, even = zero + _TEMME[0, 0], zero + _TEMME[0, 1]
    odd_sum, even_sum = odd, zero
    for k in range(1, len(_TEMME)):
        stay_rolled()  # or its sums would be spilled
        even_sum, m_over_a = muladd(even_sum, square, even), _TEMME[k, 2] * over_a
        odd, even = muladd(m_over_a + over_a, odd, _TEMME[k, 0]), muladd(m_over_a, even, _TEMME[k, 1])
        odd_sum = muladd(odd_sum, square, odd)
    density = 1.0 / (_ROOT_PI * width * even)
    gaussian = _erfcx(jet.with_primal(side * eta / width, distance))
    return muladd(muladd(even_sum, eta, odd_sum), side * over_a * density, 0.5 * gaussian), density


@inline
def small_shape_series(a: Value, x: Value, log_x: Value, zero: Value) -> Value:
    """Q / a, for a < 1 and x < 1.5, where w = log(x**a / Γ(1 + a)) is above -0.4.

    Q = -expm1(w) - a exp(w) Σ, where Σ is the sum of (-x)ⁿ / (n! (a + n)) over n ≥ 1. Each part is a
    multiple of a, and is divided by it in closed form.
    """
    jet_a = jet.expansion(zero, a, 1.0, None)
    # Horner's rule on a numerator and a denominator, for one division.
    top, bottom = jet_a * 0.0, jet_a * 0.0 + 1.0
    for n in range(_SERIES_TERMS, 0, -1):
        top, bottom = muladd(top, jet_a + n, bottom) * (x * (-1.0 / n)), bottom * (jet_a + n)
    w_over_a = log_x - (jet_a - 1.0) * rational(jet_a, fit.LOG_GAMMA_P, fit.LOG_GAMMA_Q)
    growth = w_over_a * polynomial(w_over_a * jet_a, fit.EXPREL)
    return -muladd(muladd(jet_a, growth, 1.0), top / bottom, growth)
