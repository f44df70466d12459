"""Linear algebra on batches of matrices, whose batch axes broadcast."""

from nbops.linalg._exports_dense import *  # noqa: F403
from nbops.linalg._exports_structured import *  # noqa: F403
