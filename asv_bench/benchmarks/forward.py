"""The time of each case over size, dtype and thread count."""

from . import table

for case in table.CASES:
    table.declare_scaling(globals(), case, table.forward)
