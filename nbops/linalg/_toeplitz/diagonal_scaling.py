"""The diagonal similarity that makes a lopsided Toeplitz matrix well conditioned.

With D = diag(2^(rate·i)), the matrix D⁻¹ T D is Toeplitz and has T's determinant. Its diagonal k, counted
upwards from the main one, is t[k] 2^(rate·k). If the symbol Σ t[k] zᵏ winds round 0 as z goes round the unit
circle, the elements of T⁻¹ grow exponentially on one side. The winding number rises with the rate, and the
rate nearest to 0 at which it vanishes is that of the growth. Scaled by it, the inverse is bounded on that
side and decays no faster than before on the other, so nothing overflows or is lost.
"""

import numpy as np

from nbops._core import Array
from nbops.linalg._exp2 import MOST_BITS, exact_rates, peak_bits, times_exp2
from nbops.linalg._toeplitz._cpu.winding import count_zeros_inside
from nbops.linalg._toeplitz.convolution import nonzero_span

# Growth by so many bits over the whole matrix is let be.
_HARMLESS_BITS = 2
# Beside a largest coefficient of 1, this cannot move the symbol.
_NEGLIGIBLE = 2.0**-70
# Samples of the symbol for each row of the matrix: neighbours are then closer than the rate is needed.
_SAMPLES = 8


def diagonal_bits(rates: Array, n: int) -> Array:
    """What `times_exp2` takes for the 2n - 1 diagonals."""
    return rates[..., None] * np.arange(1 - n, n)


def growth_rates(diagonals: np.ndarray) -> np.ndarray:
    """For finite diagonals of shape (members, 2n - 1). A rate is positive if the inverse grows downwards."""
    n = (diagonals.shape[-1] + 1) // 2
    first, stop = nonzero_span(diagonals.any(axis=0))
    symbols, offsets = diagonals[:, first:stop], np.arange(first, stop) - (n - 1)
    rates = np.zeros(len(diagonals))
    for sign in (1, -1) if symbols.size else ():
        low = np.full(len(symbols), _HARMLESS_BITS / n)
        grows = (rates == 0) & (sign * _winding_numbers(symbols, offsets, sign * low, n) < 0)
        low, high = low[grows], np.full(np.count_nonzero(grows), float(MOST_BITS))
        while (wide := high - low > 0.5 / n).any():
            middle = np.sqrt(low * high)
            short = sign * _winding_numbers(symbols[grows], offsets, sign * middle, n) < 0
            low, high = np.where(wide & short, middle, low), np.where(wide & ~short, middle, high)
        rates[grows] = sign * exact_rates(high)
    return rates


def _winding_numbers(symbols: np.ndarray, offsets: np.ndarray, rates: np.ndarray, n: int) -> np.ndarray:
    bits = rates[:, None] * offsets
    symbols = times_exp2(symbols, bits - peak_bits(symbols, bits))
    symbols[abs(symbols) < _NEGLIGIBLE] = 0
    first, stop = nonzero_span(symbols.any(axis=0))
    symbols, counts = symbols[:, first:stop], np.empty(len(symbols))
    if (stop - first) ** 2 <= 16 * _SAMPLES * n:
        count_zeros_inside(symbols.astype(complex), counts)
    else:
        from scipy.fft import fft, next_fast_len

        values = fft(symbols, next_fast_len(_SAMPLES * n))  # clockwise
        counts = np.rint(np.angle(np.roll(values, 1, axis=-1) * values.conj()).sum(axis=-1) / (2 * np.pi))
    return counts + offsets[first]
