"""Pickle one object of each kind with a released nbops, beside what that release reads from it.

tests/test_release_pickles.py opens the files. At the commit of a release, run:

    python tools/release_pickles.py
"""

import inspect
import pickle
from pathlib import Path

import numpy as np

import nbops
from nbops import distributions, operators, ragged, random

FOLDER = Path(__file__).resolve().parents[1] / "tests" / "pickles"
# Under a later protocol, an array from a newer NumPy may not open in an older one.
PROTOCOL = 4
VECTOR_FAMILIES = distributions.Dirichlet, distributions.MultivariateNormal


def ragged_arrays():
    rows = ragged.constant([[9.5, 8, 7], [], [6, np.nan], [-np.inf]])
    return {
        "rows": rows,
        "slice": rows[1:, 1:],
        "no rows": ragged.from_row_splits(np.zeros(0, np.float32), [0]),
        "int32 splits": ragged.from_row_splits(np.int8([1, 2, 3]), np.int32([0, 0, 3])),
        "strings": ragged.constant([["a", "bcd"], []]),
        "inner axes": ragged.from_row_lengths(np.arange(12.0).reshape(3, 2, 2), [2, 0, 1]),
        "nested": ragged.from_row_lengths(rows, [1, 0, 3]),
        "uniform outer axis": ragged.Ragged(rows, [0, 2, 4], uniform_row_length=2),
    }


def each_operator():
    a = np.array([[4, 1, 0.5, -2], [2, 7, -1, 0.25], [-3, 0.75, 9, 1.5]])
    return {
        "Dense": operators.Dense(a),
        "Diagonal": operators.Diagonal(a.astype(np.float32)),
        "Permutation": operators.Permutation([[2, 0, 1], [0, 2, 1]], np.float32),
        "Toeplitz": operators.Toeplitz(a, a[0]),
        "Hermitian Toeplitz": operators.Toeplitz([5, 1 + 2j, -1j]),
        "transposed Toeplitz": operators.Toeplitz(a[0], a[1]).T,
        "Circulant": operators.Circulant(a),
        "Circulant on a grid": operators.Circulant(a, ndim=2),
        "complex spectrum": operators.Circulant.from_spectrum(a[0] + 1j * a[1]),
        "real spectrum": operators.Circulant.from_spectrum(a, ndim=2, dtype=float),
        "Tridiagonal": operators.Tridiagonal(a[0, 1:], a[1], a[2, 1:]),
        "compact Tridiagonal": operators.Tridiagonal.from_compact(a).broadcast_to((2,)),
        "Kronecker": operators.Kronecker(operators.Toeplitz(a[0]), a[:, :3], 0.5),
        "LowRankUpdate": operators.LowRankUpdate(operators.Diagonal(a[0]), a.T, 2 * a.T),
        "Sum": operators.Sum(operators.Toeplitz(a[0]), operators.Diagonal(a)),
    }


def each_distribution():
    probs, logits, shapes = np.array([0.25, 0.75]), np.array([-1.5, 2.0]), np.array([2.5, 7.0])
    return {
        "Bernoulli(probs)": distributions.Bernoulli(probs),
        "Bernoulli(logits)": distributions.Bernoulli(logits=logits),
        "Categorical(probs)": distributions.Categorical(probs, validate_args=True),
        "Categorical(logits)": distributions.Categorical(logits=[logits, shapes]),
        "Binomial(probs)": distributions.Binomial(5, probs),
        "Binomial(logits)": distributions.Binomial([3, 8], logits=logits),
        "NegativeBinomial(probs)": distributions.NegativeBinomial(shapes, probs),
        "NegativeBinomial(mean)": distributions.NegativeBinomial(1.5, mean=shapes),
        "BetaBinomial": distributions.BetaBinomial(6, shapes, 0.5),
        "Beta": distributions.Beta(shapes, 1.0, validate_args=True),
        "F": distributions.F(3.0, shapes),
        "StudentT": distributions.StudentT(shapes, logits, 0.5),
        "Normal": distributions.Normal(logits, shapes[:, None]),
        "Normal of float32": distributions.Normal(np.float32(0.5), np.float32(2)),
        "Poisson": distributions.Poisson(shapes),
        "Gamma(rate)": distributions.Gamma(shapes, rate=3.0),
        "Gamma(scale)": distributions.Gamma(shapes, scale=3.0),
        "Exponential": distributions.Exponential(rate=shapes),
        "LogNormal": distributions.LogNormal(logits, shapes),
        "Logistic": distributions.Logistic(logits, shapes),
        "Weibull": distributions.Weibull(shapes, 2.0, validate_args=True),
        "Truncated": distributions.Truncated(distributions.StudentT(shapes), 0.5, np.inf),
        "Dirichlet": distributions.Dirichlet(shapes, validate_args=True),
        "MultivariateNormal": distributions.MultivariateNormal(logits, operators.Toeplitz([2, 0.5])),
    }


def keys():
    return {"key": random.key(2027), "split key": random.split(random.key(0), 3)[2]}


def is_refused(distribution, value):
    try:
        distribution.log_prob(value)
    except ValueError:
        return True
    return False


def readings(x):
    """All that defines `x`, as plain data that its public interface gives."""
    if isinstance(x, np.ndarray):
        return {"key": x, "split": random.split(x), "draws": random.uniform(x, 3)}
    if isinstance(x, ragged.Ragged):
        splits = {f"splits {i}": splits for i, splits in enumerate(x.nested_row_splits)}
        return {"shape": str(x.shape), "values": x.flat_values, **splits}
    if isinstance(x, operators.LinearOperator):
        return {"matrix": x.to_dense()}
    # The method `mean` hides the parameter of that name.
    names = [name for name in inspect.signature(type(x)).parameters if name not in ("mean", "validate_args")]
    found = {}
    for name in names:
        if isinstance(part := getattr(x, name), operators.LinearOperator) or hasattr(part, "log_prob"):
            found |= {f"{name}.{inner}": value for inner, value in readings(part).items()}
        else:
            found[name] = part
    point = np.array([0.25, 0.75]) if isinstance(x, VECTOR_FAMILIES) else 1
    return found | {"log_prob": x.log_prob(point), "validates": is_refused(x, -point)}


if __name__ == "__main__":
    objects = ragged_arrays() | each_operator() | each_distribution() | keys()
    public = [
        getattr(module, name) for module in (ragged, operators, distributions) for name in module.__all__
    ]
    classes = {value for value in public if inspect.isclass(value) and not inspect.isabstract(value)}
    if missing := classes - set(map(type, objects.values())):
        raise SystemExit(f"add an object of each of {sorted(kind.__name__ for kind in missing)}")
    stored = {name: (pickle.dumps(x, PROTOCOL), type(x).__name__, readings(x)) for name, x in objects.items()}
    (FOLDER / f"{nbops.__version__}.pickle").write_bytes(pickle.dumps(stored, PROTOCOL))
