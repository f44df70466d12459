"""Special functions: SIMD, threaded, accurate in the tails and differentiable twice."""

from nbops.special._exports_basic import *  # noqa: F403
from nbops.special._exports_beta import *  # noqa: F403
