"""Seeded programs that mix broadcasts, views, masks, branches and odd values, beside their plain runs."""

import numpy as np
import pytest

import nbops
from nbops import special
from tests.compiler.checks import compiled

LENGTHS = [0, 1, 2, 3, 3, 5, 9, 17, 20, 33, 37, 64, 70, 300]
UNARY = [np.exp, np.tanh, np.negative, np.square, np.abs, np.sin, special.expit, np.floor, np.sign]
UNARY += [lambda x: np.log(x * x + 0.5), lambda x: np.sqrt(abs(x) + 1), lambda x: x**3, lambda x: x.copy()]
BINARY = [np.add, np.subtract, np.multiply, np.maximum, np.minimum, np.hypot, np.logaddexp]
BINARY += [lambda x, y: x / (y * y + 1), lambda x, y: np.where(x > y + 0.1, x, 2 * y)]


def some(rng, choices):
    return choices[rng.integers(len(choices))]


def an_index(rng, shape):
    def part(n):
        picks = [slice(None), slice(1, None), slice(None, None, -1), slice(None, -1, 2)]
        return some(rng, picks + [int(rng.integers(-n, n))] * 2 if n else picks)

    if shape and shape[0] and rng.random() < 0.3:
        return (rng.integers(-shape[0], shape[0], some(rng, [(4,), (50,), (40, 2)])),)
    parts = [part(n) for n in shape[: rng.integers(len(shape) + 1)]]
    return (*parts[:1], None, *parts[1:]) if rng.random() < 0.2 else tuple(parts)


def written(rng, x, y):
    index, x = an_index(rng, x.shape), x[..., None].copy()
    view = x[..., 0]
    view[index] = np.sum(y) if rng.random() < 0.5 else 2 * view[index]
    return x


def a_step(rng, x, y):
    axes = tuple(int(i) for i in np.flatnonzero(rng.random(x.ndim) < 0.5))
    keeps, axis = bool(rng.integers(2)), int(rng.integers(max(x.ndim, 1)))
    return some(
        rng,
        [
            *[lambda: some(rng, UNARY)(np.clip(x, -3, 3))] * 3,
            *[lambda: some(rng, BINARY)(x, y)] * 5,
            lambda: some(rng, BINARY)(x[..., None], y.ravel()[: some(rng, LENGTHS)]),
            lambda: x * rng.normal(size=x.shape).astype(x.dtype).T.copy().T,
            lambda: x + rng.integers(3, size=x.shape[-1:], dtype=np.int8),
            *[lambda: some(rng, [np.sum, np.sum, np.mean, np.max, np.min])(x, axes, keepdims=keeps)] * 2,
            lambda: some(rng, [special.logsumexp, special.softmax, special.log_softmax])(x, axis),
            *[lambda: x[an_index(rng, x.shape)]] * 2,
            lambda: np.transpose(x, rng.permutation(x.ndim).tolist()),
            lambda: x.reshape(x.shape[::-1]),
            lambda: np.broadcast_to(x, (some(rng, LENGTHS), *x.shape)),
            lambda: x @ np.swapaxes(x, -1, -2),
            lambda: x @ y,
            lambda: np.concatenate([x, -x[..., :2]], -1),
            lambda: np.stack([x, x * x], axis),
            lambda: np.roll(x, 2, axis),
            lambda: np.cumsum(x, axis),
            lambda: written(rng, x, y),
            lambda: x[x > 0.1].sum(),
            lambda: x + 1 if np.sum(y) > 0.1 else x * x,
            lambda: np.where(np.isfinite(x), x, 0),
            lambda: x * (x > 0.1).sum(axes, keepdims=True).astype(x.dtype),
        ],
    )()


def a_program(seed):
    def f(*values):
        rng, values = np.random.default_rng(seed), list(values)
        for _ in range(10):
            x, y, child = some(rng, values[-3:]), some(rng, values), rng.spawn(1)[0]
            try:
                np.broadcast_shapes(x.shape, y.shape)
            except ValueError:
                y = x
            try:
                with np.errstate(all="ignore"):
                    a_step(
                        np.random.default_rng(child.bit_generator.seed_seq),
                        *(np.ones(z.shape, z.dtype) for z in (x, y)),
                    )
            except (ValueError, IndexError, TypeError, RuntimeWarning):
                continue
            if x.size * max(y.size, 1) < 30_000 or x.size < 100:
                values.append(a_step(child, x, y))
        return values[-3:]

    return f


def arguments(seed, point):
    rng = np.random.default_rng(seed)
    m, n = some(rng, LENGTHS), some(rng, LENGTHS[:-1])
    shapes = [some(rng, [(), (n,), (m, 1), (m, n), (m, n), (2, m, n)]) for _ in range(3)]
    dtype, is_odd = some(rng, [np.float64] * 3 + [np.float32]), rng.random() < 0.25
    rng = np.random.default_rng([seed, point])
    values = [rng.normal(size=shape) for shape in shapes]
    if is_odd and values[0].size:
        values[0] = np.array(values[0])
        values[0].flat[rng.integers(values[0].size)] = some(rng, [np.nan, np.inf, -np.inf, 0.0])
    return [np.asarray(x, dtype) for x in values]


def of_order(f, order):
    def total(*values):
        return sum(np.sum(np.tanh(y / 8)) for y in f(*values))

    gradient = nbops.value_and_grad(total, (0, 1, 2))
    second = nbops.grad(lambda *values: sum(np.sum(np.sin(g / 8)) for g in gradient(*values)[1]), (0, 1, 2))
    return [f, gradient, second][order]


def check(seed):
    f, first, other = of_order(a_program(seed), seed % 3), arguments(seed, 0), arguments(seed, 1)
    with np.errstate(all="ignore"):
        run = compiled(f, *first)
        for point in first, other:
            got, expected = run(*point), f(*point)
            assert got is not None or point is other
            if got is not None:
                wide = f(*(x * (1 + 4 * np.finfo(x.dtype).eps) for x in point))
                assert_close(got, expected, wide)


def assert_close(got, expected, moved):
    """A program may be ill conditioned, so it may err by many times what a change in its last bits does."""
    for ours, theirs, near in zip(*map(nbops.autodiff.tree.leaves, (got, expected, moved)), strict=True):
        assert (type(ours), ours.shape, ours.dtype) == (type(theirs), theirs.shape, theirs.dtype)
        size = np.max(abs(theirs)[np.isfinite(theirs)], initial=1.0)
        noise = (
            np.max(abs(near - theirs)[np.isfinite(near - theirs)], initial=0.0)
            if near.shape == ours.shape
            else 0
        )
        np.testing.assert_allclose(ours, theirs, 0, 100 * (np.finfo(ours.dtype).eps * size + noise))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(75))
def test_a_random_program(seed):
    check(seed)
