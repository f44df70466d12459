"""The loops, for the CPU."""
