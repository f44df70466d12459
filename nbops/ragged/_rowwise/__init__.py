"""Reductions, softmax, running sums and sorts along a ragged axis."""
