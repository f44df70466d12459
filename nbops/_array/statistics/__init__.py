"""NumPy's averages, quantiles and correlations, and its reductions that skip NaN."""
