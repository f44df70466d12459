"""Every case of the table stays batched under `vmap`, inside a gradient and around one, as does `jvp`."""

import zlib

import numpy as np

import nbops
from nbops.autodiff.tree import leaves
from tests.autodiff.mapping import in_one_piece, loop
from tests.compiler.checks import assert_same
from tests.test_cases import (
    CASES,
    DIFFERENTIABLE,
    GRADIENT_SIZE,
    arguments,
    as_function_of_wrt,
    each,
    pulled_back,
)

#: These calls have no rule when some of their arguments are mapped.
LOOPED = "flatnonzero", "interp", "ragged_pick", "searchsorted"
#: These cases convert their arguments to plain arrays themselves.
CONVERTING = {"Categorical.log_prob gradient", "Toeplitz log-likelihood and gradient"}
CONVERTING |= {"softmax gradient", "softmax gradient under jit", "log_softmax gradient"}
# Small enough that probabilities still add up to 1.
FACTORS = 1, 1 - 3e-5


@each(CASES)
def test_vmap(case):
    args = arguments(case, GRADIENT_SIZE)
    function, point = as_function_of_wrt(case, args) if case.wrt else (case.function, args)
    arrays = [i for i, x in enumerate(point) if isinstance(x, np.ndarray | np.generic)]
    one = arrays[zlib.crc32(case.name.encode()) % max(len(arrays), 1) :][:1]
    for chosen in {tuple(arrays), tuple(one)} - {()}:
        axes, batch = tuple(0 if i in chosen else None for i in range(len(point))), list(point)
        for i in chosen:
            batch[i] = np.stack([point[i] * factor if case.wrt else point[i] for factor in FACTORS])

        def results(mapping, axes=axes, batch=batch):
            mapped = mapping(function, axes)
            if not case.wrt:
                return leaves(mapped(*batch))
            per_member = mapping(lambda *point: pulled_back(function, *point), axes)
            return leaves((mapped(*batch), per_member(*batch), pulled_back(mapped, *batch)))

        expected = results(loop)
        assert_same(
            results(nbops.vmap) if case.name in CONVERTING else at_once(results),
            expected,
            16 * case.tolerance,
        )


def at_once(results):
    with in_one_piece(but=LOOPED):
        return results(nbops.vmap)


@each(DIFFERENTIABLE)
def test_jvp_is_the_transpose_of_vjp(case):
    function, point = as_function_of_wrt(case, arguments(case, GRADIENT_SIZE))
    rng = np.random.default_rng(1)
    tangents = [np.nan_to_num(x) * rng.normal(size=x.shape).astype(x.real.dtype) for x in point]
    found = leaves(nbops.jvp(function, point, tangents)[1])
    out, pullback = nbops.vjp(function, *point)
    weights = [rng.normal(size=y.shape) * np.where(np.isfinite(y), y + 1, 0) for y in leaves(out)]
    gradients = pullback(nbops.autodiff.tree.with_leaves(out, weights))
    terms = np.concatenate(
        [np.ravel(a * b).real for a, b in zip([*weights, *tangents], [*found, *(-g for g in gradients)])]
    )
    assert abs(terms.sum()) <= 1e-12 * abs(terms).sum()
