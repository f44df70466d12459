"""What a dense kernel is asked to do, and what it answers. Flags, so that one compilation serves all."""

import sys

# Options.
DECOMPOSE = 1  # the matrix is still to be factored
PIVOTED = 2  # it holds LU factors, and their pivots are given
CHECK_MATRIX = 4  # answer NOT_FINITE for an inf or a NaN in it
CHECK_RIGHT_SIDE = 8
SINGULAR_IS_NAN = 16  # a zero on the diagonal makes all of that member's solution NaN
INVERT = 32  # the right side is the identity
KEEP_FACTORS = 64
DETERMINANT = 128
LOGARITHM = 256  # with DETERMINANT: its sign and the logarithm of its size

# A sweep: one triangular solve.
NO_SWEEP = -1
LOWER = 1
UPPER = 2
UNIT = 4
TRANSPOSED = 8
CONJUGATED = 16

# The answer is the index of the first singular member, or one of these. The least of several counts.
NOT_FINITE = -1
NO_FAILURE = sys.maxsize
