"""The incomplete gamma function, in the SIMD vocabulary."""
