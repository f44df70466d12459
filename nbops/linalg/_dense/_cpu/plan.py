"""What a dense kernel is asked to do, and what it answers. Flags, so that one compilation serves all."""

from nbops._families.batched.protocol import NO_FAILURE as NO_FAILURE
from nbops._families.batched.protocol import NOT_FINITE as NOT_FINITE

# A sweep: one triangular solve.
NO_SWEEP = 0
LOWER = 1
UPPER = 2
UNIT = 4
TRANSPOSED = 8
CONJUGATED = 16

#: Those that solve with packed LU factors.
LU_SWEEPS = LOWER | UNIT, UPPER
