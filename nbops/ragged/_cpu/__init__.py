"""Loops over rows. They trust their splits, which `Rows` has checked and owns."""
