"""Factors, solves and determinants of dense matrices."""

from nbops._compiler.staged import RULES_ON_TERMS
from nbops._core import on_first_use

_METHODS = {name: name for name in ("solve", "solvevec", "lu_factor", "det", "slogdet", "det_cofactors")}
_METHODS |= {"cholesky": "cholesky", "inv": "solve", "solve_triangular": "sweep", "cho_solve": "sweep"}
RULES_ON_TERMS.update(
    {op: on_first_use("nbops.linalg._dense.fused:lower", method) for op, method in _METHODS.items()}
)
