"""What a dense kernel is asked to do, and what it answers. Flags, so that one compilation serves all."""

from nbops._families.batched.protocol import NO_FAILURE as NO_FAILURE
from nbops._families.batched.protocol import NOT_FINITE as NOT_FINITE

# Options.
DECOMPOSE = 1  # the matrix is still to be factored
CHECK_MATRIX = 2  # answer NOT_FINITE for an inf or a NaN in it
CHECK_RIGHT_SIDE = 4
SINGULAR_IS_NAN = 8  # a zero on the diagonal makes all of that member's solution NaN
DETERMINANT = 16  # in place of the factors
LOGARITHM = 32  # with DETERMINANT: its sign and the logarithm of its size

# A sweep: one triangular solve.
NO_SWEEP = 0
LOWER = 1
UPPER = 2
UNIT = 4
TRANSPOSED = 8
CONJUGATED = 16
