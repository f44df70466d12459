"""The families whose values are vectors."""
