"""Choosing rows and items of a ragged array."""
