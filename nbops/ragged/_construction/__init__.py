"""Ragged arrays from other data, and the way back."""
