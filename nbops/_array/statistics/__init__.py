"""NumPy's averages, and its reductions that skip NaN."""
