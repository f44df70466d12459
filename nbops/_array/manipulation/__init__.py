"""NumPy's routines that create and rearrange arrays."""
