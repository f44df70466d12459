"""NumPy's products and norms."""
