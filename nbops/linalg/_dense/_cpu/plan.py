"""What a dense kernel is asked to do, and what it answers. Flags, so that one compilation serves all."""

from nbops._families.batched.protocol import NO_FAILURE as NO_FAILURE
from nbops._families.batched.protocol import NOT_FINITE as NOT_FINITE

# Options of the kernel that factors.
DECOMPOSE = 1  # the matrix is still to be factored
DETERMINANT = 2  # in place of the factors

# A sweep: one triangular solve.
NO_SWEEP = 0
LOWER = 1
UPPER = 2
UNIT = 4
TRANSPOSED = 8
CONJUGATED = 16

#: Those that solve with packed LU factors.
LU_SWEEPS = LOWER | UNIT, UPPER
