"""The time of each case's gradient over size, dtype and thread count."""

from . import table

for case in table.CASES:
    if case.wrt:
        table.declare_scaling(globals(), case, table.adjoint)
