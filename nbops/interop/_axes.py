"""Which parameters of each public call are arrays, and which of their axes are batch axes.

`vmap`, Dask's chunks and the shapes of results all follow from this table. A parameter's role is the number
of its trailing axes that belong to one member of the batch, one of the names below, or a tuple of roles for a
tuple of arguments. A parameter with no role is a setting, such as `axis`, which must be known in advance.
"""

from collections.abc import Mapping
from typing import Any

#: One vector if it is 1-D, and else a batch of matrices: on the right of a product, or on its left.
COLUMN, ROW = "column", "row"
#: Every axis that the `axis` argument does not name is a batch axis. With ONE_AXIS, None means to flatten.
AXES, ONE_AXIS = "axes", "one axis"
#: The first `batch_dims` axes are batch axes.
LEADING = "leading"
#: An array with no batch axes; and one whose values decide the shape of the result.
WHOLE, COUNTS = "whole", "counts"

_NAN_REDUCTION = {"a": AXES, "where": AXES, "mean": AXES, "initial": WHOLE}
_TABLE: dict[str, dict[str, Any]] = {
    "betainc betaincc betaincinv betainccinv log_betainc log_betaincc betainc_partials betaln gammaln digamma"
    " polygamma erf erfc ndtr log_ndtr ndtri expit log_expit logit xlogy xlog1py": dict.fromkeys("abnpxy", 0),
    "softmax log_softmax logsumexp average": dict.fromkeys(("x", "a", "b", "weights"), AXES),
    "nansum nanprod nanmean nanvar nanstd nanmin nanmax": _NAN_REDUCTION,
    "repeat top_k": {"a": ONE_AXIS, "x": ONE_AXIS, "repeats": COUNTS},
    "tile": {"A": WHOLE},
    # indexing
    "cast_exact sequence_mask invert_permutation": {"x": 0, "lengths": 0, "perm": 1},
    "gather_nd": {"params": LEADING, "indices": LEADING},
    "scatter_nd": {"indices": WHOLE, "updates": WHOLE},
    "segment_sum segment_mean segment_min segment_max segment_logsumexp": {
        "data": WHOLE,
        "segment_ids": WHOLE,
    },
    # linalg, and the methods of operators
    "det slogdet inv cholesky lu lu_factor lu_packed band_part set_diag": {"a": 2, "diag": 1},
    "solve solve_triangular": {"a": 2, "b": COLUMN},
    "lu_solve cho_solve": {"lu_and_piv": (2, 1), "c_and_lower": (2, None), "b": COLUMN},
    "solve_toeplitz matmul_toeplitz": {"c_or_cr": (1, 1), "b": COLUMN, "x": COLUMN},
    "solve_tridiagonal Tridiagonal": {"lower": 1, "diag": 1, "upper": 1, "b": COLUMN},
    "solvevec matvec": {"a": 2, "b": 1, "x": 1},
    "matmul __matmul__": {"x1": ROW, "x2": COLUMN, "x": COLUMN},
    "__rmatmul__": {"x": ROW},
    "toeplitz circulant Toeplitz Diagonal Permutation": dict.fromkeys(
        ("c", "r", "col", "row", "d", "perm"), 1
    ),
    "broadcast_batch": {"matrices": (2,)},
    "Dense from_dense from_compact": {"a": 2, "d": 2},
    "Circulant from_spectrum": {"kernel": 1, "spectrum": 1},
    "exponential_power_kernel": dict.fromkeys(("length_scale", "power", "zero_inflation"), WHOLE),
    "eye to_dense diagonal trace T H shape batch_shape dtype": {},
    # distributions
    "Bernoulli Beta BetaBinomial Binomial F NegativeBinomial Normal StudentT": dict.fromkeys(
        ("a", "b", "df", "dfd", "dfn", "loc", "logits", "mean", "n", "probs", "scale"), 0
    ),
    "Categorical": {"probs": 1, "logits": 1},
    "log_prob prob cdf sf log_cdf log_sf quantile mean variance entropy": {"value": 0, "p": 0},
    "Bernoulli.probs Bernoulli.logits Categorical.probs Categorical.logits NegativeBinomial.probs": {},
    "sample": {"key": WHOLE},
}
ROLES = {name: roles for names, roles in _TABLE.items() for name in names.split()}
#: Settings that, left at None, are found from the data.
SIZES = ("num_segments", "maxlen")


def roles_in(name: str, arguments: Mapping[str, Any]) -> dict[str, Any] | None:
    """The roles in one call, of which a few depend on a setting. None for a function that is not listed."""
    roles = ROLES.get(name)
    if roles and "ndim" in arguments:
        return dict.fromkeys(roles, int(arguments["ndim"]) if arguments["ndim"] in (1, 2, 3) else WHOLE)
    if roles and (arguments.get("args") or arguments.get("kwargs")):  # NumPy's further arguments of matmul
        return dict.fromkeys(roles, WHOLE)
    return {"x": 2} if arguments.get("adjoint_arg") else roles
