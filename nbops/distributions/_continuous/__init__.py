"""The continuous families."""
