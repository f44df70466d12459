"""`vmap` gives what a loop gives, and takes a whole batch at once wherever it can."""

import collections
import functools
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import nbops
import nbops.numpy as nnp
from nbops import grad, hessian, jacobian, jit, jvp, vmap
from nbops.distributions import Binomial, Categorical, Normal, Poisson, StudentT
from nbops.ragged import from_row_lengths
from tests.autodiff import test_random_programs as random_programs
from tests.autodiff.mapping import agrees, in_one_piece, loop
from tests.compiler.checks import assert_same, compiled

RNG = np.random.default_rng(0)
# As many members as a member has elements would hide an axis that is misplaced.
X, W, CUBE = RNG.normal(size=(13, 3)), RNG.normal(size=3), RNG.normal(size=(13, 2, 3, 4))
Y, IDS = RNG.normal(size=13), RNG.integers(3, size=13)


def each(functions):
    return pytest.mark.parametrize("f", functions.values(), ids=functions)


@pytest.mark.parametrize("in_axis", range(-4, 4))
@pytest.mark.parametrize("out_axis", [0, 1, -1])
def test_axes(in_axis, out_axis):
    expected = np.stack([np.cumsum(x, 0)[-1] for x in np.moveaxis(CUBE, in_axis, 0)], out_axis)
    assert_same(vmap(lambda x: np.cumsum(x, 0)[-1], in_axis, out_axis)(CUBE), expected)


def test_trees_prefixes_and_keywords():
    Pair = collections.namedtuple("Pair", "first second")

    def f(params, pair, label, *, shift):
        assert label == "as it is"
        return {
            "sum": params["w"] @ params["rows"][0] + shift,
            "rest": Pair(pair.first * pair.second, label),
        }, None

    mapped = vmap(f, ({"rows": 1, "w": None}, (0, None), None), ({"sum": 0, "rest": (-1, None)}, 0))
    out, nothing = mapped({"w": W, "rows": [X.T, None]}, Pair(X, 2.0), "as it is", shift=Y)
    assert_allclose(out["sum"], X @ W + Y)
    assert_array_equal(out["rest"].first, 2 * X.T)
    assert out["rest"].second == "as it is"
    assert nothing is None


def test_results_are_the_callers_own():
    for out in vmap(lambda x: (x, W, 1.5, np.broadcast_to(x, (2, 3))))(X):
        assert len(out) == len(X)
        assert out.flags.writeable
        assert not np.shares_memory(out, X)
        assert not np.shares_memory(out, W)


@pytest.mark.parametrize("convert", [pd.DataFrame, np.asfortranarray, lambda x: x.astype(">f8")])
def test_input_as_users_hold_it(convert):
    assert_allclose(vmap(lambda x: x @ W)(convert(X)), X @ W)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: vmap(lambda a, b: a)(X, {"w": W}),
            ValueError,
            r"of a with shape \(13, 3\).* b\['w'\] with shape \(3,\)",
        ),
        (
            lambda: vmap(lambda *a, k: k, -1)(X, k=Y),
            ValueError,
            r"-1 of argument 0 with shape \(13, 3\).* k with shape \(13,\)",
        ),
        (lambda: vmap(lambda a: a, 2)(X), ValueError, r"axis 2 of a, which has shape \(13, 3\)"),
        (lambda: vmap(lambda a: a)([1.0, 2.0]), ValueError, r"a\[0\].*A list counts"),
        (lambda: vmap(np.sin, None)(X), ValueError, "names none"),
        (lambda: vmap(np.sin, (0, 0))(X), ValueError, "2 entries, for 1"),
        (lambda: vmap(np.sin, ((0, 0),))(X), ValueError, r"in_axes has \(0, 0\)"),
        (lambda: vmap(np.sin, 0.0), TypeError, "in_axes must hold integers"),
        (lambda: vmap(3), TypeError, "takes a function"),
        (lambda: vmap(np.sin, 0, 2)(X), ValueError, "out_axes has 2"),
        (lambda: vmap(np.sin, 0, None)(X), ValueError, "depends on a mapped argument"),
        (lambda: vmap(lambda y: bool(y > 0), 0, None)(Y), ValueError, "depends on a mapped argument"),
        (lambda: vmap(lambda x: x[x > 0])(X), ValueError, r"the result has shape \(\d,\) for one member"),
        (lambda: vmap(lambda y: (y, y) if y > 0 else y)(Y), ValueError, "structure"),
        (lambda: vmap(Normal)(Y), TypeError, "stacks arrays and numbers"),
        (lambda: vmap(np.sum)(from_row_lengths(Y, [6, 7])), TypeError, "has type Ragged"),
        (lambda: vmap(np.sum)(np.ma.masked_less(X, 0)), TypeError, "masked"),
        (lambda: vmap(lambda x: x.sum(-2))(X), np.exceptions.AxisError, "dimension 1"),
        (lambda: vmap(lambda x: x + Y)(X), ValueError, r"\(3,\) \(13,\)"),
        (lambda: vmap(lambda x, i: x[i])(X, IDS + 1), IndexError, "index 3"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_mapped_array_cannot_leave():
    kept = []
    vmap(kept.append)(X)
    with pytest.raises(TypeError, match="outside the function"):
        kept[0] + 1


def by_writes(x):
    y = np.zeros_like(x, shape=(2, 3))
    row, first = y[1], x[0]
    row += x
    y[0, ::2] = x[1]
    y.T[1] *= 2
    y.reshape(-1)[-1] = 7
    y[y < 0] = x[2]
    x[0] = 5
    first += 1
    np.add.at(x, [1, 1], first)
    np.multiply(x, 2, out=x)
    return y, row, x, first


def by_writes_in_other_layouts(x):
    y = np.zeros_like(x, shape=(2, 3), order="F") + x.copy()[None]
    z = np.stack([x, x]).astype(x.dtype, "F")
    z.T.reshape(-1)[0], z.reshape(-1)[1] = 3, 4
    picked = np.stack([x, 2 * x])[[1, 0]]
    picked.ravel()[0] = 9
    return y, z, z.ravel("K"), picked


def by_writes_with_no_axes(x):
    first, second, total = x[0, ...], x[1:2].reshape(()), np.zeros_like(x[0])
    alias = total
    first += 1
    second[...] = 2
    total += x[2]
    return x, alias


BATCHED = {
    "arithmetic": lambda x: (-x + 2 / abs(x) - x**2 % 3 // 0.5, divmod(2.0, x), x @ W, [1, 2, 3] * x),
    "float32 beside numbers": lambda x: x.astype(np.float32) * 2.5 + x.astype(np.float32).sum(),
    "masks": lambda x: (~(x > 0) & (x[0] <= x) | (x != W), (x > 0).sum() << 1, np.where(x > W, x, 0)),
    "methods": lambda x: (x.argmax(), x.std(ddof=1), x.clip(0, 1), x.cumsum(), x.round(1), x.conj(), len(x)),
    "order": lambda x: (np.sort(x), x[np.argsort(-x)], np.median(x), np.searchsorted([0, 1], x)),
    "ufunc methods": lambda x: (np.logaddexp.reduce(x), np.maximum.accumulate(x), np.add.outer(x, W)),
    "lists of values": lambda x: nnp.array([[x[0], 1.0], [x[1], x[2]]]) @ nnp.asarray(x[:2]),
    "NumPy's batches": lambda x: np.linalg.eigvalsh(np.outer(x, x)),
    "a power of booleans": lambda x: (x > 0) ** 2,
    "a table": lambda x: nnp.take(W, x.argmin()),
    "types": lambda x: (isinstance(x, np.ndarray), isinstance(x[0], float), np.iterable(x[0]), np.ndim(x)),
    "a branch that all take": lambda x: x if np.all(x < 100) and int(x.size * (x[0] < 100)) == 3 else -x,
    "writes": by_writes,
    "writes in other layouts": by_writes_in_other_layouts,
    "writes with no axes": by_writes_with_no_axes,
    "jit": jit(lambda x: np.tanh(x) @ W),
    "a shared key": lambda x: x + nbops.random.normal(nbops.random.key(0), 3),
    "a ragged array": lambda x: from_row_lengths(x, [2, 1]).sum(axis=1),
}


@each(BATCHED)
def test_batched(f):
    before = X.copy()
    agrees(f, X)
    agrees(f, X[:1])
    assert_array_equal(X, before)
    assert_same(vmap(f)(X[:0]), nbops.autodiff.tree.map_leaves(lambda y: y[:0], vmap(f)(X)))


def halvings(x):
    count = 0
    while abs(x).max() > 0.1:
        x, count = x / 2, count + 1
    return x, count


def into_a_plain_array(x):
    y = np.zeros(3)
    y[0] = x[1]
    y += x
    return y


def through_a_view_with_no_rule(x):
    np.rot90(x[None])[0] = 5
    return x


def catching(x):
    try:
        return np.linalg.cholesky(np.diag(x + 1)).sum()
    except np.linalg.LinAlgError:
        return -1.0


def catching_everything(x):
    try:
        return float(x[0])
    except BaseException:
        return 0.0


APART = {
    "if": lambda x: np.sqrt(x[0]) if x[0] > 0 else x[1] if x[1] > 0 else 0,
    "while": halvings,
    "max": lambda x: max(x),
    "a mask": lambda x: x[x > 0].sum(),
    "a slice": lambda x: x[: x.argmax()].sum(),
    "a plain table": lambda x: W[x.argmax()],
    "Python's numbers": lambda x: (
        float(x[0]),
        x.tolist(),
        int(3 * x[1]),
        round(x[2], 1),
        np.array([x[0], 1]),
    ),
    "a function with no rule": lambda x: (
        np.cross(x, W),
        np.array_equal(x, X[0]),
    ),
    "a shape that depends on values": lambda x: np.unique(np.sign(x)).sum() + np.nonzero(x > 0)[0].size,
    "a plain array": into_a_plain_array,
    "a view": through_a_view_with_no_rule,
    "an exception": catching,
    "any exception": catching_everything,
    "pandas": lambda x: (pd.Series(W, [2, 1, 0]) * x)[0],
    "a dict": lambda x: {0: 5, 1: 6}.get(x.argmax(), 7),
    "text": lambda x: len(f"{x[0]:.2f}"),
}


@each(APART)
def test_members_that_go_separate_ways(f):
    agrees(f, X, batched=False)
    assert_same(vmap(vmap(f))(np.stack([X, -X])), loop(loop(f))(np.stack([X, -X])))


def test_a_branch_costs_a_run_for_each_side():
    runs, y = [], RNG.normal(size=1000)
    assert_array_equal(vmap(lambda y: runs.append(0) or (y if y > 0 else -y))(y), abs(y))
    assert len(runs) == 3


def test_an_empty_batch_that_branches():
    x, count = vmap(halvings)(X[:0])
    assert (x.shape, count.shape, count.dtype) == ((0, 3), (0,), int)


def test_an_error_names_its_member():
    matrices = np.where(np.arange(1000) == 777, -1.0, 1.0)[:, None, None]
    with pytest.raises(np.linalg.LinAlgError, match="member 777 of the 1000"):
        vmap(np.linalg.cholesky)(matrices)


@each(
    {
        "StudentT": lambda y: StudentT(3 + y**2, y),
        "Poisson": lambda y: Poisson(np.exp(y), validate_args=True),
        "Binomial": lambda y: Binomial(5, logits=y, validate_args=True),
        "Categorical": lambda y: Categorical(logits=W * y),
    }
)
def test_a_draw_with_a_mapped_key_is_the_only_loop(f):
    def drawn(key, y):
        return (x := f(y).sample(key)), f(y).log_prob(x)

    keys = nbops.random.split(nbops.random.key(0), len(Y))
    with in_one_piece(but=["for_each_member"]):
        got = vmap(drawn)(keys, Y)
    assert_same(got, loop(drawn)(keys, Y))


def test_draws():
    keys = nbops.random.split(nbops.random.key(0), len(Y))
    agrees(lambda key, y: Normal(y).sample(key, 2) + nbops.random.uniform(key), keys, Y, batched=False)
    agrees(lambda y: Normal(y).sample(keys[0]), Y, batched=False)

    def noisy(w, key):
        first, second = nbops.random.split(key)
        draws = nbops.random.normal(first, 3) + nbops.random.uniform(second, maxval=abs(w))
        return np.sum(w * draws * nbops.random.bernoulli(key, 0.7, 3))

    with in_one_piece(but=["for_each_member"]):
        got = vmap(vmap(grad(noisy), (None, 0)), (None, 0))(W, keys[:12].reshape(3, 4, 4))
    assert_same(got.reshape(12, 3), loop(grad(noisy), (None, 0))(W, keys[:12]))
    generator = np.random.default_rng(1)
    assert_array_equal(
        vmap(lambda y: nbops.random.normal(generator))(Y), np.random.default_rng(1).standard_normal(len(Y))
    )


class Noisy:
    def __init__(self, rng):
        self.rng = rng

    def __call__(self, y):
        return y + self.rng.normal()


def jittered(y):
    return y + GENERATOR.normal()


GENERATOR = np.random.default_rng()


@each(
    {
        "a global": lambda rng: lambda y: 2 * jittered(y),
        "a closure": lambda rng: lambda y: y + rng.normal(),
        "an attribute": Noisy,
        "a method in a list": lambda rng: functools.partial(lambda draws, y: y + draws[0](), [rng.normal]),
        "under grad": lambda rng: grad(lambda y: y * rng.normal()),
        "in a branch": lambda rng: lambda y: y + rng.normal() if y > 0 else y,
        "before a branch": lambda rng: lambda y: rng.normal() + (y if y > 0 else 0),
        "beside our own": lambda rng: lambda y: y + rng.normal() + nbops.random.normal(rng),
        "NumPy's global one": lambda rng: lambda y: y + np.random.normal(),
        "nbops.numpy's name for it": lambda rng: lambda y: y + nnp.random.rand(),
        "Python's": lambda rng: lambda y: y + random.random(),
    }
)
def test_direct_draws_differ_between_members_and_follow_the_seed(f):
    def twice():
        GENERATOR.bit_generator.state = np.random.PCG64(0).state
        np.random.seed(0)
        random.seed(0)
        g, y = vmap(f(np.random.default_rng(0))), np.append(np.ones(7), -1)
        return np.stack([g(y), g(y)])

    assert len(np.unique(twice()[:, :7])) == 14
    assert_array_equal(twice(), twice())


def test_a_generator_as_an_argument_in_a_worker_or_unused():
    draw = vmap(vmap(lambda y, rng: y + rng.random(), (0, None)), (0, None))
    with ThreadPoolExecutor(1) as pool:
        assert len(np.unique(pool.submit(draw, np.zeros((7, 8)), GENERATOR).result())) == 56
    assert len(np.unique(vmap(lambda y: GENERATOR.spawn(1)[0].random())(Y))) == len(Y)
    agrees(lambda y: y if GENERATOR else -y, Y)
    agrees(lambda y: y + np.random.default_rng(0).normal(), Y)


@each(
    {
        "where": lambda x: np.where(x[0] > 0, x[0], x[1]),
        "array": lambda x: nnp.array(x[0]),
        "asarray": lambda x: nnp.asarray(x.sum()),
        "copy": lambda x: np.copy(x[0]),
        "full_like": lambda x: np.full_like(x[0], 2.0),
        "an array's copy": lambda x: x[0, ...].copy().T.astype(np.float32),
        "a scalar's copy": lambda x: x[0].copy().T.astype(np.float32),
        "squeeze": lambda x: x[:1].squeeze(),
        "tensordot": lambda x: np.tensordot(x, x, 1),
        "dot": lambda x: np.dot(x, x),
        "clip": lambda x: np.clip(x[0, ...], -1, 1),
        "take": lambda x: np.take(x, 0),
        "a scalar's array": lambda x: x[0][...],
        "a sum": lambda x: x.sum(),
    }
)
def test_an_alias_of_no_axes_sees_a_write_only_if_it_is_an_array(f):
    def aliased(x):
        x = 1 * x
        alias = target = f(x)
        target += 1
        vector = (scalar := x[1])[None]
        vector += 1
        return alias**2 + x.sum() ** 2 + scalar**2

    agrees(aliased, X)
    agrees(grad(aliased), X)


PARTS = [0, -1, slice(None), slice(1, None), None, ..., np.array([1, 0, 1]), np.array([[0], [1]])]
PARTS += [np.array([True, False]), "scalar", "vector"]


@seed(0)
@settings(max_examples=80, deadline=None)
@given(st.lists(st.sampled_from(PARTS), min_size=1, max_size=4), st.sampled_from([0, None]))
def test_any_index(parts, axis):
    def index_of(i):
        return tuple({"scalar": i[0], "vector": i}[part] if type(part) is str else part for part in parts)

    def f(x, i, y):
        changed = x * y
        changed[index_of(i)] = y
        changed[index_of(i[::-1])] = x[index_of(i)] ** 2
        return np.sum(changed * CUBE[0]) + np.sum(np.cumsum(x[index_of(i)]) ** 2)

    indices = np.random.default_rng(0).integers(-2, 2, (len(Y), 3))
    try:
        CUBE[0][index_of(indices[0])]
    except IndexError:
        with pytest.raises(IndexError):
            vmap(f)(CUBE, indices, Y)
        return
    x, axes = CUBE if axis == 0 else CUBE[1], (axis, 0, 0)
    agrees(f, x, indices, Y, in_axes=axes, batched=axis == 0)
    agrees(grad(f, (0, 2)), x, indices, Y, in_axes=axes)
    with in_one_piece():
        got = grad(lambda x, y: vmap(f, axes)(x, indices, y) @ Y, (0, 1))(x, Y)
    assert_same(got, grad(lambda x, y: loop(f, axes)(x, indices, y) @ Y, (0, 1))(x, Y))


@pytest.mark.parametrize("ids", [IDS[:3], RNG.integers(-1, 3, (13, 3))], ids=["shared", "mapped"])
def test_segments(ids):
    def f(x, ids):
        return nbops.indexing.segment_sum(x**2, ids, 3) @ W

    agrees(nbops.value_and_grad(f), X, ids, in_axes=(0, 0 if ids.ndim == 2 else None))


def row_loss(w, x, y, group):
    return -StudentT(3 + w[0] ** 2, x @ w + w[group], np.exp(w[1])).log_prob(y)


ROWS = (None, 0, 0, 0)


@nbops.custom_vjp
def odd(w, x):
    return np.sin(w * x)


# Not the true derivative, so that it shows whether the rule was used.
odd.defvjp(lambda w, x: (np.sin(w * x), (w, x)), lambda saved, g: (3 * g * saved[1] * saved[0], g * saved[0]))


def nestings(mapping):
    """Each is a function of the weights, with `mapping` for `vmap`."""

    def total(f):
        return lambda w: np.sum(mapping(f, ROWS)(w, X, Y, IDS) ** 2)

    def closure(w):
        return mapping(lambda x: np.sin(x @ w) * nbops.stop_gradient(w * x)[0] + abs(w * x).max())(X).sum()

    return {
        "vmap(grad)": lambda w: mapping(grad(row_loss), ROWS)(w, X, Y, IDS),
        "vmap(hessian)": lambda w: mapping(hessian(row_loss), ROWS)(w, X, Y, IDS),
        "vmap(jacobian)": lambda w: mapping(jacobian(lambda x: Normal(np.outer(x, w)).cdf(1)))(X @ X.T),
        "vmap(jvp)": lambda w: mapping(lambda v: jvp(lambda w: Normal(X @ w).cdf(Y), (w,), (v,)))(X),
        "vmap(pullback)": lambda w: mapping(nbops.vjp(lambda w: np.tanh(w * W), w)[1])(X),
        "vmap(vmap)": lambda w: mapping(lambda a: mapping(lambda b: Normal(a, 2).log_sf(b * w) @ a)(X[:7]))(
            X
        ),
        "vmap(grad(vmap))": lambda w: mapping(grad(total(row_loss)))(np.stack([w, 2 * w])),
        "grad(vmap)": grad(total(row_loss)),
        "grad(vmap(grad))": grad(total(grad(row_loss))),
        "hessian(vmap)": hessian(total(row_loss)),
        "jvp(vmap)": lambda w: jvp(lambda w: mapping(row_loss, ROWS)(w, X, Y, IDS), (w,), (W,)),
        "a closure": grad(closure),
        "vmap(grad(custom))": lambda w: mapping(grad(lambda x: odd(w, x).sum()))(X),
        "grad(vmap(custom))": grad(
            lambda w: mapping(lambda x: odd(w, x) + odd(x * w, W) + odd(w, w * x))(X).sum()
        ),
        "hessian(vmap(custom))": hessian(lambda w: np.sum(mapping(lambda x: odd(w, x))(X) ** 2)),
    }


@pytest.mark.parametrize("name", nestings(vmap))
def test_nesting(name):
    f, expected = nestings(vmap)[name], nestings(loop)[name](W)
    with in_one_piece():
        assert_same(f(W), expected, 1024)
    if "hessian" not in name and name.count("(") < 2:
        assert_same(compiled(f, W * 1.01)(W), expected, 1024)


def accumulating(w, x):
    total = np.zeros_like(w)
    alias = total
    total += w * x
    total[0] = x[1] * w[2]
    return np.sum(alias**2)


def with_a_rule_that_closes_over(w, x):
    scaled = nbops.custom_vjp(lambda w: w * x)
    scaled.defvjp(lambda w: (w * x, None), lambda saved, g: (2 * g * x,))
    return np.sum(scaled(w))


@each(
    {
        "if": lambda w, x: np.exp(w @ x) if w @ x > 0 else w[0] * x[1],
        "a mask": lambda w, x: np.sum((w * x)[x > 0] ** 2),
        "a slice": lambda w, x: np.sum(w[x.argmax() :] ** 2),
        "writes": accumulating,
        "a rule that closes over": with_a_rule_that_closes_over,
    }
)
def test_gradients_of_members_that_go_separate_ways(f):
    agrees(grad(f), W, X, in_axes=(None, 0), batched=False)
    ours, theirs = (grad(lambda w, m=m: m(f, (None, 0))(w, X) @ Y) for m in (vmap, loop))
    assert_same(ours(W), theirs(W))
    assert_same(jit(ours)(W), theirs(W))


def test_per_row_scores_are_one_loop_under_jit():
    x, y = RNG.normal(size=(500, 3)), RNG.normal(size=500)
    scores = vmap(grad(lambda w, x, y: Normal(x @ w, 2).log_prob(y)), (None, 0, 0))
    run = compiled(scores, W, x, y)
    assert_allclose(run(W, -x, 2 * y), -x * (2 * y + x @ W)[:, None] / 4)
    assert not run.program.calls
    assert len(run.program.loops) == 1, jit(scores).explain(W, x, y)


@seed(0)
@settings(max_examples=25, deadline=None)
@given(random_programs.programs)
def test_zeros_poles_and_kinks_are_each_members_own(program):
    def f(x, y):
        return random_programs.run(program, x, y)

    x, y = np.tile([0.0, 1, -1, 0.5], 2), np.repeat([0.0, 1], 4)
    agrees(grad(f, (0, 1)), x, y, batched=False, tolerance=1e4)
    agrees(hessian(f), x, y, batched=False, tolerance=1e4)


@each(
    {
        "a masked pole": lambda w, x: np.where(x > 0, np.sqrt(np.maximum(x, 0) * w), 0),
        "a constant zero": lambda w, x: np.maximum(x, 0) / w,
        "saturation": lambda w, x: 1 / (1 + np.exp(-1e4 * w * x)),
    }
)
def test_a_zero_that_wins_in_some_members_keeps_the_batch_together(f):
    agrees(grad(f), 2.0, Y, in_axes=(None, 0))


def test_pickling():
    assert_array_equal(pickle.loads(pickle.dumps(vmap(grad(np.dot), (None, 1), -1)))(W, X.T), X.T)


def _write_through(a, i):
    a[i][0] = 5
    return a


def _scale_a_row(a, i):
    row = a[i]
    row *= 3
    return a


def _keep_a_row(a, i):
    old = a[i]
    a[i] = 5
    return a * old


@pytest.mark.parametrize("write", [_write_through, _scale_a_row, _keep_a_row])
def test_a_row_at_a_mapped_integer_is_a_view(write):
    a, i = np.arange(8.0).reshape(2, 2, 2), np.array([0, 1])

    def f(a, i):
        return np.sum(write(a * 1, i) ** 2)

    for g in f, nbops.grad(f):
        np.testing.assert_array_equal(nbops.vmap(g)(a, i), list(map(g, a, i)))
        np.testing.assert_array_equal(nbops.jit(nbops.vmap(g))(a, i), list(map(g, a, i)))
        np.testing.assert_array_equal(nbops.vmap(g, (None, 0))(a[1], i), [g(a[1], k) for k in i])
    np.testing.assert_array_equal(nbops.grad(lambda a: nbops.vmap(f)(a, i).sum())(a), list(map(g, a, i)))
    shared = nbops.grad(lambda a: nbops.vmap(f, (None, 0))(a, i).sum())(a[1])
    np.testing.assert_array_equal(shared, g(a[1], 0) + g(a[1], 1))
    assert nbops.jit(nbops.grad(f))(a[0], i[1:].reshape(())[()]).tolist() == g(a[0], 1).tolist()
